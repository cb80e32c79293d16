"""CuPy arrays as targets."""

from typing import Any

import cupy
from numpy.typing import NDArray

from .._engine.binding import Plan
from .._engine.cuda.launch import launch
from .._engine.target import ArrayTarget, check_writable
from .._weights.arguments import Shape
from .._weights.formats import format_of
from .._weights.keys import Words


class CupyArray(ArrayTarget):
    __slots__ = ()

    def __init__(self, array: Any) -> None:
        self.array, self.shape = array, array.shape
        self.format = format_of(array.dtype, "out's dtype")
        check_writable(array.shape, array.strides, array.itemsize)
        offsets = array.data.ptr, *array.strides
        if not array.dtype.isnative or any(offset % array.itemsize for offset in offsets):
            raise ValueError("out is unaligned or byte-swapped, which a GPU cannot write")

    def draw(
        self, plan: Plan, key: Words, whole: Shape, start: Shape | None, threads: int | None
    ) -> None:
        array, device = self.array, self.array.device.id
        memory = array.data.ptr, self.shape, array.strides, 1, False
        stream = cupy.cuda.get_current_stream(device).ptr
        if not launch(plan, key, memory, whole, start, device, stream):
            self.draw_on_the_host(plan, key, whole, start, threads)

    def assign(self, index: tuple[Any, ...], values: NDArray[Any]) -> None:
        with self.array.device:
            self.array[index] = cupy.asarray(values.astype(self.array.dtype))


target_of_out = CupyArray
