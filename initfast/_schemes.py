"""Initializers that scale their variance by a weight's fans."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, SupportsFloat

from . import _fans
from ._arguments import Shape, ShapeLike, choice, non_negative, pair, real
from ._distributions import Distribution, Normal, TruncatedNormal, Uniform
from ._fans import LayoutLike, checked_layout, rectifier_factor
from ._fill import Recipe, fill
from ._keys import RngLike
from ._regions import RegionLike

Fans = tuple[float, float]
Scheme = tuple[float, str, str]  # factor, mode, distribution

_MODES: dict[str, Callable[[float, float], float]] = {
    "fan_in": lambda fan_in, fan_out: fan_in,
    "fan_out": lambda fan_in, fan_out: fan_out,
    "fan_avg": lambda fan_in, fan_out: (fan_in + fan_out) / 2,
    "fan_geo_avg": lambda fan_in, fan_out: math.sqrt(fan_in * fan_out),
}
_DISTRIBUTIONS = ("uniform", "normal", "truncated_normal")
_DEVIATION_CUT_AT_2 = 0.8796256610342398


def checked_scheme(factor: Any, mode: Any, distribution: Any) -> Scheme:
    return (
        non_negative(factor, "factor"),
        choice(mode, "mode", _MODES),
        choice(distribution, "distribution", _DISTRIBUTIONS),
    )


def scaled_distribution(
    whole: Shape, scheme: Scheme, gain: float, fans: Fans | None, layout: LayoutLike
) -> Distribution:
    factor, mode, distribution = scheme
    # Only an empty tensor has a fan of zero.
    n = _MODES[mode](*(fans or _fans.fans(whole, layout))) or 1
    if distribution == "uniform":
        bound = gain * math.sqrt(3 * factor / n)
        return Uniform(-bound, bound) if bound else Uniform(0.0, 0.0)
    scale = gain * math.sqrt(factor / n)
    if distribution == "normal":
        return Normal(0.0, scale)
    scale /= _DEVIATION_CUT_AT_2
    return TruncatedNormal(0.0, scale, -2 * scale, 2 * scale)


def _scaled(factor: Any, mode: Any, distribution: Any, gain: Any, fans: Any, layout: Any) -> Recipe:
    scheme = checked_scheme(factor, mode, distribution)
    if fans is not None:
        if layout != "out_in":
            raise TypeError("pass fans or layout, not both")
        fans = tuple(real(fan, "each of fans") for fan in pair(fans, "fans"))
        if min(fans) <= 0:
            raise ValueError(f"fans must be positive, not {fans}")
    return scaled_distribution, (scheme, non_negative(gain, "gain"), fans, checked_layout(layout))


def _rectified(negative_slope: Any, *others: Any) -> Recipe:
    return _scaled(rectifier_factor(real(negative_slope, "negative_slope")), *others)


def variance_scaling(
    size: ShapeLike | None = None,
    *,
    factor: SupportsFloat = 1.0,
    mode: str = "fan_in",
    distribution: str = "normal",
    gain: SupportsFloat = 1.0,
    fans: Sequence[SupportsFloat] | None = None,
    layout: LayoutLike = "out_in",
    out: Any = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Any:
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
    parameters = factor, mode, distribution, gain, fans, layout
    return fill(_scaled, parameters, size, out, dtype, rng, region, threads)


def fan_in_uniform(
    size: ShapeLike | None = None,
    *,
    gain: SupportsFloat = 1.0,
    fans: Sequence[SupportsFloat] | None = None,
    layout: LayoutLike = "out_in",
    out: Any = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Any:
    """Draw from U(±1/√fan_in): unit-variance inputs give pre-activations of variance 1/3.

    Parameters
    ----------
    gain, fans, layout
        As in `variance_scaling`. The default layout is torch's ``(out, in, *kernel)``.
    size, out, dtype, rng, region, threads
        As in `uniform`.
    """
    parameters = 1 / 3, "fan_in", "uniform", gain, fans, layout
    return fill(_scaled, parameters, size, out, dtype, rng, region, threads)


def xavier_uniform(
    size: ShapeLike | None = None,
    *,
    gain: SupportsFloat = 1.0,
    fans: Sequence[SupportsFloat] | None = None,
    layout: LayoutLike = "out_in",
    out: Any = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Any:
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
    parameters = 1.0, "fan_avg", "uniform", gain, fans, layout
    return fill(_scaled, parameters, size, out, dtype, rng, region, threads)


def xavier_normal(
    size: ShapeLike | None = None,
    *,
    gain: SupportsFloat = 1.0,
    fans: Sequence[SupportsFloat] | None = None,
    layout: LayoutLike = "out_in",
    out: Any = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Any:
    """Draw normally with variance 2/(fan_in + fan_out) (Glorot and Bengio, 2010).

    Parameters
    ----------
    gain, fans, layout
        As in `variance_scaling`. The default layout is torch's ``(out, in, *kernel)``.
    size, out, dtype, rng, region, threads
        As in `uniform`.
    """
    parameters = 1.0, "fan_avg", "normal", gain, fans, layout
    return fill(_scaled, parameters, size, out, dtype, rng, region, threads)


def lecun_uniform(
    size: ShapeLike | None = None,
    *,
    gain: SupportsFloat = 1.0,
    fans: Sequence[SupportsFloat] | None = None,
    layout: LayoutLike = "out_in",
    out: Any = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Any:
    """Draw uniformly with variance 1/fan_in (LeCun et al., 1998).

    Parameters
    ----------
    gain, fans, layout
        As in `variance_scaling`. The default layout is torch's ``(out, in, *kernel)``.
    size, out, dtype, rng, region, threads
        As in `uniform`.
    """
    parameters = 1.0, "fan_in", "uniform", gain, fans, layout
    return fill(_scaled, parameters, size, out, dtype, rng, region, threads)


def lecun_normal(
    size: ShapeLike | None = None,
    *,
    gain: SupportsFloat = 1.0,
    fans: Sequence[SupportsFloat] | None = None,
    layout: LayoutLike = "out_in",
    out: Any = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Any:
    """Draw normally with variance 1/fan_in (LeCun et al., 1998).

    Parameters
    ----------
    gain, fans, layout
        As in `variance_scaling`. The default layout is torch's ``(out, in, *kernel)``.
    size, out, dtype, rng, region, threads
        As in `uniform`.
    """
    parameters = 1.0, "fan_in", "normal", gain, fans, layout
    return fill(_scaled, parameters, size, out, dtype, rng, region, threads)


def he_uniform(
    size: ShapeLike | None = None,
    *,
    mode: str = "fan_in",
    negative_slope: SupportsFloat = 0.0,
    gain: SupportsFloat = 1.0,
    fans: Sequence[SupportsFloat] | None = None,
    layout: LayoutLike = "out_in",
    out: Any = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Any:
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
    parameters = negative_slope, mode, "uniform", gain, fans, layout
    return fill(_rectified, parameters, size, out, dtype, rng, region, threads)


def he_normal(
    size: ShapeLike | None = None,
    *,
    mode: str = "fan_in",
    negative_slope: SupportsFloat = 0.0,
    gain: SupportsFloat = 1.0,
    fans: Sequence[SupportsFloat] | None = None,
    layout: LayoutLike = "out_in",
    out: Any = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Any:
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
    parameters = negative_slope, mode, "normal", gain, fans, layout
    return fill(_rectified, parameters, size, out, dtype, rng, region, threads)


def msra(
    size: ShapeLike | None = None,
    *,
    gain: SupportsFloat = 1.0,
    fans: Sequence[SupportsFloat] | None = None,
    layout: LayoutLike = "out_in",
    out: Any = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Any:
    """Draw normally with standard deviation √(4/(fan_in + fan_out)): Caffe's averaged MSRA.

    Parameters
    ----------
    gain, fans, layout
        As in `variance_scaling`. The default layout is torch's ``(out, in, *kernel)``.
    size, out, dtype, rng, region, threads
        As in `uniform`.
    """
    parameters = 2.0, "fan_avg", "normal", gain, fans, layout
    return fill(_scaled, parameters, size, out, dtype, rng, region, threads)


glorot_uniform, glorot_normal = xavier_uniform, xavier_normal
kaiming_uniform, kaiming_normal = he_uniform, he_normal

_FOR_ACTIVATION: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["sigmoid", "tanh"], xavier_uniform),
    **dict.fromkeys(["relu", "leaky_relu", "prelu", "relu6", "elu"], he_normal),
    **dict.fromkeys(["gelu", "silu", "swish", "mish"], he_normal),
    **dict.fromkeys(["selu", "linear", "identity"], lecun_normal),
}


def activation_name(name: Any, known: Collection[str]) -> str:
    spelled = name.lower().replace("leakyrelu", "leaky_relu") if isinstance(name, str) else name
    return choice(spelled, "activation name", known)


def for_activation(name: str) -> Callable[..., Any]:
    """Return the initializer for a layer that feeds this activation.

    That is `xavier_uniform` for sigmoid and tanh, `he_normal` for the ReLU family (GELU and SiLU
    too), and `lecun_normal` for SELU and linear layers. Case does not matter.

    Examples
    --------
    >>> initfast.for_activation("GELU") is initfast.he_normal
    True
    """
    return _FOR_ACTIVATION[activation_name(name, _FOR_ACTIVATION)]
