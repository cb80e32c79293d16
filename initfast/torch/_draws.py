"""torch's three ways to sample, on initfast's kernels.

Each returns whether it served the tensor. It declines whatever torch refuses or gives a special
meaning, so that the caller can let torch's own operation answer.
"""

import functools
import math
import threading
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .. import _core
from .._config import threads_for
from .._destination import Destination
from .._distributions import Constant, Distribution, Normal, TruncatedNormal, Uniform
from .._keys import Key, Words
from ._boxes import UnsafeTensorError
from ._tensors import drawn_format, tensor_destination

Generator = torch.Generator | None


class _KeyBuffer(threading.local):
    def __init__(self) -> None:
        self.words = np.zeros(2, np.uint64)
        with torch.inference_mode(False), torch.utils._python_dispatch._disable_current_modes():
            self.tensor = torch.from_numpy(self.words.view(np.int64))


_buffer = _KeyBuffer()


def next_key(generator: Generator) -> Words:
    """Draw 128 bits. The default is the CPU's generator on every device, so that devices agree."""
    if generator is None or generator.device.type == "cpu":
        _buffer.tensor.random_(-(2**63), None, generator=generator)
        return tuple(_buffer.words.tolist())  # type: ignore[return-value]
    # Reading numbers back from an accelerator would wait for it; its position is on the host.
    offset = generator.get_offset()
    generator.set_offset(offset + 4)
    return Key.from_bits(generator.initial_seed()).child(offset)._words


def served(tensor: Any, generator: Any = None) -> Destination | None:
    if not isinstance(tensor, torch.Tensor) or not isinstance(generator, Generator):
        return None
    try:
        return tensor_destination(tensor)
    except UnsafeTensorError:
        raise
    except (TypeError, ValueError, NotImplementedError):  # the last: it has no storage
        return None


def uniform(dtype: torch.dtype, low: float, high: float) -> Distribution | None:
    largest = torch.finfo(dtype).max
    fits = -largest <= low <= high <= largest and high - low <= largest
    return Uniform(low, high) if fits else None


def normal(dtype: torch.dtype, mean: float, std: float) -> Distribution | None:
    if not (math.isfinite(mean) and 0 <= std < math.inf):
        return None
    return Normal(mean, std / math.sqrt(2) if dtype.is_complex else std)


def truncated(
    dtype: torch.dtype, mean: float, std: float, a: float, b: float
) -> Distribution | None:
    fits = math.isfinite(mean) and 0 < std < math.inf and a <= b and a < math.inf and b > -math.inf
    return TruncatedNormal(mean, std, a, b) if fits and not dtype.is_complex else None


def constant(dtype: torch.dtype, value: float) -> Distribution | None:
    return (
        Constant(value) if abs(value) <= torch.finfo(dtype).max and not dtype.is_complex else None
    )


Describe = Callable[..., Distribution | None]


@functools.lru_cache(maxsize=512)
def _planned(describe: Describe, dtype: torch.dtype, *parameters: float) -> _core.Plan | None:
    def plan() -> _core.Plan | None:
        distribution = describe(dtype, *(parameter or 0.0 for parameter in parameters))
        return None if distribution is None else distribution.plan(drawn_format(dtype.to_real()))

    return _core.in_default_environment(plan)


def draw(tensor: Any, generator: Any, describe: Describe, *parameters: Any) -> bool:
    # Function modes, such as `with torch.device(...)`, would slow every look at the tensor.
    with torch._C.DisableTorchFunction():
        if (target := served(tensor, generator)) is None:
            return False
        try:
            plan = _planned(describe, tensor.dtype, *[value.__float__() for value in parameters])
        except (AttributeError, TypeError, ValueError, OverflowError):
            return False
        if plan is None:
            return False
        if target.count:
            threads = threads_for(target.count, None)
            target.write(plan, (0, 0) if describe is constant else next_key(generator), threads)
        return True


def draw_truncated(tensor: Any, generator: Any, mean: Any, std: Any, a: Any, b: Any) -> bool:
    if not draw(tensor, generator, truncated, mean, std, a, b):
        return False
    if not a - 2 * std <= mean <= b + 2 * std and not tensor.is_meta:
        warnings.warn(  # the values are right, but swapped arguments are the likely cause
            "mean is more than 2 std from [a, b] in nn.init.trunc_normal_. "
            "The distribution of values may be incorrect.",
            stacklevel=3,
        )
    return True
