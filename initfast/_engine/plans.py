"""The one cache: from a call's parameters to its distribution, which keeps its kernel's plan.

Working them out takes several times as long as filling a small tensor.
"""

import numbers
from collections.abc import Callable

from .._weights.distributions import Constant, Distribution, Normal, TruncatedNormal, Uniform
from .._weights.formats import Format
from .binding import Cache, Plan, with_default_rounding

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


cache = Cache(lambda parameters: not _can_change(parameters), 2048)
# ``cached(function, shape, format, parameters)`` is ``function(shape, format, *parameters)``.
cached = cache.get


def plan_for(distribution: Distribution, format: Format) -> Plan:
    """Make the plan that ``distribution.plans`` lacks."""
    planner, parameters = _PLANNERS[type(distribution)], vars(distribution).values()
    plan = distribution.plans[format] = with_default_rounding(planner, format.code, *parameters)
    return plan
