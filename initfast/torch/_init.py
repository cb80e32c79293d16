"""The functions of `torch.nn.init`. Whatever they do not serve goes to torch's own, which is how
they come to raise and warn as it does."""

import math
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._arguments import Shape
from .._diagonals import dirac, identity
from .._distributions import Distribution
from .._fans import roles
from .._orthogonal import write_orthogonal
from .._sparse import write_sparse
from . import _draws
from ._boxes import is_dtensor
from ._draws import Generator, draw, next_key, served
from ._fast_init import fast_init
from ._tensors import DTYPES, untracked

# transformers swaps torch's functions for a while, and programs may swap these in.
_stock: Any = types.SimpleNamespace(**vars(torch.nn.init))
_LARGE_BYTES = 1 << 22  # from here, huge pages and streaming outrun torch's constant fill
_SMALL_VALUES = 1 << 14  # up to here, one copy is quicker than torch's indexing


class _Probe:
    """Stands in for a tensor, to learn which distribution one of torch's formulas asks for."""

    def __init__(self, dtype: torch.dtype, shape: Shape) -> None:
        self.dtype, self.shape = dtype, shape

    def dim(self) -> int:
        return len(self.shape)

    def size(self, axis: int) -> int:
        return self.shape[axis]

    def uniform_(self, low: float, high: float, generator: None) -> Distribution | None:
        return _draws.uniform(self.dtype, low, high)

    def normal_(self, mean: float, std: float, generator: None) -> Distribution | None:
        return _draws.normal(self.dtype, mean, std)


def _scaled(
    dtype: torch.dtype, scheme: _draws.Describe, shape: Shape, *options: Any
) -> Distribution | None:
    return None if 0 in shape else scheme(_Probe(dtype, shape), *options)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator = None) -> Tensor:
    """Fill `tensor` from U(a, b)."""
    if not draw(tensor, generator, _draws.uniform, a, b):
        _stock.uniform_(tensor, a, b, generator)
    return tensor


def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator = None
) -> Tensor:
    """Fill `tensor` from N(mean, std²)."""
    if not draw(tensor, generator, _draws.normal, mean, std):
        _stock.normal_(tensor, mean, std, generator)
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
    if not _draws.draw_truncated(tensor, generator, mean, std, a, b):
        _stock.trunc_normal_(tensor, mean, std, a, b, generator)
    return tensor


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Generator = None) -> Tensor:
    """Fill an ``(out, in, *kernel)`` tensor uniformly, with variance gain²·2/(fan_in + fan_out)."""
    if not draw(tensor, generator, _scaled, _stock.xavier_uniform_, tensor.shape, gain):
        _stock.xavier_uniform_(tensor, gain, generator)
    return tensor


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator = None) -> Tensor:
    """Fill an ``(out, in, *kernel)`` tensor normally, with variance gain²·2/(fan_in + fan_out)."""
    if not draw(tensor, generator, _scaled, _stock.xavier_normal_, tensor.shape, gain):
        _stock.xavier_normal_(tensor, gain, generator)
    return tensor


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator = None,
) -> Tensor:
    """Fill an ``(out, in, *kernel)`` tensor uniformly, with variance gain²/fan."""
    if not draw(
        tensor, generator, _scaled, _stock.kaiming_uniform_, tensor.shape, a, mode, nonlinearity
    ):
        _stock.kaiming_uniform_(tensor, a, mode, nonlinearity, generator)
    return tensor


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator = None,
) -> Tensor:
    """Fill an ``(out, in, *kernel)`` tensor normally, with variance gain²/fan."""
    if not draw(
        tensor, generator, _scaled, _stock.kaiming_normal_, tensor.shape, a, mode, nonlinearity
    ):
        _stock.kaiming_normal_(tensor, a, mode, nonlinearity, generator)
    return tensor


def _is_large(tensor: Tensor) -> bool:
    large = tensor.numel() * tensor.itemsize >= _LARGE_BYTES
    return large and tensor.is_cpu and tensor.layout is torch.strided


def _filled(tensor: Tensor, value: float) -> bool:
    """Fill a large tensor, unless `value` is -0, which `draw` would take for 0."""
    worthwhile = _is_large(tensor) and (value or math.copysign(1, value) > 0)
    return bool(worthwhile) and draw(tensor, None, _draws.constant, value)


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill `tensor` with `val`."""
    if type(val) is not float and not (type(val) is int and abs(val) < 2**53):
        _stock.constant_(tensor, val)
    elif not _filled(tensor, val):
        untracked(tensor).fill_(val)
    return tensor


def ones_(tensor: Tensor) -> Tensor:
    """Fill `tensor` with ones."""
    return constant_(tensor, 1.0)


def zeros_(tensor: Tensor) -> Tensor:
    """Fill `tensor` with zeros."""
    if not _filled(tensor, 0.0):
        untracked(tensor).zero_()
    return tensor


def eye_(tensor: Tensor) -> Tensor:
    """Fill a matrix with the identity."""
    if tensor.ndim != 2:
        _stock.eye_(tensor)
    elif is_dtensor(tensor):
        identity(out=tensor)
    elif _is_large(tensor):
        untracked(zeros_(tensor)).diagonal().fill_(1)
    else:
        torch.eye(*tensor.shape, out=untracked(tensor))
    return tensor


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Fill a convolution's weight so that it passes each group's channels through."""
    fits = 3 <= tensor.ndim <= 5 and type(groups) is int and groups > 0
    fits = fits and tensor.shape[0] % groups == 0
    target = served(tensor) if fits and tensor.dtype in DTYPES.values() else None
    if target is None or not tensor.numel():
        _stock.dirac_(tensor, groups)
    elif 0 < target.count <= _SMALL_VALUES and not is_dtensor(tensor):
        target.assign((...,), dirac(target.shape, groups=groups))
    else:
        dirac(out=tensor, groups=groups)
    return tensor


def _structured(
    stock: Callable[..., Tensor], tensor: Tensor, generator: Any, fits: bool, *options: Any
) -> Any:
    """Return the destination, or None having left the work to torch's algorithm."""
    fits = fits and isinstance(generator, _draws.GENERATOR_TYPES) and not tensor.is_complex()
    target = served(tensor) if fits else None
    if target is None:
        with fast_init():
            stock(tensor, *options, generator=generator)
    return target if target and target.count else None


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator = None) -> Tensor:
    """Fill `tensor`, flattened after its first axis, with a random orthogonal matrix."""
    fits = tensor.ndim >= 2 and math.isfinite(gain)
    if target := _structured(_stock.orthogonal_, tensor, generator, fits, gain):
        axes = roles(target.whole, "out_in")
        write_orthogonal(target, axes, float(gain), next_key(generator), None)
    return tensor


def sparse_(
    tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator = None
) -> Tensor:
    """Fill a matrix from N(0, std²), with a share `sparsity` of each column zero."""
    fits = tensor.ndim == 2 and sparsity >= 0 and 0 <= std < math.inf
    if target := _structured(_stock.sparse_, tensor, generator, fits, sparsity, std):
        rows = target.whole[0]
        zeros = min(math.ceil(sparsity * rows), rows)
        write_sparse(target, zeros, float(std), next_key(generator), None)
    return tensor
