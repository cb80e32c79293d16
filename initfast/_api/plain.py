"""Initializers whose distribution is given outright."""

from collections.abc import Sequence
from typing import Any, SupportsFloat

from .._weights import schemes
from .._weights.arguments import ShapeLike
from .._weights.boxes import RegionLike
from .._weights.keys import RngLike
from .fill import Out, fill


def uniform(
    low: SupportsFloat = 0.0,
    high: SupportsFloat = 1.0,
    size: ShapeLike | None = None,
    *,
    out: Out | None = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Out:
    """Draw uniformly from between `low` and `high`.

    No value equals a bound, even after rounding, except in the 8-bit types.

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
    return fill((schemes.uniform, low, high), size, out, dtype, rng, region, threads)


def normal(
    loc: SupportsFloat = 0.0,
    scale: SupportsFloat = 1.0,
    size: ShapeLike | None = None,
    *,
    out: Out | None = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Out:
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
    return fill((schemes.normal, loc, scale), size, out, dtype, rng, region, threads)


def truncated_normal(
    loc: SupportsFloat = 0.0,
    scale: SupportsFloat = 1.0,
    size: ShapeLike | None = None,
    *,
    cut: SupportsFloat | Sequence[SupportsFloat] | None = None,
    bounds: Sequence[SupportsFloat] | None = None,
    out: Out | None = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Out:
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
    return fill(
        (schemes.truncated, loc, scale, cut, bounds), size, out, dtype, rng, region, threads
    )


def small_normal(
    size: ShapeLike | None = None,
    *,
    out: Out | None = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Out:
    """Draw from a normal distribution with standard deviation 0.01, for shallow networks.

    Parameters
    ----------
    size, out, dtype, rng, region, threads
        As in `uniform`.
    """
    return fill((schemes.normal, 0.0, 0.01), size, out, dtype, rng, region, threads)
