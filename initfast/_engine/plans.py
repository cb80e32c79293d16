"""The one cache: from a call's parameters to its distribution, and from that to a kernel's plan.

Working either out takes several times as long as filling a small tensor.
"""

import functools
import numbers
from collections.abc import Callable
from typing import Any, TypeVar

from .._weights.distributions import Constant, Distribution, Normal, TruncatedNormal, Uniform
from .._weights.formats import Format
from .binding import Plan, with_default_rounding

Result = TypeVar("Result")

_PLANNERS: dict[type, Callable[..., Plan]] = {
    Constant: Plan.constant,
    Uniform: Plan.uniform,
    Normal: Plan.normal,
    TruncatedNormal: Plan.truncated,
}


def _can_change(value: object) -> bool:
    """Return whether a hashable object may later stand for other numbers, as a tensor may."""
    if isinstance(value, tuple):
        return any(map(_can_change, value))
    holds_numbers = any(hasattr(value, name) for name in ("__float__", "__index__", "__iter__"))
    return holds_numbers and not isinstance(value, numbers.Number | str)


@functools.lru_cache(maxsize=2048, typed=True)
def _remembered(function: Callable[..., Result], *arguments: Any) -> Result:
    if _can_change(arguments):
        raise TypeError("these arguments must not be remembered")
    return with_default_rounding(function, *arguments)


def cached(*call: Any) -> Any:
    """Return ``call[0](*call[1:])``, for a pure function, unaffected by the rounding mode."""
    try:
        return _remembered(*call)
    except TypeError:  # an argument is no key; if the error is the function's own, it comes again
        pass
    return with_default_rounding(*call)


def plan_for(distribution: Distribution, format: Format) -> Plan:
    return _PLANNERS[type(distribution)](format.code, *vars(distribution).values())
