"""Draw docs/speed.svg from the one-thread table of docs/performance.md."""

import re
from pathlib import Path

from matplotlib import pyplot

DOCS = Path(__file__).parent.parent / "docs"


def main() -> None:
    table = re.findall(r"(?m)(?:^\|.*\n)+", (DOCS / "performance.md").read_text())[1]
    header, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()
    )
    names = [row[0].strip("*") for row in rows]
    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "initfast"}
    figure, axes = pyplot.subplots(1, 4, figsize=(10, 2.4), sharey=True, layout="constrained")
    for column, ax in enumerate(axes, 1):
        rates = [float(row[column].strip("*")) for row in rows]
        ax.bar_label(ax.barh(names, rates, color=["C0"] + ["0.7"] * len(rows)), padding=2)
        ax.set(title=header[column], xticks=[], xlim=(0, 1.25 * max(rates)))
        ax.spines[["top", "right", "bottom"]].set_visible(False)
    axes[0].invert_yaxis()
    figure.supxlabel("billions of float32 values a second, on one thread", size="medium")
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
