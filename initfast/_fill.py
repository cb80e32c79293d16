"""The path that every elementwise initializer takes."""

import functools
from collections.abc import Callable
from typing import Any

from . import _core
from ._arguments import Shape
from ._config import checked_threads
from ._destination import destination
from ._distributions import Distribution, check_fits
from ._formats import Format
from ._keys import key_words
from ._repeats import remember, repeat

# Called with the whole tensor's shape and then the parameters, which must be hashable.
Formula = Callable[..., Distribution]
Recipe = tuple[Formula, tuple[Any, ...]]


@functools.lru_cache(maxsize=512)
def planned(
    formula: Formula, parameters: tuple[Any, ...], whole: Shape, format: Format, strict: bool = True
) -> _core.Plan:
    """Evaluate a formula, unaffected by the caller's rounding mode, and plan the result."""

    def plan() -> _core.Plan:
        distribution = formula(whole, *parameters)
        if strict:
            check_fits(distribution, format)
        return distribution.plan(format)

    return _core.in_default_environment(plan)


def given(whole: Shape, kind: Callable[..., Distribution], *parameters: float) -> Distribution:
    """The formula of a distribution that does not depend on the shape."""
    return kind(*parameters)


def fill(
    check: Callable[..., Recipe],
    parameters: tuple[Any, ...],
    size: Any,
    out: Any,
    dtype: Any,
    rng: Any,
    region: Any,
    threads: Any,
) -> Any:
    """Draw from the formula and checked parameters that ``check(*parameters)`` returns."""
    call = check, parameters, size, out, dtype, region
    if (result := repeat(call, rng, threads)) is not None:
        return result
    recipe = check(*parameters)
    target = destination(size, out, dtype, region)
    plan = planned(*recipe, target.whole, target.format)
    threads = checked_threads(threads)
    target.write(plan, key_words(rng), threads)
    remember(call, target.result, plan)
    return target.result
