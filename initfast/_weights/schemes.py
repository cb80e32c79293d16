"""The formulas from a scheme's parameters, as callers give them, to its distribution.

Each takes the whole tensor's shape first. It checks the rest, and names a bad one in its error.
"""

import math
from collections.abc import Callable, Collection
from typing import Any, Literal

from . import layouts
from .arguments import Shape, choice, extended_real, has_axes, interval, non_negative, pair, real
from .distributions import Distribution, Normal, TruncatedNormal, Uniform

Formula = Callable[..., Distribution]
Mode = Literal["fan_in", "fan_out", "fan_avg", "fan_geo_avg"]
DistributionName = Literal["uniform", "normal", "truncated_normal"]

_MODES: dict[str, Callable[[float, float], float]] = {
    "fan_in": lambda fan_in, fan_out: fan_in,
    "fan_out": lambda fan_in, fan_out: fan_out,
    "fan_avg": lambda fan_in, fan_out: (fan_in + fan_out) / 2,
    "fan_geo_avg": lambda fan_in, fan_out: math.sqrt(fan_in * fan_out),
}
_DISTRIBUTIONS = ("uniform", "normal", "truncated_normal")
_DEVIATION_CUT_AT_2 = 0.8796256610342398

_CONVOLUTIONS = [f"conv{kind}{n}d" for kind in ("", "_transpose") for n in "123"]
TORCH_GAINS = {
    **dict.fromkeys(["linear", *_CONVOLUTIONS, "sigmoid"], 1.0),
    "tanh": 1.6666666666666667,
    "relu": 1.4142135623730951,
    "selu": 0.75,
}
RECTIFIERS = ["relu", "leaky_relu", "prelu", "relu6", "elu", "gelu", "silu", "swish", "mish"]
GAINS = dict.fromkeys(RECTIFIERS, TORCH_GAINS["relu"]) | TORCH_GAINS | {"identity": 1.0}


def uniform(whole: Shape, low: Any, high: Any) -> Uniform:
    low, high = real(low, "low"), real(high, "high")
    if low > high:
        raise ValueError(f"low ({low}) must not exceed high ({high})")
    return Uniform(low, high)


def normal(whole: Shape, loc: Any, scale: Any) -> Normal:
    return Normal(real(loc, "loc"), non_negative(scale, "scale"))


def truncated(whole: Shape, loc: Any, scale: Any, cut: Any, bounds: Any) -> TruncatedNormal:
    loc, scale = real(loc, "loc"), non_negative(scale, "scale")
    if bounds is not None:
        if cut is not None:
            raise TypeError("pass cut or bounds, not both")
        return TruncatedNormal(loc, scale, *interval(bounds, "bounds"))
    if isinstance(cut, tuple | list) or has_axes(cut):
        ends = interval(cut, "cut")
    else:
        reach = 2.0 if cut is None else extended_real(cut, "cut")
        if reach <= 0:
            raise ValueError(f"cut must be positive, not {reach}")
        ends = -reach, reach
    return TruncatedNormal(loc, scale, *(loc + end * scale if scale else loc for end in ends))


def _fans(whole: Shape, given: Any, layout: Any) -> tuple[float, ...]:
    if given is None:
        return layouts.fans(whole, layout)
    if not (isinstance(layout, str) and layout.lower() == "out_in"):
        raise TypeError("pass fans or layout, not both")
    fans = tuple(real(fan, "each of fans") for fan in pair(given, "fans"))
    if min(fans) <= 0:
        raise ValueError(f"fans must be positive, not {fans}")
    return fans


def variance_scaling(
    whole: Shape, factor: Any, mode: Any, distribution: Any, gain: Any, fans: Any, layout: Any
) -> Distribution:
    factor, gain = non_negative(factor, "factor"), non_negative(gain, "gain")
    fan_of = _MODES[choice(mode, "mode", _MODES)]
    distribution = choice(distribution, "distribution", _DISTRIBUTIONS)
    n = fan_of(*_fans(whole, fans, layout)) or 1  # only an empty tensor has a fan of zero
    if distribution == "uniform":
        bound = gain * math.sqrt(3 * factor / n)
        return Uniform(-bound, bound)
    scale = gain * math.sqrt(factor / n)
    if distribution == "normal":
        return Normal(0.0, scale)
    scale /= _DEVIATION_CUT_AT_2
    return TruncatedNormal(0.0, scale, -2 * scale, 2 * scale)


def rectifier_factor(slope: float) -> float:
    """Return the variance factor that a rectifier with this negative slope needs."""
    return 2 / (1 + slope * slope)


def he(whole: Shape, negative_slope: Any, *others: Any) -> Distribution:
    factor = rectifier_factor(real(negative_slope, "negative_slope"))
    return variance_scaling(whole, factor, *others)


def activation_name(name: Any, known: Collection[str]) -> str:
    spelled = name.lower().replace("leakyrelu", "leaky_relu") if isinstance(name, str) else name
    return choice(spelled, "activation name", known)
