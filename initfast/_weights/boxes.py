"""Boxes of a tensor's indices, and the one that ``region=`` selects."""

import itertools
import math
from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import Any, NamedTuple, SupportsIndex

from . import arguments
from .arguments import Shape

_Entry = slice | SupportsIndex | EllipsisType
RegionLike = _Entry | Sequence[_Entry]


class Box(NamedTuple):
    """A range of indices along each axis."""

    start: Shape
    shape: Shape

    @classmethod
    def all_of(cls, shape: Shape) -> "Box":
        return cls((0,) * len(shape), shape)

    @property
    def stop(self) -> Shape:
        return tuple(map(sum, zip(*self, strict=True)))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(map(slice, self.start, self.stop))

    def overlap(self, other: "Box") -> "Box":
        start, stop = tuple(map(max, self.start, other.start)), map(min, self.stop, other.stop)
        return Box(start, tuple(max(0, end - at) for at, end in zip(start, stop, strict=True)))

    def within(self, outer: "Box") -> "Box":
        """Return this box, counted from the corner of `outer`."""
        start = (at - corner for at, corner in zip(self.start, outer.start, strict=True))
        return Box(tuple(start), self.shape)

    def along(self, axes: Sequence[int]) -> "Box":
        """Return the box of these axes alone, in this order."""
        return Box(tuple(self.start[i] for i in axes), tuple(self.shape[i] for i in axes))

    def pieces(self, most_values: int) -> Iterator["Box"]:
        """Cut the box up, keeping its last axes whole where they fit."""
        inner = (math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))
        steps = tuple(max(1, most_values // max(1, values)) for values in inner)
        for corner in itertools.product(*map(range, self.start, self.stop, steps)):
            yield self.overlap(Box(corner, steps))


class Region(NamedTuple):
    box: Box
    result_shape: Shape  # it lacks the axes that an integer selects
    restore_axes: tuple[Any, ...]  # the index that gives the result those axes back


def _position(value: Any, default: int, extent: int, axis: int) -> int:
    given = default if value is None else arguments.integer(value, "each end in region")
    if not -extent <= given <= extent:
        raise ValueError(f"region's {given} is out of range for axis {axis}, of size {extent}")
    return given + extent if given < 0 else given


def parse_region(region: Any, whole: Shape) -> Region:
    if isinstance(region, list) and not any(isinstance(entry, slice) for entry in region):
        raise TypeError(f"region must be basic slices, such as np.s_[:, 8:16], not {region!r}")
    entries = list(region) if isinstance(region, tuple | list) else [region]
    gap = next((i for i, entry in enumerate(entries) if entry is Ellipsis), len(entries))
    del entries[gap : gap + 1]
    if len(entries) > len(whole):
        raise ValueError(f"region has {len(entries)} axes, but size {whole} has {len(whole)}")
    entries[gap:gap] = [slice(None)] * (len(whole) - len(entries))

    start, extents, shape = [], [], []
    for axis, (entry, extent) in enumerate(zip(entries, whole, strict=True)):
        if isinstance(entry, slice):
            if entry.step not in (None, 1):
                raise ValueError(f"region's slices must have step 1, not {entry.step!r}")
            first = _position(entry.start, 0, extent, axis)
            stop = _position(entry.stop, extent, extent, axis)
            if stop < first:
                raise ValueError(f"region ends at {stop}, before its start {first}, on axis {axis}")
            shape.append(stop - first)
        else:
            index = arguments.integer(entry, "an entry of region that is not a slice")
            first = _position(index, 0, extent, axis)
            if first == extent:
                raise ValueError(f"region's {index} is past axis {axis}, of size {extent}")
        start.append(first)
        extents.append(shape[-1] if isinstance(entry, slice) else 1)
    restore = (slice(None) if isinstance(entry, slice) else None for entry in entries)
    return Region(Box(tuple(start), tuple(extents)), tuple(shape), (*restore, ...))
