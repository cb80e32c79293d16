"""Sends unchanged model code's sampling to initfast.

Inside a block, this thread's operations carry a dispatch key, as deferred tensors always do. Only
the operations below have kernels for it, so that all others cost nothing.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, SupportsIndex

import torch
from torch import Tensor, nn

from .._api.structured import dirac, identity
from .._weights import arguments
from . import _compat, _formulas, _generators
from ._compat import SAMPLING, HookPoint, Op
from ._draws import draw, draw_truncated
from ._hooks import Function, Hooks, replaced
from ._lazy import by_name
from ._lazy.logs import is_waiting
from ._memory import FORMAT_OF
from ._targets import hidden_parts, is_sharded, sliced_base

aten = torch.ops.aten
sampling_hooks = Hooks()
_STANDARD = (0.0, 1.0)  # the defaults of both distributions

# For each factory, its formula and the operation that allocates the same tensor.
FACTORIES = {
    getattr(factory, overload): (formula, empty)
    for factory, formula, empty in [
        (aten.rand, _formulas.uniform, aten.empty.memory_format),
        (aten.randn, _formulas.normal, aten.empty.memory_format),
        (aten.rand_like, _formulas.uniform, aten.empty_like.default),
        (aten.randn_like, _formulas.normal, aten.empty_like.default),
    ]
    for overload in ("default", "generator", "out", "generator_out")
    if overload in factory.overloads()
}
FACTORIES[aten.normal.float_float] = _formulas.normal, aten.empty.memory_format
FACTORIES[aten.normal.float_float_out] = _formulas.normal, aten.empty.memory_format
IN_PLACE = {aten.uniform_.default: _formulas.uniform, aten.normal_.default: _formulas.normal}


def _sample_in_place(op: Op, keys: Any, tensor: Tensor, *given: Any, generator: Any = None) -> Any:
    if torch.is_grad_enabled() and tensor.requires_grad and not _compat.is_traced():
        tensor.zero_()  # to autograd, which runs after this kernel, it is the same operation
    if draw(tensor, generator, IN_PLACE[op], *given, *_STANDARD[len(given) :]):
        return tensor
    return kernels().pass_on(op, keys, tensor, *given, generator=generator)


def _sample_anew(op: Op, keys: Any, *args: Any, **kwargs: Any) -> Any:
    if not _compat.is_traced():
        formula, empty = FACTORIES[op]
        *parameters, like = args
        options = dict(kwargs)
        generator, tensor = options.pop("generator", None), options.pop("out", None)
        if tensor is None:
            tensor = empty(like, **options)
        elif tensor.shape != (shape := torch.Size(getattr(like, "shape", like))):
            tensor.resize_(shape)
        if draw(tensor, generator, formula, *(parameters or _STANDARD)):
            return tensor
    return kernels().pass_on(op, keys, *args, **kwargs)


def _eye(op: Op, keys: Any, *size: int, out: Tensor) -> Any:
    if _compat.is_dtensor(out) and out.shape == size and not _compat.is_traced():
        return identity(out=out)
    return kernels().pass_on(op, keys, *size, out=out)


def _fill(op: Op, keys: Any, tensor: Tensor, *value: Any) -> Any:
    if op is aten.fill_.Tensor and _compat.is_dtensor(tensor) and not _compat.is_traced():
        return tensor.fill_(value[0].item())  # as in w[0] = 1, for which a DTensor has no rule
    kernels().pass_on(op, keys, tensor, *value)
    for part in hidden_parts(tensor):
        op(part, *value)
    return tensor


def _add_kernel(to: _compat.Kernels, kernel: Function, *ops: Op) -> None:
    for op in ops:
        to.add(op.name(), functools.partial(kernel, op), with_keys=True)


@functools.cache
def kernels() -> _compat.Kernels:
    registered = _compat.Kernels(SAMPLING)
    _add_kernel(registered, _sample_in_place, *IN_PLACE)
    _add_kernel(registered, _sample_anew, *FACTORIES)
    _add_kernel(registered, _eye, aten.eye.m_out)
    return registered


@functools.cache
def _watch_fills() -> contextlib.AbstractContextManager[None]:
    """Fills are common, so they get a kernel only in a program that can have sharded tensors."""
    _add_kernel(kernels(), _fill, aten.fill_.Scalar, aten.fill_.Tensor, aten.zero_.default)
    return contextlib.nullcontext()


def _with_origin(get: Function, needs_it: Callable[[Tensor], bool]) -> Function:
    def get_with_origin(tensor: Tensor) -> Any:
        result = get(tensor)
        if _compat.is_included(SAMPLING) and not _compat.is_traced() and needs_it(tensor):
            setattr(result, _compat.ORIGIN, tensor)
        return result

    return get_with_origin


def _set_data(tensor: Tensor, data: Tensor) -> None:
    """torch changes only a DTensor's outer shell, so a rule would depend on the sharding."""
    if _compat.is_dtensor(tensor) and by_name.active():
        raise RuntimeError("an assignment to a sharded tensor's .data would be lost; use copy_")
    _compat.set_data(tensor, data)


@contextlib.contextmanager
def _keeping_origins(kind: type, needs_it: Callable[[Tensor], bool]) -> Iterator[None]:
    """Let a write to `.data` or `.detach()` find the shards that the tensor stands for."""
    data: Any = Tensor.data
    with (
        replaced(kind, "data", property(_with_origin(data.__get__, needs_it), _set_data)),
        replaced(kind, "detach", _with_origin(Tensor.detach, needs_it)),
    ):
        yield


def _dtensor_origins() -> contextlib.AbstractContextManager[None]:
    kind = sys.modules["torch.distributed.tensor"].DTensor
    return _keeping_origins(kind, lambda tensor: sliced_base(tensor) is not None)


def _zero_3_origins() -> contextlib.AbstractContextManager[None]:
    return _keeping_origins(nn.Parameter, is_sharded)


for _hook in _watch_fills, _dtensor_origins:
    sampling_hooks.add("torch.distributed.tensor", _hook)
for _hook in _watch_fills, _zero_3_origins:
    sampling_hooks.add("deepspeed", _hook)


def _is_ours(tensor: Tensor) -> bool:
    return (_compat.is_included(SAMPLING) or is_waiting(tensor)) and not _compat.is_traced()


@sampling_hooks.wraps(_compat.TRUNCATED_NORMAL)
@sampling_hooks.wraps(_compat.TIMM_TRUNCATED_NORMAL)
def _truncated_normal(
    original: Function, tensor: Tensor, mean: Any, std: Any, a: Any, b: Any, **options: Any
) -> Any:
    if _is_ours(tensor) and draw_truncated(tensor, options.get("generator"), mean, std, a, b):
        return tensor
    return original(tensor, mean, std, a, b, **options)


@sampling_hooks.diverts(HookPoint("torch.nn.init", "orthogonal_"))
def _orthogonal(original: Function, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    """torch has no QR factorization in 16 bits."""
    if tensor.dtype not in (torch.float16, torch.bfloat16) or not _is_ours(tensor):
        return original(tensor, *args, **kwargs)
    with torch.no_grad():
        wide = torch.empty_like(tensor, dtype=torch.float32, memory_format=torch.contiguous_format)
        return tensor.copy_(original(wide, *args, **kwargs))


@sampling_hooks.diverts(HookPoint("torch.nn.init", "dirac_"))
def _dirac(original: Function, tensor: Tensor, groups: int = 1) -> Any:
    """torch's own would gather a DTensor for each element that it sets, and then lose it."""
    is_kernel = 3 <= tensor.ndim <= 5 and tensor.size(0) % groups == 0 and tensor.dtype in FORMAT_OF
    if _compat.is_dtensor(tensor) and is_kernel and _is_ours(tensor):
        return dirac(out=tensor, groups=groups)
    return original(tensor, groups)


@sampling_hooks.wraps(_compat.DTENSOR_FACTORY)
def _dtensor_factory(original: Function, factory: Function, *args: Any, **kwargs: Any) -> Any:
    """torch samples each local tensor alone, and separates ranks by a generator's offset."""
    if factory not in (torch.rand, torch.randn) or not _compat.is_included(SAMPLING):
        return original(factory, *args, **kwargs)
    tensor = original(torch.empty, *args, **kwargs)
    with torch.no_grad():
        return tensor.uniform_() if factory is torch.rand else tensor.normal_()


@contextlib.contextmanager
def fast_init(seed: SupportsIndex | None = None) -> Iterator[None]:
    """Make this thread's uniform, normal and truncated normal sampling use initfast.

    It covers `torch.nn.init`, ``Tensor.uniform_`` and ``normal_``, `torch.rand`, `torch.randn`,
    their ``_like`` forms, and timm's ``trunc_normal_``. Other operations behave as before.

    Parameters
    ----------
    seed : int, optional
        Seeds torch's CPU generator for the block, and restores it afterwards. Without it, the
        block draws from that generator as it stands.

    Examples
    --------
    >>> with initfast.torch.fast_init(seed=0):
    ...     model = torch.nn.Transformer(64, batch_first=True)
    """
    kernels()
    with contextlib.ExitStack() as stack:
        if seed is not None:
            stack.enter_context(_generators.seeded(arguments.integer(seed, "seed")))
        stack.enter_context(sampling_hooks)
        stack.enter_context(_compat.including(SAMPLING))
        yield
