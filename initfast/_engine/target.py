"""What `render` needs of the place where values go."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from .._weights.arguments import Shape
from .._weights.boxes import Box
from .._weights.formats import KNOWN_DTYPES, Format, format_of
from .._weights.keys import Words
from .._weights.recipes import Recipe
from . import binding

STAGED_VALUES = 1 << 21


class Target:
    """A writable array. Making one checks that it is."""

    __slots__ = ()

    array: Any
    format: Format
    shape: Shape
    is_zeros = False  # as a new array from `numpy.zeros` is

    def draw(
        self, plan: binding.Plan, key: Words, whole: Shape, start: Shape | None, threads: int | None
    ) -> None:
        """Write the stream's values for the box at `start` in a tensor of shape `whole`."""
        raise NotImplementedError

    def assign(self, index: tuple[Any, ...], values: NDArray[Any]) -> None:
        """Round float32 or float64 `values` into ``array[index]``.

        The index is one Ellipsis, a slice for each axis, or an array of positions for each.
        """
        raise NotImplementedError

    def view(self, index: tuple[Any, ...], order: Shape | None = None) -> "Target":
        """Return the target for ``array[index]``, with its axes in this order."""
        raise NotImplementedError

    def scratch(self, shape: Shape) -> "Target":
        """Return new host memory in this target's format."""
        return ArrayTarget(np.empty(shape, self.format.numpy_dtype))

    def copy_in(self, box: Box, scratch: "Target") -> None:
        self.assign(box.slices or (...,), scratch.array)

    def stage(
        self, write: Callable[[Box, Any], object], scratch: Callable[[Shape], "Target"]
    ) -> None:
        """Have `write` fill scratch for one piece of this target after another, and copy it in."""
        for piece in Box.all_of(self.shape).pieces(STAGED_VALUES):
            write(piece, staged := scratch(piece.shape))
            self.copy_in(piece, staged)

    def draw_on_the_host(
        self, plan: binding.Plan, key: Words, whole: Shape, start: Shape | None, threads: int | None
    ) -> None:
        """`draw`, for memory that no kernel can reach."""
        corner = start or (0,) * len(whole)

        def write(piece: Box, scratch: Target) -> None:
            scratch.draw(plan, key, whole, tuple(map(operator.add, corner, piece.start)), threads)

        self.stage(write, self.scratch)


class Relay(Target):
    """A target that takes a recipe whole, to keep it for later or to pass its parts on."""

    __slots__ = ("array", "format", "shape")

    def receive(self, recipe: Recipe, box: Box, threads: int | None) -> None:
        raise NotImplementedError


binding.known_formats = KNOWN_DTYPES


class ArrayTarget(binding.HostArray, Target):
    """A NumPy array: a caller's, or the engine's own scratch."""

    __slots__ = ()

    def check(self) -> None:
        array = self.array
        self.format = format_of(array.dtype, "out's dtype")
        check_writable(array.shape, array.strides, array.itemsize, not array.flags.writeable)

    def assign(self, index: tuple[Any, ...], values: NDArray[Any]) -> None:
        self.array[index] = values

    def view(self, index: tuple[Any, ...], order: Shape | None = None) -> Target:
        return type(self)(self.array[index].transpose(order) if order else self.array[index])


def check_writable(shape: Shape, strides: Shape, itemsize: int, read_only: bool = False) -> None:
    """Refuse a view in which some element cannot be given a value of its own."""
    if 0 not in shape:
        _check_no_overlap(shape, strides, itemsize)
    if read_only:
        raise ValueError("out is read-only")


def _check_no_overlap(shape: Shape, strides: Shape, itemsize: int) -> None:
    axes = sorted((abs(stride), n) for stride, n in zip(strides, shape, strict=True) if n > 1)
    span, nested = itemsize, True
    for stride, extent in axes:
        nested = nested and stride >= span
        span += stride * (extent - 1)
    if span >= 2**62:
        raise ValueError(f"out's strides {tuple(strides)} reach beyond any address space")
    if nested:
        return
    # Axes may interleave without meeting. If two elements meet, then so do two whose first
    # differing index is 0 in one of them. The stand-in's memory is never read.
    strides, shape = zip(*axes, strict=True)
    view = as_strided(np.empty(1, f"S{itemsize}"), shape, strides)
    while view.ndim:
        try:
            overlaps = np.shares_memory(view[:1], view[1:], max_work=100_000)  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            overlaps = True
        if overlaps:
            raise ValueError("out overlaps itself, as a broadcast or expanded view does")
        view = view[0, ...]


def aligned_array(shape: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return new memory that starts on a cache line. JAX adopts no other without a copy."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + 64, np.uint8)
    skipped = -memory.ctypes.data % 64
    return memory[skipped : skipped + size].view(dtype).reshape(shape)
