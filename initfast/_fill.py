"""The path that every elementwise initializer takes."""

import functools
from collections.abc import Callable
from typing import Any

from . import _core
from ._arguments import Shape
from ._config import threads_for
from ._destination import Destination
from ._distributions import Distribution, check_fits
from ._formats import Format
from ._keys import key_words

# Called with the whole tensor's shape and then the parameters, which must be hashable.
Formula = Callable[..., Distribution]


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
    formula: Formula, parameters: tuple[Any, ...], target: Destination, rng: Any, threads: Any
) -> Any:
    plan = planned(formula, parameters, target.whole, target.format)
    threads = threads_for(target.count, threads)
    target.write(plan, key_words(rng), threads)
    return target.result
