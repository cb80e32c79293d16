"""The functions of `torch.nn.init`. Whatever they do not serve goes to torch's own."""

import math
from typing import Any, Literal

import torch
from torch import Tensor

from .._api.structured import dirac, identity
from .._engine.render import render
from .._weights import recipes
from .._weights.distributions import Constant
from .._weights.layouts import roles
from . import _formulas
from ._compat import is_guarded_by_transformers as _is_loaded
from ._compat import stock_initializer as _stock
from ._draws import draw, draw_truncated, key_for, served
from ._fast_init import fast_init
from ._generators import Generator
from ._lazy import by_name
from ._memory import FORMAT_OF, TensorTarget, untracked
from ._targets import Void, hidden_parts, is_sharded, whole_shape

Mode = Literal["fan_in", "fan_out"]

_LARGE_BYTES = 1 << 22  # from here, huge pages and streaming outrun torch's constant fill
_SMALL_VALUES = 1 << 14  # up to here, one copy is quicker than torch's indexing


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator = None) -> Tensor:
    """Fill `tensor` from U(a, b)."""
    if not (_is_loaded(tensor) or draw(tensor, generator, _formulas.uniform, a, b)):
        _stock("uniform_")(tensor, a, b, generator)
    return tensor


def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator = None
) -> Tensor:
    """Fill `tensor` from N(mean, std²)."""
    if not (_is_loaded(tensor) or draw(tensor, generator, _formulas.normal, mean, std)):
        _stock("normal_")(tensor, mean, std, generator)
    return tensor


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator = None,
) -> Tensor:
    """Fill `tensor` from N(mean, std²) restricted to the absolute bounds `a` and `b`."""
    if not (_is_loaded(tensor) or draw_truncated(tensor, generator, mean, std, a, b)):
        _stock("trunc_normal_")(tensor, mean, std, a, b, generator)
    return tensor


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator = None) -> Tensor:
    """Fill an ``(out, in, *kernel)`` tensor uniformly, with variance gain²·2/(fan_in + fan_out)."""
    if not (_is_loaded(tensor) or draw(tensor, generator, _formulas.xavier_uniform, gain)):
        _stock("xavier_uniform_")(tensor, gain, generator)
    return tensor


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator = None) -> Tensor:
    """Fill an ``(out, in, *kernel)`` tensor normally, with variance gain²·2/(fan_in + fan_out)."""
    if not (_is_loaded(tensor) or draw(tensor, generator, _formulas.xavier_normal, gain)):
        _stock("xavier_normal_")(tensor, gain, generator)
    return tensor


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: Mode = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator = None,
) -> Tensor:
    """Fill an ``(out, in, *kernel)`` tensor uniformly, with variance gain²/fan."""
    options = a, mode, nonlinearity
    if not (_is_loaded(tensor) or draw(tensor, generator, _formulas.kaiming_uniform, *options)):
        _stock("kaiming_uniform_")(tensor, *options, generator)
    return tensor


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: Mode = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator = None,
) -> Tensor:
    """Fill an ``(out, in, *kernel)`` tensor normally, with variance gain²/fan."""
    options = a, mode, nonlinearity
    if not (_is_loaded(tensor) or draw(tensor, generator, _formulas.kaiming_normal, *options)):
        _stock("kaiming_normal_")(tensor, *options, generator)
    return tensor


def _is_large(tensor: Tensor) -> bool:
    large = tensor.numel() * tensor.itemsize >= _LARGE_BYTES
    return large and tensor.is_cpu and tensor.layout is torch.strided


def _fill(tensor: Tensor, value: Any) -> None:
    if _is_large(tensor) and tensor.dtype in FORMAT_OF and not by_name.active():
        fits = abs(value) <= torch.finfo(tensor.dtype).max
        if fits and isinstance(target := served(tensor), TensorTarget):
            render(recipes.Draw(target.shape, Constant(float(value))), None, target)
            return
    untracked(tensor).fill_(value)


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill `tensor` with `val`."""
    if _is_loaded(tensor):
        return tensor
    is_exact = type(val) is float or (type(val) is int and abs(val) < 2**53)
    for each in (tensor, *hidden_parts(tensor)):
        if is_exact:
            _fill(each, val)
        else:
            _stock("constant_")(each, val)
    return tensor


def ones_(tensor: Tensor) -> Tensor:
    """Fill `tensor` with ones."""
    return constant_(tensor, 1.0)


def zeros_(tensor: Tensor) -> Tensor:
    """Fill `tensor` with zeros."""
    if not _is_loaded(tensor):
        for each in (tensor, *hidden_parts(tensor)):
            if _is_large(each):
                _fill(each, 0.0)
            else:
                untracked(each).zero_()
    return tensor


def eye_(tensor: Tensor) -> Tensor:
    """Fill a matrix with the identity."""
    if _is_loaded(tensor):
        pass
    elif is_sharded(tensor) and len(whole_shape(tensor)) == 2:
        identity(out=tensor)
    elif tensor.ndim != 2:
        _stock("eye_")(tensor)
    elif _is_large(tensor):
        untracked(zeros_(tensor)).diagonal().fill_(1)
    else:
        torch.eye(*tensor.shape, out=untracked(tensor))
    return tensor


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Fill a convolution's weight so that it passes each group's channels through."""
    if _is_loaded(tensor):
        return tensor
    shape = whole_shape(tensor)
    fits = 3 <= len(shape) <= 5 and type(groups) is int and groups > 0 and shape[0] % groups == 0
    target = served(tensor) if fits and tensor.dtype in FORMAT_OF else None
    if target is None or 0 in shape:
        _stock("dirac_")(tensor, groups)
    elif isinstance(target, TensorTarget) and tensor.numel() <= _SMALL_VALUES:
        target.assign((...,), dirac(shape, groups=groups))
    else:
        dirac(out=tensor, groups=groups)
    return tensor


def _structured(name: str, tensor: Tensor, generator: Any, fits: bool, *options: Any) -> Any:
    """Return the target to draw into, or None having left the work to torch's algorithm."""
    if _is_loaded(tensor):
        return None
    target = served(tensor, generator) if fits and not tensor.is_complex() else None
    if target is None:
        with fast_init():
            _stock(name)(tensor, *options, generator=generator)
    return None if isinstance(target, Void) else target


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator = None) -> Tensor:
    """Fill `tensor`, flattened after its first axis, with a random orthogonal matrix."""
    shape = whole_shape(tensor)
    fits = len(shape) >= 2 and math.isfinite(gain)
    if target := _structured("orthogonal_", tensor, generator, fits, gain):
        key = key_for(target, generator)
        render(recipes.orthogonal(shape, roles(shape, "out_in"), float(gain), key), None, target)
    return tensor


def sparse_(
    tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator = None
) -> Tensor:
    """Fill a matrix from N(0, std²), with a share `sparsity` of each column zero."""
    shape = whole_shape(tensor)
    fits = len(shape) == 2 and sparsity >= 0 and 0 <= std < math.inf
    if target := _structured("sparse_", tensor, generator, fits, sparsity, std):
        zeros = min(math.ceil(sparsity * shape[0]), shape[0])
        render(recipes.Sparse(shape, zeros, float(std), key_for(target, generator)), None, target)
    return tensor
