"""Initializers that scale their variance by a weight's fans."""

from collections.abc import Sequence
from typing import Any, SupportsFloat

from .._weights import schemes
from .._weights.arguments import ShapeLike
from .._weights.boxes import RegionLike
from .._weights.keys import RngLike
from .._weights.layouts import LayoutLike
from .._weights.schemes import DistributionName, Mode
from .fill import Out, fill


def variance_scaling(
    size: ShapeLike | None = None,
    *,
    factor: SupportsFloat = 1.0,
    mode: Mode = "fan_in",
    distribution: DistributionName = "normal",
    gain: SupportsFloat = 1.0,
    fans: Sequence[SupportsFloat] | None = None,
    layout: LayoutLike = "out_in",
    out: Out | None = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Out:
    """Draw weights of mean 0 and variance ``gain**2 * factor / n``, where n is a fan.

    Parameters
    ----------
    factor : float
        The variance's numerator.
    mode : "fan_in", "fan_out", "fan_avg" or "fan_geo_avg"
        Whether n is one fan, or the arithmetic or geometric mean of both.
    distribution : "normal", "uniform" or "truncated_normal"
        The last is cut at two standard deviations, then widened to restore the variance.
    gain : float
        Multiplies the standard deviation; see `gain`.
    fans : pair of int, optional
        ``(fan_in, fan_out)``, in place of those that `layout` finds in `size`.
    layout : "out_in", "in_out" or Layout
        The default is torch's ``(out, in, *kernel)``. "in_out" is ``(*kernel, in, out)``, as in
        ``x @ W``, JAX and Keras.
    size, out, dtype, rng, region, threads
        As in `uniform`.

    Examples
    --------
    >>> weight = initfast.variance_scaling((1000, 400), factor=4, distribution="uniform", rng=0)
    >>> round(float(weight.std()), 3)
    0.1
    """
    scheme = schemes.variance_scaling, factor, mode, distribution, gain, fans, layout
    return fill(scheme, size, out, dtype, rng, region, threads)


def fan_in_uniform(
    size: ShapeLike | None = None,
    *,
    gain: SupportsFloat = 1.0,
    fans: Sequence[SupportsFloat] | None = None,
    layout: LayoutLike = "out_in",
    out: Out | None = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Out:
    """Draw from U(±1/√fan_in): unit-variance inputs give pre-activations of variance 1/3.

    Parameters
    ----------
    gain, fans, layout
        As in `variance_scaling`. The default layout is torch's ``(out, in, *kernel)``.
    size, out, dtype, rng, region, threads
        As in `uniform`.
    """
    scheme = schemes.variance_scaling, 1 / 3, "fan_in", "uniform", gain, fans, layout
    return fill(scheme, size, out, dtype, rng, region, threads)


def xavier_uniform(
    size: ShapeLike | None = None,
    *,
    gain: SupportsFloat = 1.0,
    fans: Sequence[SupportsFloat] | None = None,
    layout: LayoutLike = "out_in",
    out: Out | None = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Out:
    """Draw uniformly with variance 2/(fan_in + fan_out) (Glorot and Bengio, 2010).

    Parameters
    ----------
    gain, fans, layout
        As in `variance_scaling`. The default layout is torch's ``(out, in, *kernel)``.
    size, out, dtype, rng, region, threads
        As in `uniform`.

    Examples
    --------
    >>> weight = np.empty((256, 128), np.float32)
    >>> initfast.xavier_uniform(out=weight, rng=0) is weight
    True
    """
    scheme = schemes.variance_scaling, 1.0, "fan_avg", "uniform", gain, fans, layout
    return fill(scheme, size, out, dtype, rng, region, threads)


def xavier_normal(
    size: ShapeLike | None = None,
    *,
    gain: SupportsFloat = 1.0,
    fans: Sequence[SupportsFloat] | None = None,
    layout: LayoutLike = "out_in",
    out: Out | None = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Out:
    """Draw normally with variance 2/(fan_in + fan_out) (Glorot and Bengio, 2010).

    Parameters
    ----------
    gain, fans, layout
        As in `variance_scaling`. The default layout is torch's ``(out, in, *kernel)``.
    size, out, dtype, rng, region, threads
        As in `uniform`.
    """
    scheme = schemes.variance_scaling, 1.0, "fan_avg", "normal", gain, fans, layout
    return fill(scheme, size, out, dtype, rng, region, threads)


def lecun_uniform(
    size: ShapeLike | None = None,
    *,
    gain: SupportsFloat = 1.0,
    fans: Sequence[SupportsFloat] | None = None,
    layout: LayoutLike = "out_in",
    out: Out | None = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Out:
    """Draw uniformly with variance 1/fan_in (LeCun et al., 1998).

    Parameters
    ----------
    gain, fans, layout
        As in `variance_scaling`. The default layout is torch's ``(out, in, *kernel)``.
    size, out, dtype, rng, region, threads
        As in `uniform`.
    """
    scheme = schemes.variance_scaling, 1.0, "fan_in", "uniform", gain, fans, layout
    return fill(scheme, size, out, dtype, rng, region, threads)


def lecun_normal(
    size: ShapeLike | None = None,
    *,
    gain: SupportsFloat = 1.0,
    fans: Sequence[SupportsFloat] | None = None,
    layout: LayoutLike = "out_in",
    out: Out | None = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Out:
    """Draw normally with variance 1/fan_in (LeCun et al., 1998).

    Parameters
    ----------
    gain, fans, layout
        As in `variance_scaling`. The default layout is torch's ``(out, in, *kernel)``.
    size, out, dtype, rng, region, threads
        As in `uniform`.
    """
    scheme = schemes.variance_scaling, 1.0, "fan_in", "normal", gain, fans, layout
    return fill(scheme, size, out, dtype, rng, region, threads)


def he_uniform(
    size: ShapeLike | None = None,
    *,
    mode: Mode = "fan_in",
    negative_slope: SupportsFloat = 0.0,
    gain: SupportsFloat = 1.0,
    fans: Sequence[SupportsFloat] | None = None,
    layout: LayoutLike = "out_in",
    out: Out | None = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Out:
    """Draw uniformly with variance 2/((1 + negative_slope²) fan) (He et al., 2015).

    Parameters
    ----------
    mode : str
        "fan_in" keeps the variance of activations, "fan_out" that of gradients.
    negative_slope : float
        The slope of a leaky rectifier.
    gain, fans, layout
        As in `variance_scaling`. The default layout is torch's ``(out, in, *kernel)``.
    size, out, dtype, rng, region, threads
        As in `uniform`.
    """
    scheme = schemes.he, negative_slope, mode, "uniform", gain, fans, layout
    return fill(scheme, size, out, dtype, rng, region, threads)


def he_normal(
    size: ShapeLike | None = None,
    *,
    mode: Mode = "fan_in",
    negative_slope: SupportsFloat = 0.0,
    gain: SupportsFloat = 1.0,
    fans: Sequence[SupportsFloat] | None = None,
    layout: LayoutLike = "out_in",
    out: Out | None = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Out:
    """Draw normally with variance 2/((1 + negative_slope²) fan) (He et al., 2015).

    Parameters
    ----------
    mode : str
        "fan_in" keeps the variance of activations, "fan_out" that of gradients.
    negative_slope : float
        The slope of a leaky rectifier.
    gain, fans, layout
        As in `variance_scaling`. The default layout is torch's ``(out, in, *kernel)``.
    size, out, dtype, rng, region, threads
        As in `uniform`.

    Examples
    --------
    >>> round(float(initfast.he_normal((4096, 1024), layout="in_out", rng=0).std()), 4)
    0.0221
    """
    scheme = schemes.he, negative_slope, mode, "normal", gain, fans, layout
    return fill(scheme, size, out, dtype, rng, region, threads)


def msra(
    size: ShapeLike | None = None,
    *,
    gain: SupportsFloat = 1.0,
    fans: Sequence[SupportsFloat] | None = None,
    layout: LayoutLike = "out_in",
    out: Out | None = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Out:
    """Draw normally with standard deviation √(4/(fan_in + fan_out)): Caffe's averaged MSRA.

    Parameters
    ----------
    gain, fans, layout
        As in `variance_scaling`. The default layout is torch's ``(out, in, *kernel)``.
    size, out, dtype, rng, region, threads
        As in `uniform`.
    """
    scheme = schemes.variance_scaling, 2.0, "fan_avg", "normal", gain, fans, layout
    return fill(scheme, size, out, dtype, rng, region, threads)


glorot_uniform, glorot_normal = xavier_uniform, xavier_normal
kaiming_uniform, kaiming_normal = he_uniform, he_normal
