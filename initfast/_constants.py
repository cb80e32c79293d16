"""Initializers that fill with one value."""

import math
from typing import Any, SupportsFloat

import numpy as np

from ._arguments import Shape, ShapeLike, real
from ._config import checked_threads
from ._core import Plan
from ._destination import Destination, destination
from ._distributions import Constant
from ._fill import Recipe, fill, given, planned
from ._keys import Key, RngLike
from ._regions import RegionLike
from ._repeats import remember, repeat

UNUSED_KEY = Key.from_bits(0)


def _signed_constant(whole: Shape, value: float, sign: float) -> Constant:
    return Constant(math.copysign(value, sign))


def _constant(value: Any) -> Recipe:
    if value is None:
        raise TypeError("constant needs a value, as in initfast.constant((4, 8), value=0.1)")
    return _signed_constant, (real(value, "value"), math.copysign(1.0, value))


def constant(
    size: ShapeLike | None = None,
    value: SupportsFloat | None = None,
    *,
    out: Any = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Any:
    """Fill with one value. `rng` is accepted and ignored, so that all schemes are called alike.

    Parameters
    ----------
    value : float
        The value. It is required.
    size, out, dtype, rng, region, threads
        As in `uniform`.

    Examples
    --------
    >>> initfast.constant(3, 0.5)
    array([0.5, 0.5, 0.5], dtype=float32)
    """
    return fill(_constant, (value,), size, out, dtype, UNUSED_KEY, region, threads)


def write_zeros(target: Destination, threads: int | None) -> Plan:
    plan = planned(given, (Constant, 0.0), (), target.format)
    target.write(plan, (0, 0), threads)
    return plan


def clear(target: Destination, out: Any, threads: Any) -> Plan | None:
    """Zero `out`. A new array comes from np.zeros, whose pages cost nothing until they are used."""
    threads = checked_threads(threads)
    return None if out is None else write_zeros(target, threads)


def zeros(
    size: ShapeLike | None = None,
    *,
    out: Any = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Any:
    """Fill with zeros: right for biases, and wrong for hidden weights, whose units stay equal.

    Parameters
    ----------
    size, out, dtype, rng, region, threads
        As in `constant`.
    """
    call = zeros, (), size, out, dtype, region
    if (result := repeat(call, UNUSED_KEY, threads)) is not None:
        return result
    target = destination(size, out, dtype, region, np.zeros)
    remember(call, target.result, clear(target, out, threads))
    return target.result


def ones(
    size: ShapeLike | None = None,
    *,
    out: Any = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Any:
    """Fill with ones, as for a normalization layer's scale.

    Parameters
    ----------
    size, out, dtype, rng, region, threads
        As in `constant`.
    """
    return fill(_constant, (1.0,), size, out, dtype, UNUSED_KEY, region, threads)
