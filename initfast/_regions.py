"""The part of a tensor that ``region=`` selects."""

from collections.abc import Sequence
from types import EllipsisType
from typing import Any, NamedTuple, SupportsIndex

from . import _arguments
from ._arguments import Shape

_Entry = slice | SupportsIndex | EllipsisType
RegionLike = _Entry | Sequence[_Entry]


class Region(NamedTuple):
    start: Shape
    shape: Shape  # of the result, which lacks the axes that an integer selects
    restore_axes: tuple[Any, ...]  # the index that gives the result those axes back


def _position(value: Any, default: int, extent: int, axis: int) -> int:
    given = default if value is None else _arguments.integer(value, "each end in region")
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

    start, shape = [], []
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
            index = _arguments.integer(entry, "an entry of region that is not a slice")
            first = _position(index, 0, extent, axis)
            if first == extent:
                raise ValueError(f"region's {index} is past axis {axis}, of size {extent}")
        start.append(first)
    restore = (slice(None) if isinstance(entry, slice) else None for entry in entries)
    return Region(tuple(start), tuple(shape), (*restore, ...))
