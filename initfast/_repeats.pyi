from typing import Any

from ._core import Plan

_Call = tuple[Any, tuple[Any, ...], Any, Any, Any, Any]

def remember(
    call: _Call,
    result: Any,
    plan: Plan | None,
    spots: tuple[Any, ...] | None = None,
    spot_value: Any = None,
) -> None:
    """Keep a finished call's outcome: `plan`'s values, or a new array's zeros where it is None,
    and then `spot_value` at the index `spots`."""

def repeat(call: _Call, rng: Any, threads: Any) -> Any:
    """Return the filled array, or None if no such call is remembered."""
