"""Initializers that fill with one value."""

from typing import Any, SupportsFloat

from .._engine.plans import cached
from .._engine.render import render
from .._engine.settings import checked_threads
from .._targets.destination import destination
from .._weights.arguments import ShapeLike, real
from .._weights.boxes import RegionLike
from .._weights.distributions import ZERO, Constant, check_fits
from .._weights.keys import RngLike
from .._weights.recipes import Draw
from .fill import Out

_ONE = Constant(1.0)


def _fill(
    value: Constant, size: Any, out: Out | None, dtype: Any, region: Any, threads: Any
) -> Out:
    result: Out
    result, target, whole, box = destination(size, out, dtype, region, zeroed=value is ZERO)
    cached(check_fits, value, target.format, ())
    threads = checked_threads(threads)
    if not target.is_zeros:
        render(Draw(whole, value), box, target, threads)
    return result


def constant(
    size: ShapeLike | None = None,
    value: SupportsFloat | None = None,
    *,
    out: Out | None = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Out:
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
    if value is None:
        raise TypeError("constant needs a value, as in initfast.constant((4, 8), value=0.1)")
    return _fill(Constant(real(value, "value")), size, out, dtype, region, threads)


def zeros(
    size: ShapeLike | None = None,
    *,
    out: Out | None = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Out:
    """Fill with zeros: right for biases, and wrong for hidden weights, whose units stay equal.

    Parameters
    ----------
    size, out, dtype, rng, region, threads
        As in `constant`.
    """
    return _fill(ZERO, size, out, dtype, region, threads)


def ones(
    size: ShapeLike | None = None,
    *,
    out: Out | None = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Out:
    """Fill with ones, as for a normalization layer's scale.

    Parameters
    ----------
    size, out, dtype, rng, region, threads
        As in `constant`.
    """
    return _fill(_ONE, size, out, dtype, region, threads)
