"""From a torch call to a recipe, rendered.

Each function reports whether it served the tensor. If it did not, the caller lets torch's own
operation answer, which is how the adapter comes to raise and warn as torch does.
"""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch.overrides import has_torch_function_unary

from .._engine.plans import cached
from .._engine.render import render
from .._engine.target import Target
from .._weights.keys import Key
from .._weights.recipes import Draw
from . import _compat, _formulas
from ._generators import GENERATOR_TYPES, Generator, next_key
from ._lazy import by_name, logs
from ._memory import TensorTarget
from ._shards import UnsafeTensorError
from ._targets import Void, target_of


def _is_capturing(device: torch.device) -> bool:
    """A key is drawn on the host, so a captured graph would replay the same values."""
    module = getattr(torch, device.type, None)
    return hasattr(module, "is_current_stream_capturing") and module.is_current_stream_capturing()  # type: ignore[union-attr]


def served(tensor: Tensor, generator: Any = None) -> Target | None:
    if _compat.is_traced() or not isinstance(generator, GENERATOR_TYPES):
        return None
    try:
        target = target_of(tensor)
    except UnsafeTensorError:
        raise
    except (TypeError, ValueError):
        return None
    return target if tensor.is_cpu or not _is_capturing(tensor.device) else None


def key_for(target: Target, generator: Generator) -> Key:
    tensor = target.array
    device = None if tensor.is_cpu or _compat.is_dtensor(tensor) else tensor.device
    if type(target) is TensorTarget and logs.thread.build is None:
        return next_key(generator, device)
    with _compat.plainly():  # in a build, drawing the key must not be recorded
        if naming := by_name.active(tensor):
            if generator is None:
                return by_name.key_for(naming, tensor)
            by_name.note_write(tensor)
        return next_key(generator, device)


def draw(tensor: Tensor, generator: Any, formula: _formulas.Formula, *parameters: Any) -> bool:
    if has_torch_function_unary(tensor):  # a mode would slow every look at the tensor
        with _compat.no_torch_function():
            return draw(tensor, generator, formula, *parameters)
    if (target := served(tensor, generator)) is None:
        return False
    dtype, shape, has_values = tensor.dtype, target.shape, type(target) is not Void
    own_shape = shape[:-1] if dtype.is_complex and has_values else shape
    if (distribution := cached(formula, dtype, own_shape, parameters)) is None:
        return False
    if has_values:
        render(Draw(shape, distribution, key_for(target, generator)), None, target)
    return True


def draw_truncated(tensor: Tensor, generator: Any, mean: Any, std: Any, a: Any, b: Any) -> bool:
    if not draw(tensor, generator, _formulas.truncated, mean, std, a, b):
        return False
    if not a - 2 * std <= mean <= b + 2 * std and not tensor.is_meta:
        warnings.warn(  # the values are right, but swapped arguments are the likely cause
            "mean is more than 2 std from [a, b] in nn.init.trunc_normal_. "
            "The distribution of values may be incorrect.",
            stacklevel=3,
        )
    return True
