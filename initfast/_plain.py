"""Initializers whose distribution is given outright."""

import math
from collections.abc import Sequence
from typing import Any, SupportsFloat

from ._arguments import Shape, ShapeLike, extended_real, has_axes, non_negative, pair, real
from ._distributions import Normal, TruncatedNormal, Uniform
from ._fill import Recipe, fill, given
from ._keys import RngLike
from ._regions import RegionLike


def _uniform(low: Any, high: Any) -> Recipe:
    low, high = real(low, "low"), real(high, "high")
    if low > high:
        raise ValueError(f"low ({low}) must not exceed high ({high})")
    return given, (Uniform, low, high)


def uniform(
    low: SupportsFloat = 0.0,
    high: SupportsFloat = 1.0,
    size: ShapeLike | None = None,
    *,
    out: Any = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Any:
    """Draw uniformly from between `low` and `high`.

    Values stay strictly inside the bounds after rounding; only 8-bit types may return one.

    Parameters
    ----------
    low, high : float
        The bounds.
    size : int or tuple of int, optional
        The shape of the whole tensor. Optional with `out`.
    out : array, optional
        Filled in place: a NumPy, torch or CuPy array, or any writable buffer or DLPack object,
        with any strides.
    dtype : dtype or str, optional
        Of a new array: float32 (the default), float64, float16, bfloat16, float8_e4m3fn or
        float8_e5m2. Must agree with `out`.
    rng : int, Key, SeedSequence, Generator or BitGenerator, optional
        Selects the values. A generator advances by 128 bits. The default is fresh entropy.
    region : slice or tuple of slices, optional
        Produce only this part of the tensor of shape `size`, such as ``np.s_[:, 8:16]``.
    threads : int, optional
        The most threads to use; by default `get_num_threads`. It does not affect the values.

    Returns
    -------
    array
        `out`, or a new NumPy array.

    Examples
    --------
    >>> whole = initfast.uniform(-1, 1, (4, 6), rng=0)
    >>> part = initfast.uniform(-1, 1, (4, 6), rng=0, region=np.s_[:, 2:4])
    >>> np.array_equal(part, whole[:, 2:4])
    True
    """
    return fill(_uniform, (low, high), size, out, dtype, rng, region, threads)


def _normal(loc: Any, scale: Any) -> Recipe:
    return given, (Normal, real(loc, "loc"), non_negative(scale, "scale"))


def normal(
    loc: SupportsFloat = 0.0,
    scale: SupportsFloat = 1.0,
    size: ShapeLike | None = None,
    *,
    out: Any = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Any:
    """Draw from a normal distribution. Its tails reach 6.34 standard deviations.

    Parameters
    ----------
    loc, scale : float
        The mean and the standard deviation.
    size, out, dtype, rng, region, threads
        As in `uniform`.

    Examples
    --------
    >>> round(float(initfast.normal(0, 0.02, 100_000, rng=0).std()), 3)
    0.02
    """
    return fill(_normal, (loc, scale), size, out, dtype, rng, region, threads)


def interval(ends: Any, name: str) -> tuple[float, float]:
    low, high = (extended_real(end, f"each end of {name}") for end in pair(ends, name))
    if low > high or low == math.inf or high == -math.inf:
        raise ValueError(f"{name} must run from low to high, not from {low} to {high}")
    return low, high


def cut_normal(whole: Shape, loc: float, scale: float, low: float, high: float) -> TruncatedNormal:
    ends = (loc + end * scale if scale else loc for end in (low, high))
    return TruncatedNormal(loc, scale, *ends)


def _truncated(loc: Any, scale: Any, cut: Any, bounds: Any) -> Recipe:
    moments = real(loc, "loc"), non_negative(scale, "scale")
    if bounds is not None:
        if cut is not None:
            raise TypeError("pass cut or bounds, not both")
        return given, (TruncatedNormal, *moments, *interval(bounds, "bounds"))
    if isinstance(cut, tuple | list) or has_axes(cut):
        return cut_normal, moments + interval(cut, "cut")
    reach = 2.0 if cut is None else extended_real(cut, "cut")
    if reach <= 0:
        raise ValueError(f"cut must be positive, not {reach}")
    return cut_normal, (*moments, -reach, reach)


def truncated_normal(
    loc: SupportsFloat = 0.0,
    scale: SupportsFloat = 1.0,
    size: ShapeLike | None = None,
    *,
    cut: SupportsFloat | Sequence[SupportsFloat] | None = None,
    bounds: Sequence[SupportsFloat] | None = None,
    out: Any = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Any:
    """Draw from a normal distribution restricted to an interval, however narrow or far out.

    Parameters
    ----------
    loc, scale : float
        The mean and the standard deviation before truncation. The variance is not restored.
    cut : float or pair of float, optional
        The interval in units of `scale` from `loc`: ``2`` (the default) means ``(-2, 2)``.
    bounds : pair of float, optional
        The interval as absolute values, in place of `cut`. Either end of either may be infinite.
    size, out, dtype, rng, region, threads
        As in `uniform`.

    Examples
    --------
    >>> bool(abs(initfast.truncated_normal(0, 0.02, 1000, cut=2)).max() < 0.04)
    True
    >>> bool(initfast.truncated_normal(size=1000, bounds=(30, np.inf)).min() > 30)
    True
    """
    return fill(_truncated, (loc, scale, cut, bounds), size, out, dtype, rng, region, threads)


def small_normal(
    size: ShapeLike | None = None,
    *,
    out: Any = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Any:
    """Draw from a normal distribution with standard deviation 0.01, for shallow networks.

    Parameters
    ----------
    size, out, dtype, rng, region, threads
        As in `uniform`.
    """
    return fill(_normal, (0.0, 0.01), size, out, dtype, rng, region, threads)
