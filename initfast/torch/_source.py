"""Where in a model's code a draw was asked for. It is only ever shown, and decides nothing."""

import functools
import sys
from typing import Any, NamedTuple

_HELPERS = (
    "initfast.",
    "torch.",
    "contextlib.",
    "transformers.initialization.",
    "timm.layers.weight_init.",
)


class Source(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@functools.cache
def _is_a_helper(module: str) -> bool:
    return f"{module}.".startswith(_HELPERS)


def calling_line() -> Source | None:
    frame: Any = sys._getframe(2)
    while frame and _is_a_helper(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return Source(frame.f_code.co_filename, frame.f_lineno) if frame else None
