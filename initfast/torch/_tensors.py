"""torch tensors as destinations."""

import functools
import importlib.util
import math
from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch._C import (
    _are_functorch_transforms_active,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)

from .. import _core
from .._arguments import Shape
from .._destination import Destination, check_no_overlap
from .._formats import FLOAT32, FORMATS, Format, format_of
from .._keys import Words
from ._boxes import UnsafeTensorError, held_boxes, is_dtensor, staged_pieces

DTYPES = {format: getattr(torch, name) for name, format in FORMATS.items()}
_FORMATS = {dtype: format for format, dtype in DTYPES.items()}
_ORDINARY = {torch.Tensor, torch.nn.Parameter}
_TRACERS = [
    getattr(torch._C._TorchDispatchModeKey, name) for name in ("FAKE", "PROXY", "FUNCTIONAL")
]
_PLAIN_DISPATCH = torch.Tensor.__torch_dispatch__


def is_plain(kind: type[torch.Tensor]) -> bool:
    """Return whether such a tensor's values are in its own storage."""
    return kind.__torch_dispatch__ is _PLAIN_DISPATCH


def is_traced() -> bool:
    """Return whether a tracer or transform is running, which would not see a write to memory."""
    if _are_functorch_transforms_active() or _is_tracing():
        return True
    return _len_torch_dispatch_stack() > 0 and any(map(torch._C._get_dispatch_mode, _TRACERS))


def untracked(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach() if tensor.requires_grad else tensor  # quicker than torch.no_grad


def drawn_format(dtype: torch.dtype) -> Format:
    """Return the format to draw in. Real types that have no kernel are cast from float32."""
    return _FORMATS.get(dtype) or (FLOAT32 if dtype.is_floating_point else format_of(dtype))


@functools.cache
def _cuda_launcher() -> Any:
    if torch.version.hip or not all(map(importlib.util.find_spec, ["cuda", "cuda.bindings"])):
        return None
    from ..cuda._launch import launch

    return launch


class TensorDestination(Destination):
    __slots__ = ("direct", "pending")

    def __init__(self, tensor: torch.Tensor) -> None:
        if tensor.layout is not torch.strided or tensor.is_nested:
            raise TypeError("out must be a dense tensor")
        shape, count = tuple(tensor.shape), tensor.numel()
        self.hold(tensor, shape, count, drawn_format(tensor.dtype))
        storage = tensor.untyped_storage()
        # Under `defer`, the writes that wait to be made.
        self.pending = getattr(storage, "_initfast_pending", None)
        self.direct = False
        if tensor.is_inference() and not torch.is_inference_mode_enabled():
            raise ValueError("out is an inference tensor, and so read-only outside inference mode")
        if not is_plain(type(tensor)):
            self.count = 0 if storage.device.type == "meta" else count  # a fake tensor
            return
        if tensor.is_meta:
            self.count = 0
        if not self.count:
            return
        if not tensor.is_contiguous():
            check_no_overlap(shape, tensor.stride(), 1)
            count = 1 + sum((n - 1) * step for n, step in zip(shape, tensor.stride(), strict=True))
        if (tensor.storage_offset() + count) * tensor.itemsize > storage.nbytes():
            raise UnsafeTensorError("the tensor's storage has been freed")
        self.direct = tensor.dtype in _FORMATS and not (tensor.is_neg() or is_traced())

    def write(self, plan: _core.Plan, key: Words, threads: int | None) -> None:
        tensor = self.array
        if not self.count:
            return
        # Autograd must learn of the write, or a backward pass would use the new values unawares.
        torch._C._increment_version((tensor,))
        if self.pending is not None and self.pending.defer_fill(self, plan, key):
            return
        if self.direct and tensor.is_cpu:
            _core.fill(plan, key, self._memory(), self.whole, self.start, threads)
        elif self.direct and tensor.is_cuda and (launch := _cuda_launcher()):
            job = _core.GpuJob(plan, key, self._memory(), self.whole, self.start)
            device = tensor.get_device()
            launch(job, device, torch._C._cuda_getCurrentRawStream(device))
        else:
            self._stage(plan, key, threads)

    def _memory(self) -> tuple[int, Shape, Shape, int, bool]:
        return self.array.data_ptr(), self.shape, self.array.stride(), self.format.size, False

    def _stage(self, plan: _core.Plan, key: Words, threads: int | None) -> None:
        for index, start in staged_pieces(self.shape, self.start):
            piece = self.array.detach()[index]
            host = torch.empty(piece.shape, dtype=DTYPES[self.format], device="cpu")
            TensorDestination(host).at(self.whole, start).write(plan, key, threads)
            piece.copy_(host)

    def assign(self, index: tuple[Any, ...], values: NDArray[Any]) -> None:
        tensor, source = untracked(self.array), torch.from_numpy(values)
        if index[0] is Ellipsis:
            tensor.copy_(source)
        elif isinstance(index[0], slice):
            tensor[index].copy_(source)
        else:
            tensor[tuple(map(torch.from_numpy, index))] = source.to(tensor.dtype).to(tensor.device)


class ShardedDestination(Destination):
    """A DTensor's boxes on this rank. They know their global indices, so no rank needs another."""

    __slots__ = ("parts",)

    def __init__(self, tensor: Any, local: torch.Tensor, whole: Shape) -> None:
        self.hold(
            tensor, whole, 0 if local.is_meta else math.prod(whole), drawn_format(local.dtype)
        )
        self.parts = [
            TensorDestination(local[index]).at(whole, (*start, 0)[: len(whole)])
            for index, start in held_boxes(tensor)
        ]

    def place(self, whole: Shape, start: Shape, restore_axes: tuple[Any, ...]) -> None:
        raise TypeError("region cannot be given with a DTensor, which knows its own part")

    def write(self, plan: _core.Plan, key: Words, threads: int | None) -> None:
        for part in self.boxes():
            part.write(plan, key, threads)

    def boxes(self) -> Sequence[Destination]:
        torch._C._increment_version((self.array,))
        return [part for part in self.parts if part.count]


def ordinary_address(tensor: Any) -> int:
    """Return a contiguous CPU tensor's address, or 0 if it needs any of a destination's care.

    Making a destination takes as long as torch takes to fill a small tensor.
    """
    if type(tensor) not in _ORDINARY or _is_torch_function_mode_enabled() or not tensor.is_cpu:
        return 0
    if tensor.dtype not in _FORMATS or tensor.layout is not torch.strided or tensor.is_inference():
        return 0
    storage = tensor.untyped_storage()
    whole = tensor.is_contiguous() and not tensor.is_neg() and tensor.nbytes == storage.nbytes()
    return tensor.data_ptr() if whole and not hasattr(storage, "_initfast_pending") else 0


def tensor_destination(tensor: torch.Tensor) -> Destination:
    """Return the destination for any float tensor; a complex one gains an axis of two."""
    if type(tensor) is not torch.Tensor and is_dtensor(tensor):
        local, whole = tensor._local_tensor.detach(), tuple(tensor.shape)  # type: ignore[attr-defined]
        if local.is_complex():
            local, whole = torch.view_as_real(local), (*whole, 2)
        return ShardedDestination(tensor, local, whole)
    if tensor.dtype.is_complex and not tensor.is_conj():
        tensor = torch.view_as_real(tensor.detach())
    return TensorDestination(tensor)


def wrap(out: torch.Tensor) -> Destination:
    """The core's hook, for a tensor given as ``out=``."""
    format_of(out.dtype, "out's dtype")
    with torch._C.DisableTorchFunction():
        return tensor_destination(out)
