"""torch's formulas, stated here so that no release of torch can change a seed's weights.

Each takes the tensor's dtype and whole shape first. It returns None for whatever torch refuses or
gives a special meaning, so that torch's own operation can answer. The operations are in torch's
order, which decides the last bit; tests/torch/test_formulas.py compares them.
"""

import math
from collections.abc import Callable
from typing import Any

import torch

from .._weights.arguments import Shape
from .._weights.distributions import Distribution, Normal, TruncatedNormal, Uniform
from .._weights.layouts import fans
from .._weights.schemes import TORCH_GAINS

Formula = Callable[..., Distribution | None]


def are_real(*numbers: Any) -> bool:
    """Return whether each is one real number, which may be NumPy's or a tensor."""
    return all(
        hasattr(number, "__float__")
        and math.prod(getattr(number, "shape", ())) == 1
        and "complex" not in str(getattr(number, "dtype", ""))
        and not isinstance(number, str)
        for number in numbers
    )


def uniform(dtype: torch.dtype, shape: Shape, a: Any, b: Any) -> Distribution | None:
    if not are_real(a, b):
        return None
    low, high, largest = float(a), float(b), torch.finfo(dtype).max
    fits = -largest <= low <= high <= largest and high - low <= largest
    return Uniform(low, high) if fits else None


def normal(dtype: torch.dtype, shape: Shape, mean: Any, std: Any) -> Distribution | None:
    if not are_real(mean, std):
        return None
    loc, scale = float(mean), float(std)
    if not (math.isfinite(loc) and 0 <= scale < math.inf):
        return None
    return Normal(loc, scale / math.sqrt(2) if dtype.is_complex else scale)


def truncated(dtype: torch.dtype, shape: Shape, *parameters: Any) -> Distribution | None:
    if dtype.is_complex or not are_real(*parameters):
        return None
    mean, std, a, b = map(float, parameters)
    fits = math.isfinite(mean) and 0 < std < math.inf and a <= b and a < math.inf and b > -math.inf
    return TruncatedNormal(mean, std, a, b) if fits else None


def _xavier_std(shape: Shape, gain: Any) -> Any:
    if len(shape) < 2 or 0 in shape or not are_real(gain):
        return None
    return gain * math.sqrt(2.0 / sum(fans(shape)))


def _kaiming_std(shape: Shape, slope: Any, mode: Any, nonlinearity: Any) -> float | None:
    are_names = isinstance(mode, str) and isinstance(nonlinearity, str)
    if len(shape) < 2 or 0 in shape or not are_names:
        return None
    fan = dict(zip(("fan_in", "fan_out"), fans(shape), strict=True)).get(mode.lower())
    gain = TORCH_GAINS.get(nonlinearity)
    slope = 0.01 if slope is None else slope
    if nonlinearity == "leaky_relu" and isinstance(slope, int | float) and type(slope) is not bool:
        gain = math.sqrt(2.0 / (1 + slope**2))
    return None if fan is None or gain is None else gain / math.sqrt(fan)


def _centred_uniform(dtype: torch.dtype, shape: Shape, std: Any) -> Distribution | None:
    if std is None:
        return None
    bound = math.sqrt(3.0) * std
    return uniform(dtype, shape, -bound, bound)


def xavier_uniform(dtype: torch.dtype, shape: Shape, gain: Any) -> Distribution | None:
    return _centred_uniform(dtype, shape, _xavier_std(shape, gain))


def xavier_normal(dtype: torch.dtype, shape: Shape, gain: Any) -> Distribution | None:
    return normal(dtype, shape, 0.0, _xavier_std(shape, gain))


def kaiming_uniform(dtype: torch.dtype, shape: Shape, *options: Any) -> Distribution | None:
    return _centred_uniform(dtype, shape, _kaiming_std(shape, *options))


def kaiming_normal(dtype: torch.dtype, shape: Shape, *options: Any) -> Distribution | None:
    return normal(dtype, shape, 0.0, _kaiming_std(shape, *options))
