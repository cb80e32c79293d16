"""Which of a sharded tensor's values this rank holds, and where."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._weights.arguments import Shape
from .._weights.boxes import Box
from . import _compat


class UnsafeTensorError(ValueError):
    """A tensor that must not be left to torch's own operation either."""


class Part(NamedTuple):
    box: Box  # of the whole tensor
    values: Tensor  # a view of this rank's memory, of the box's shape


class _Split(NamedTuple):
    """A mesh axis that shards a tensor's axis."""

    ranks: int
    rank: int
    factor: int  # a strided shard takes its chunk of each of this many chunks


def _chunk(runs: list[range], chunks: int, which: int) -> list[range]:
    """Return one of the chunks that torch makes of these runs of indices, laid end to end."""
    from torch.distributed.tensor import Shard

    size, first = Shard.local_shard_size_and_offset(sum(map(len, runs)), chunks, which)
    chunk = []
    for run in runs:
        chunk.append(run[max(first, 0) : max(first + size, 0)])
        first -= len(run)
    return [run for run in chunk if run]


def _as_plain_chunks(splits: Sequence[_Split]) -> list[_Split] | None:
    """Restate strided shards as plain ones in another order, where they are that.

    FSDP2 chunks each tensor-parallel shard by itself, and records that as a strided shard whose
    factor is the number of those. With uneven sizes only the true order gives the true rows.
    """
    order: list[_Split] = []
    for split in reversed(splits):
        made = [math.prod(each.ranks for each in order[:n]) for n in range(len(order) + 1)]
        if split.factor not in made:
            return None
        order.insert(made.index(split.factor), split._replace(factor=1))
    return order


def _held_runs(extent: int, splits: Sequence[_Split]) -> list[range]:
    runs = [range(extent)]
    for ranks, rank, factor in _as_plain_chunks(splits) or splits:
        runs = [run for i in range(factor) for run in _chunk(_chunk(runs, factor, i), ranks, rank)]
    return runs


def dtensor_parts(tensor: Any) -> list[Part]:
    mesh, local = tensor.device_mesh, _compat.local_tensor(tensor).detach()
    if (coordinate := mesh.get_coordinate()) is None:
        return []
    splits: list[list[_Split]] = [[] for _ in tensor.shape]
    for placement, ranks, rank in zip(tensor.placements, mesh.shape, coordinate, strict=True):
        if hasattr(placement, "dim"):
            splits[placement.dim].append(_Split(ranks, rank, getattr(placement, "split_factor", 1)))
        elif not placement.is_replicate():
            raise UnsafeTensorError(f"cannot initialize a DTensor with placement {placement}")
    held = list(map(_held_runs, tensor.shape, splits))
    expected = tuple(sum(map(len, runs)) for runs in held)
    if 0 in expected and 0 in local.shape:
        return []
    if expected != local.shape:
        raise UnsafeTensorError(
            f"a DTensor's local shape is {tuple(local.shape)}, but its placements imply {expected}"
        )
    # Each run, with where it starts in the local tensor.
    placed = [
        zip(runs, itertools.accumulate(map(len, runs), initial=0), strict=False) for runs in held
    ]
    parts = []
    for choice in itertools.product(*placed):
        box = Box(tuple(run.start for run, _ in choice), tuple(len(run) for run, _ in choice))
        parts.append(Part(box, local[Box(tuple(at for _, at in choice), box.shape).slices]))
    return parts


def sliced_parts(view: Tensor, base: Tensor) -> list[Part]:
    """Return the parts of `base` that a basic slice of it selects, as boxes of that slice."""
    with torch.no_grad(), _compat.without_our_keys():
        whole = torch.empty(base.shape, dtype=base.dtype, device="meta")
        sliced = whole
        for link in _compat.view_chain(view)[1]:
            sliced = _compat.same_view_of(link, sliced)
    strides, shape = whole.stride(), tuple(sliced.shape)
    corner = [
        sliced.storage_offset() // step % n for step, n in zip(strides, whole.shape, strict=True)
    ]
    selected = [range(at, at + 1) for at in corner]  # along each of the base's axes
    runs_along: dict[int, int] = {}  # the base's axis for each of the slice's that is longer than 1
    for axis, (extent, stride) in enumerate(zip(shape, sliced.stride(), strict=True)):
        if extent == 1:
            continue
        along = next(
            (i for i, step in enumerate(strides) if step <= stride and whole.size(i) > 1), 0
        )
        step, rest = divmod(stride, strides[along])
        selected[along] = range(corner[along], corner[along] + extent * step, step or 1)
        is_basic = step and not rest and selected[along][-1] < whole.size(along)
        if not is_basic or along in runs_along.values() or sliced.dtype != base.dtype:
            raise UnsafeTensorError(
                "this view of a DTensor is a gathered copy, so a write to it would be lost; "
                "select the part with integers and slices of the DTensor itself"
            )
        runs_along[axis] = along

    parts = []
    for box, values in dtensor_parts(base):
        # Of the selected indices, the numbers of those that this part holds.
        numbers = [
            range(
                len(range(run.start, start, run.step)),
                len(range(run.start, min(stop, run.stop), run.step)),
            )
            for run, start, stop in zip(selected, box.start, box.stop, strict=True)
        ]
        if not all(numbers):
            continue
        index = tuple(
            slice(run[held[0]] - start, run[held[-1]] - start + 1, run.step)
            for run, held, start in zip(selected, numbers, box.start, strict=True)
        )
        held = [
            numbers[runs_along[axis]] if axis in runs_along else range(1)
            for axis in range(len(shape))
        ]
        part = Box(tuple(run.start for run in held), tuple(map(len, held)))
        order = [*runs_along.values(), *(set(range(base.ndim)) - set(runs_along.values()))]
        parts.append(Part(part, values[index].permute(order).view(part.shape)))
    return parts


def _range_boxes(shape: Shape, first: int, stop: int) -> Iterator[Box]:
    """Yield the boxes that make up a range of flat indices, in order."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    if not shape and first < stop:
        yield Box((), ())
    while shape and first < stop:
        start = tuple(first // stride % n for stride, n in zip(strides, shape, strict=True))
        axis = next(
            i for i, step in enumerate(strides) if first % step == 0 and first + step <= stop
        )
        count = min(shape[axis] - start[axis], (stop - first) // strides[axis])
        yield Box(start, (*[1] * axis, count, *shape[axis + 1 :]))
        first += count * strides[axis]


def zero_parts(partition: _compat.ZeroPartition) -> list[Part]:
    shape, values, first, _ = partition
    if not values.numel():
        raise UnsafeTensorError("this ZeRO-3 parameter is on NVMe; gather it to initialize it")
    parts, used = [], 0
    for box in _range_boxes(shape, first, min(first + values.numel(), math.prod(shape))):
        parts.append(Part(box, values.detach()[used : used + box.size].view(box.shape)))
        used += box.size
    return parts


def is_same_on_every_rank(digest: bytes, groups: Sequence[Any], device_type: str) -> bool:
    """Compare some multiple of eight bytes across process groups. All ranks get the same answer."""
    with _compat.plainly():
        own = torch.frombuffer(bytearray(digest), dtype=torch.int64)
        extremes = torch.stack([own, ~own]).to(device_type)
        for group in groups:
            torch.distributed.all_reduce(extremes, torch.distributed.ReduceOp.MAX, group)
        return torch.equal(extremes[0], ~extremes[1])


def replica_groups(tensor: Any) -> list[Any]:
    """Return the process groups across which this rank's part of a DTensor is repeated."""
    mesh = tensor.device_mesh
    if mesh.get_coordinate() is None:
        return []
    axes = (axis for axis, placement in enumerate(tensor.placements) if placement.is_replicate())
    return [mesh.get_group(axis) for axis in axes if mesh.size(axis) > 1]
