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

import torch

from .. import _core
from .._destination import Destination
from .._distributions import Constant, Distribution, Normal, TruncatedNormal, Uniform
from .._keys import WORDS, Key, Words
from ._boxes import UnsafeTensorError
from ._tensors import drawn_format, is_traced, ordinary_address, tensor_destination

Generator = torch.Generator | None
GENERATOR_TYPES = (type(None), torch.Generator)  # isinstance is slow on the union


class _KeyBuffer(threading.local):
    def __init__(self) -> None:
        self.bytes = bytearray(WORDS.size)
        with torch.inference_mode(False):
            words = torch.frombuffer(self.bytes, dtype=torch.int64)
        self.draw = functools.partial(words.random_, -(2**63), None)


_buffer = _KeyBuffer()


def next_key(generator: Generator) -> Words:
    """Draw 128 bits. The default is the CPU's generator on every device, so that devices agree."""
    if generator is None:
        _buffer.draw()
    elif generator.device.type == "cpu":
        _buffer.draw(generator=generator)
    else:
        # Reading numbers back from an accelerator would wait for it; its position is on the host.
        offset = generator.get_offset()
        generator.set_offset(offset + 4)
        return Key.from_bits(generator.initial_seed()).child(offset)._words
    return WORDS.unpack(_buffer.bytes)


def served(tensor: torch.Tensor) -> Destination | None:
    try:
        return None if is_traced() else tensor_destination(tensor)
    except UnsafeTensorError:
        raise
    except (TypeError, ValueError, NotImplementedError):  # the last: it has no storage
        return None


def _floats(*numbers: Any) -> list[float]:
    return [number.__float__() or 0.0 for number in numbers]  # unlike float(), refuses a string


def uniform(dtype: torch.dtype, *bounds: Any) -> Distribution | None:
    (low, high), largest = _floats(*bounds), torch.finfo(dtype).max
    fits = -largest <= low <= high <= largest and high - low <= largest
    return Uniform(low, high) if fits else None


def normal(dtype: torch.dtype, *moments: Any) -> Distribution | None:
    mean, std = _floats(*moments)
    if not (math.isfinite(mean) and 0 <= std < math.inf):
        return None
    return Normal(mean, std / math.sqrt(2) if dtype.is_complex else std)


def truncated(dtype: torch.dtype, *parameters: Any) -> Distribution | None:
    mean, std, a, b = _floats(*parameters)
    fits = math.isfinite(mean) and 0 < std < math.inf and a <= b and a < math.inf and b > -math.inf
    return TruncatedNormal(mean, std, a, b) if fits and not dtype.is_complex else None


def constant(dtype: torch.dtype, value: Any) -> Distribution | None:
    fits = abs(value) <= torch.finfo(dtype).max and not dtype.is_complex
    return Constant(*_floats(value)) if fits else None


Describe = Callable[..., Distribution | None]


def _plan(describe: Describe, dtype: torch.dtype, *parameters: Any) -> _core.Plan | None:
    try:
        distribution = describe(dtype, *parameters)
        return None if distribution is None else distribution.plan(drawn_format(dtype.to_real()))
    except (AttributeError, TypeError, ValueError, OverflowError):
        return None


@functools.lru_cache(maxsize=512, typed=True)
def _kept_plan(*request: Any) -> _core.Plan | None:
    changeable = any(isinstance(value, torch.Tensor) for value in request)
    return None if changeable else _core.in_default_environment(_plan, *request)


def draw(tensor: Any, generator: Any, describe: Describe, *parameters: Any) -> bool:
    try:
        plan = _kept_plan(describe, tensor.dtype, *parameters)
    except TypeError:  # unhashable, as a NumPy array is
        plan = None
    plan = plan or _core.in_default_environment(_plan, describe, tensor.dtype, *parameters)
    if not (plan and isinstance(generator, GENERATOR_TYPES)):
        return False
    if describe is not constant and not is_traced() and (address := ordinary_address(tensor)):
        torch._C._increment_version((tensor,))
        _core.fill_contiguous(plan, next_key(generator), address, tensor.numel(), None)
        return True
    # Function modes, such as `with torch.device(...)`, would slow every look at the tensor.
    with torch._C.DisableTorchFunction():
        if (target := served(tensor)) and target.count:
            target.write(plan, (0, 0) if describe is constant else next_key(generator), None)
    return target is not None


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
