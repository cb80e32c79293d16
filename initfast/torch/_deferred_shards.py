"""Hooks that keep a deferred model lazy while DTensors are made of it, and right afterwards."""

import functools
from typing import Any

from torch import Tensor

from . import _compat, _shards
from ._compat import HookPoint
from ._hooks import Function
from ._lazy import history, logs
from ._lazy.methods import deferral_hooks
from ._targets import sliced_base

_WRITE_THROUGH = {"uniform_", "normal_", "fill_", "zero_"}  # under fast_init
_KEEP_VALUES = {"requires_grad_", "detach_", "share_memory_"}
_IN_PLACE = [
    *(
        name
        for name in dir(Tensor)
        if name.endswith("_") and name[0] != "_" and name not in _KEEP_VALUES
    ),
    *(f"__i{name}__" for name in ("add", "sub", "mul", "truediv", "floordiv", "pow", "mod")),
    "__setitem__",
]


def _all_ranks_hold(tensors: list[Tensor], mesh: Any, axis: int) -> bool:
    with _compat.plainly():
        digest = history.fingerprint([logs.view_of(tensor) for tensor in tensors])
    return _shards.is_same_on_every_rank(digest, [mesh.get_group(axis)], mesh.device_type)


@deferral_hooks.wraps(_compat.DTENSOR_SCATTER)
def _scatter(
    original: Function, output: Tensor, chunks: Any, mesh: Any, mesh_dim: int = 0, **options: Any
) -> Any:
    """`distribute_tensor` sends one rank's values to all. Those with its history need none."""
    if not logs.is_waiting(output) or not _all_ranks_hold(chunks, mesh, mesh_dim):
        return original(output, chunks, mesh, mesh_dim, **options)
    output.detach().copy_(chunks[mesh.get_local_rank(mesh_dim)].detach())
    return None


@deferral_hooks.wraps(_compat.DTENSOR_BROADCAST)
def _broadcast(
    original: Function, tensor: Tensor, mesh: Any, mesh_dim: int = 0, **options: Any
) -> Any:
    if not logs.is_waiting(tensor) or not _all_ranks_hold([tensor], mesh, mesh_dim):
        return original(tensor, mesh, mesh_dim, **options)
    return None


def _is_deferred(tensor: Tensor) -> bool:
    return logs.thread.build is not None or logs.is_waiting(_compat.view_chain(tensor)[0])


def _refuse_lost_write(
    name: str, original: Function, tensor: Tensor, *args: Any, **kwargs: Any
) -> Any:
    """A slice along a sharded axis is a copy, and torch drops a write to it in silence."""
    is_a_fill = name in _WRITE_THROUGH or (
        name == "__setitem__" and not isinstance(args[1], Tensor)
    )
    if not (is_a_fill and _compat.is_included(_compat.SAMPLING)) and _is_deferred(tensor):
        written = tensor[args[0]] if name == "__setitem__" else tensor
        if written.numel() and sliced_base(written) is not None:
            raise RuntimeError(
                f"{name} on a slice along a DTensor's sharded axis would be lost. Do it before "
                "sharding; afterwards only sampling and fills reach such a slice, inside fast_init."
            )
    return original(tensor, *args, **kwargs)


for _name in _IN_PLACE:
    _hook = deferral_hooks.wraps(HookPoint("torch.distributed.tensor", f"DTensor.{_name}"))
    _hook(functools.partial(_refuse_lost_write, _name))
