"""A tensor's own memory as a target."""

import functools
import importlib.util
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from .._engine import binding
from .._engine.target import Target
from .._weights.arguments import Shape
from .._weights.boxes import Box
from .._weights.formats import FLOAT32, FORMATS
from .._weights.keys import Words
from . import _compat
from ._compat import increment_versions
from ._lazy.geometry import Geometry

CPU = torch.device("cpu")
DTYPES = {format: getattr(torch, name) for name, format in FORMATS.items()}
FORMAT_OF = {dtype: format for format, dtype in DTYPES.items()}
ALIGNMENT = 64  # bytes, as torch allocates
_HUGE_PAGE = 2 << 20
_SERIAL_VALUES = 2**15 - 1  # torch copies more than this with OpenMP, which hangs after a fork


def untracked(tensor: Tensor) -> Tensor:
    return tensor.detach() if tensor.requires_grad else tensor  # quicker than torch.no_grad


def with_index(device: Any) -> torch.device:
    """Return the device that a new tensor would be on: "cuda" is the current GPU."""
    device = torch.device(device)
    if device.type == "cpu":
        return CPU
    current = getattr(getattr(torch, device.type, None), "current_device", int)
    return device if device.index is not None else torch.device(device.type, current())


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def new_memory(nbytes: int, device: Any = CPU) -> torch.UntypedStorage:
    return torch.empty(nbytes, dtype=torch.uint8, device=device).untyped_storage()


def _is_own_memory(tensor: Tensor) -> bool:
    """Return whether the view has no gaps, and its memory is torch's and not a mapped file."""
    span = Geometry.of(tensor)._replace(offset=0).reach
    return span <= tensor.nbytes and tensor.untyped_storage().resizable()


@functools.cache
def _cuda_launcher() -> Any:
    if torch.version.hip or not all(map(importlib.util.find_spec, ["cuda", "cuda.bindings"])):
        return None
    from .._engine.cuda.launch import launch

    return launch


class TensorTarget(Target):
    """A dense tensor on any device. Types that have no kernel are cast from float32.

    The kernels write the memory if it is `direct`; otherwise values arrive through `copy_`.
    """

    __slots__ = ("array", "direct", "format", "shape")

    def __init__(self, tensor: Tensor, direct: bool = True) -> None:
        self.array, self.shape = tensor, tuple(tensor.shape)
        format = FORMAT_OF.get(tensor.dtype)
        self.format, self.direct = format or FLOAT32, direct and format is not None

    def draw(
        self, plan: binding.Plan, key: Words, whole: Shape, start: Shape | None, threads: int | None
    ) -> None:
        tensor = self.array
        # Autograd must learn of the write, or a backward pass would use the new values unawares.
        increment_versions((tensor,))
        if self.direct:
            memory = tensor.data_ptr(), self.shape, tensor.stride(), self.format.size, False
            if tensor.is_cpu:
                if tensor.nbytes >= _HUGE_PAGE and _is_own_memory(tensor):
                    binding.prefer_huge_pages(memory[0], tensor.nbytes)
                return binding.fill(plan, key, memory, whole, start, threads)
            if tensor.is_cuda and (launch := _cuda_launcher()):
                device = tensor.get_device()
                stream = _compat.current_cuda_stream(device)
                if launch(plan, key, memory, whole, start, device, stream):
                    return None
        return self.draw_on_the_host(plan, key, whole, start, threads)

    def scratch(self, shape: Shape) -> Target:
        with _compat.without_our_keys():
            return TensorTarget(torch.empty(shape, dtype=DTYPES[self.format], device="cpu"))

    def copy_in(self, box: Box, scratch: Target) -> None:
        self.array.detach()[box.slices].copy_(scratch.array)

    def assign(self, index: tuple[Any, ...], values: NDArray[Any]) -> None:
        tensor, source = untracked(self.array), torch.from_numpy(values)
        if index[0] is not Ellipsis and not isinstance(index[0], slice):
            tensor[tuple(map(torch.from_numpy, index))] = source.to(tensor.dtype).to(tensor.device)
            return
        if index[0] is not Ellipsis:
            tensor = tensor[index]
        if values.size <= _SERIAL_VALUES or not tensor.is_cpu:
            tensor.copy_(source)
            return
        for piece in Box.all_of(values.shape).pieces(_SERIAL_VALUES):
            tensor[piece.slices].copy_(source[piece.slices])

    def view(self, index: tuple[Any, ...], order: Shape | None = None) -> Target:
        part = untracked(self.array)[index]
        return TensorTarget(part.permute(order) if order else part, self.direct)
