"""A report's table, for a terminal and for a notebook."""

import html
from collections.abc import Collection, Sequence
from typing import NamedTuple


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str]  # lines below it
    words: Collection[str] = ()  # the columns that are not numbers, which align to the left

    def text(self) -> str:
        lines = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        formats = [
            f"{'<' if name in self.words else '>'}{n}"
            for name, n in zip(self.header, widths, strict=True)
        ]
        return "\n".join(
            [*("  ".join(map(format, line, formats)).rstrip() for line in lines), *self.notes]
        )

    def html(self) -> str:
        def row(tag: str, cells: Sequence[str]) -> str:
            sides = ("left" if name in self.words else "right" for name in self.header)
            pairs = zip(sides, map(html.escape, cells), strict=True)
            tagged = (f'<{tag} style="text-align:{side}">{text}</{tag}>' for side, text in pairs)
            return f"<tr>{''.join(tagged)}</tr>"

        body = "".join(row("td", cells) for cells in self.rows)
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
        table = f"<table><thead>{row('th', self.header)}</thead><tbody>{body}</tbody></table>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{table}{notes}</div>'


def figure(number: float | None, spec: str = ".3g") -> str:
    return "" if number is None else format(number, spec)


def listed(names: Sequence[str], most: int = 4) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
