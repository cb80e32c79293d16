"""Views of a storage, and how to see several of them as boxes of one array."""

import functools
import itertools
import math
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, UntypedStorage

from ..._weights.arguments import Shape
from ..._weights.boxes import Box


class Geometry(NamedTuple):
    """Where a tensor's elements lie in its storage, counted in elements."""

    dtype: torch.dtype
    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def of(cls, tensor: Tensor) -> "Geometry":
        fields = tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
        return tuple.__new__(cls, fields)  # twice as quick as the constructor

    @classmethod
    @functools.lru_cache(maxsize=1024)  # a model has few shapes
    def contiguous(cls, dtype: torch.dtype, shape: Shape) -> "Geometry":
        strides, stride = [], 1
        for extent in reversed(shape):
            strides.append(stride)
            stride *= extent or 1
        return cls(dtype, shape, tuple(strides[::-1]))

    @classmethod
    def flat(cls, nbytes: int, dtype: torch.dtype = torch.uint8) -> "Geometry":
        return cls(dtype, (nbytes // dtype.itemsize,), (1,))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def start(self) -> int:
        return self.offset * self.dtype.itemsize

    @property
    def reach(self) -> int:
        """The bytes that a storage needs to hold this view."""
        last = sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))
        return 0 if 0 in self.shape else (self.offset + last + 1) * self.dtype.itemsize

    @property
    def may_overlap(self) -> bool:
        """Whether two elements may lie in one place, as in an expanded tensor."""
        span = 1
        for stride, extent in sorted(zip(self.strides, self.shape, strict=True)):
            if extent > 1 and stride < span:
                return True
            span += stride * (extent - 1)
        return False

    def meets(self, other: "Geometry") -> bool:
        """Return whether two views of one storage have any byte in common."""
        if self.reach <= other.start or other.reach <= self.start:
            return False
        return self == other or np.shares_memory(self._as_array(), other._as_array())

    def _as_array(self) -> NDArray[Any]:
        """Return an array of this layout at a made-up address, which must not be read."""
        size = self.dtype.itemsize
        interface = {
            "data": (self.start + 64, True),  # NumPy takes 0 for no address
            "shape": self.shape,
            "strides": tuple(size * stride for stride in self.strides),
            "typestr": f"|V{size}",
        }
        return np.asarray(types.SimpleNamespace(__array_interface__=interface))

    def in_memory_order(self) -> "Geometry":
        """Return what is equal for a view and its transposes."""
        axes = sorted(zip(self.strides, self.shape, strict=True), reverse=True)
        return self._replace(shape=tuple(n for _, n in axes), strides=tuple(s for s, _ in axes))

    def covers(self, nbytes: int) -> bool:
        """Return whether this view, if it does not overlap itself, is all of a storage."""
        return self.nbytes == nbytes

    def box(self, box: Box) -> "Geometry":
        skipped = sum(at * stride for at, stride in zip(box.start, self.strides, strict=True))
        return Geometry(self.dtype, box.shape, self.strides, self.offset + skipped)

    def on_meta(self) -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device="meta")

    def over(self, storage: UntypedStorage) -> Tensor:
        empty = torch.empty(0, dtype=self.dtype, device=storage.device)
        return empty.set_(storage, self.offset, self.shape, self.strides)


class Axis(NamedTuple):
    extent: int
    stride: int
    twin_stride: int


class Pairing(NamedTuple):
    """A view, and the strides of a twin of the same shape that it is copied to or from.

    Axes of one element are dropped, and neighbours are merged where both allow it.
    """

    offset: int
    axes: list[Axis]

    @classmethod
    def of(cls, view: Geometry, twin_strides: Shape) -> "Pairing":
        axes: list[Axis] = []
        for extent, stride, twin in zip(view.shape, view.strides, twin_strides, strict=True):
            if axes and axes[-1][1:] == (extent * stride, extent * twin):
                axes[-1] = Axis(axes[-1].extent * extent, stride, twin)
            elif extent != 1:
                axes.append(Axis(extent, stride, twin))
        return cls(view.offset, axes)


class Placed(NamedTuple):
    """A pairing as a box of a frame."""

    box: Box
    twin_strides: Shape  # along each of the frame's axes


def frame_for(pairings: Sequence[Pairing], count: int) -> Shape | None:
    """Return the shape of a contiguous array over `count` elements that has all these strides."""
    strides = sorted({1, *(axis.stride for pairing in pairings for axis in pairing.axes)})
    if strides[0] == 0 or any(outer % inner for inner, outer in itertools.pairwise(strides)):
        return None
    inner_extents = [outer // inner for inner, outer in itertools.pairwise(strides)]
    return -(-count // strides[-1]), *reversed(inner_extents)


def place(pairing: Pairing, frame: Geometry) -> Placed | None:
    """Return a view as a box of `frame`, or None if it is not one.

    Each of the view's axes starts on the frame's axis of the same stride. If it is longer, it must
    fill that axis, and goes on to the next outer one, as a flattened matrix does.
    """
    start = [pairing.offset // step % n for step, n in zip(frame.strides, frame.shape, strict=True)]
    extents, twin_strides = [1] * len(start), [0] * len(start)
    for remaining, stride, twin in pairing.axes:
        axis = len(start) - 1 - frame.strides[::-1].index(stride)
        while remaining > 1:
            if axis < 0 or extents[axis] > 1:
                return None
            taken = min(remaining, frame.shape[axis])
            if start[axis] + taken > frame.shape[axis] or remaining % taken:
                return None
            extents[axis], twin_strides[axis] = taken, twin
            axis, remaining, twin = axis - 1, remaining // taken, twin * taken
    return Placed(Box(tuple(start), tuple(extents)), tuple(twin_strides))
