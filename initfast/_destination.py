"""Where values go: the one validator of ``size``, ``out``, ``dtype`` and ``region``."""

import functools
import importlib
import sys
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from . import _arguments, _core
from ._arguments import Shape
from ._formats import FLOAT32, Format, format_of
from ._keys import Words
from ._regions import parse_region


class Destination:
    """A writable array, and the box of a whole tensor that it holds. This one is NumPy's."""

    __slots__ = ("array", "count", "format", "result", "shape", "start", "whole")

    array: Any
    count: int
    format: Format
    result: Any  # what the caller gets back
    shape: Shape
    start: Shape
    whole: Shape

    def __init__(self, array: NDArray[Any]) -> None:
        self.hold(array, array.shape, array.size, format_of(array.dtype, "out's dtype"))
        flags = array.flags
        if not flags.forc:
            check_no_overlap(array.shape, array.strides, array.itemsize)
        if not flags.writeable:
            raise ValueError("out is read-only")

    def hold(self, array: Any, shape: Shape, count: int, format: Format) -> None:
        self.array = self.result = array
        self.shape = self.whole = shape
        self.count = count
        self.format = format
        self.start = (0,) * len(shape)

    def place(self, whole: Shape, start: Shape, restore_axes: tuple[Any, ...]) -> None:
        self.array = self.array[restore_axes]
        self.shape = tuple(self.array.shape)
        self.at(whole, start)

    def at(self, whole: Shape, start: Shape) -> Self:
        self.whole, self.start = whole, start
        return self

    def write(self, plan: _core.Plan, key: Words, threads: int | None) -> None:
        array = self.array
        memory = _core.address(array), self.shape, array.strides, 1, not array.dtype.isnative
        _core.fill(plan, key, memory, self.whole, self.start, threads)

    def assign(self, index: tuple[Any, ...], values: NDArray[Any]) -> None:
        """Round float32 or float64 `values` into ``array[index]``.

        The index is one Ellipsis, a slice for each axis, or an array of positions for each.
        """
        self.array[index] = values

    def boxes(self) -> Sequence["Destination"]:
        """Return the destinations to `assign` to; a distributed tensor may hold several."""
        return (self,) if self.count else ()

    def slices(self) -> tuple[slice, ...]:
        return tuple(slice(at, at + n) for at, n in zip(self.start, self.shape, strict=True))


def check_no_overlap(shape: Shape, strides: Sequence[int], itemsize: int) -> None:
    if 0 in shape:
        return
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


# Array types that bring their own destination: the framework, its class and the adapter.
_FRAMEWORKS = [("torch", "Tensor", ".torch._tensors"), ("cupy", "ndarray", ".cuda._cupy")]
_adapter = functools.cache(importlib.import_module)


def _host_view(out: Any) -> NDArray[Any]:
    if isinstance(out, np.ndarray):
        return out.view(np.ndarray)
    try:
        return np.asarray(memoryview(out))
    except (TypeError, ValueError, BufferError):
        if not hasattr(out, "__dlpack__"):
            raise TypeError(
                f"out must be a writable array, tensor or buffer, not {type(out).__name__}"
            ) from None
    try:
        return np.from_dlpack(out)
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"out cannot be written through DLPack: {error}") from None


def _wrap(out: Any) -> Destination:
    for framework, array_class, adapter in _FRAMEWORKS:
        if isinstance(out, getattr(sys.modules.get(framework), array_class, ())):
            return _adapter(adapter, __package__).wrap(out)  # type: ignore[no-any-return]
    wrapped = Destination(_host_view(out))
    wrapped.result = out
    return wrapped


def destination(
    size: Any, out: Any, dtype: Any, region: Any, allocate: Callable[..., Any] = np.empty
) -> Destination:
    if size is None:
        if region is not None:
            raise TypeError("region needs size, the shape of the whole tensor")
        if out is None:
            raise TypeError(
                "pass size, as in initfast.normal(size=(4, 8)), "
                "or out, as in initfast.xavier_uniform(out=array)"
            )
    else:
        shape = whole = _arguments.shape(size)
        if region is not None:
            start, shape, restore_axes = parse_region(region, whole)

    if out is None:
        format = FLOAT32 if dtype is None else format_of(dtype)
        swapped = dtype.startswith(">") if type(dtype) is str else not getattr(dtype, "isnative", 1)
        target = Destination(allocate(shape, dtype if swapped else format.numpy_dtype))
    else:
        target = Destination(out) if type(out) is np.ndarray else _wrap(out)
        if dtype is not None and format_of(dtype) is not target.format:
            raise ValueError(
                f"dtype is {format_of(dtype).name}, but out's dtype is {target.format.name}"
            )
        if size is not None and shape != target.shape:
            wanted = "size" if region is None else "region's shape"
            raise ValueError(f"{wanted} is {shape}, but out's shape is {target.shape}")
    if region is not None:
        target.place(whole, start, restore_axes)
    return target
