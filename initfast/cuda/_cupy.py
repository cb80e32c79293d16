"""CuPy arrays as destinations."""

from typing import Any

import cupy
from numpy.typing import NDArray

from .._core import GpuJob, Plan
from .._destination import Destination, check_no_overlap
from .._formats import format_of
from .._keys import Words
from ._launch import launch


class CupyDestination(Destination):
    __slots__ = ()

    def __init__(self, array: Any) -> None:
        self.hold(array, array.shape, array.size, format_of(array.dtype, "out's dtype"))
        check_no_overlap(array.shape, array.strides, array.itemsize)
        offsets = array.data.ptr, *array.strides
        if not array.dtype.isnative or any(offset % array.itemsize for offset in offsets):
            raise ValueError("out is unaligned or byte-swapped, which a GPU cannot write")

    def write(self, plan: Plan, key: Words, threads: int | None) -> None:
        array = self.array
        memory = array.data.ptr, self.shape, array.strides, 1, False
        stream = cupy.cuda.get_current_stream(array.device.id).ptr
        launch(GpuJob(plan, key, memory, self.whole, self.start), array.device.id, stream)

    def assign(self, index: tuple[Any, ...], values: NDArray[Any]) -> None:
        with self.array.device:
            self.array[index] = cupy.asarray(values.astype(self.array.dtype))


wrap = CupyDestination
