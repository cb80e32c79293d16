"""Boxes of a tensor's indices: those that a rank holds, and pieces small enough to stage."""

import itertools
import math
import sys
from collections.abc import Iterator
from typing import Any

from .._arguments import Shape

Index = tuple[slice, ...]
STAGED_VALUES = 1 << 21


class UnsafeTensorError(ValueError):
    """A tensor that must not be left to torch's own operation either."""


def is_dtensor(tensor: object) -> bool:
    return isinstance(tensor, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ()))


def staged_pieces(shape: Shape, start: Shape) -> Iterator[tuple[Index, Shape]]:
    """Yield the index of each piece of a box, and where it starts in the whole tensor."""
    steps = [max(1, STAGED_VALUES // max(1, math.prod(shape[i + 1 :]))) for i in range(len(shape))]
    for corner in itertools.product(*map(range, [0] * len(shape), shape, steps)):
        index = tuple(slice(at, at + step) for at, step in zip(corner, steps, strict=True))
        yield index, tuple(map(sum, zip(start, corner, strict=True)))


def _chunk(runs: list[range], chunks: int, which: int) -> list[range]:
    """`torch.chunk`, on runs of indices laid end to end."""
    size = -(-sum(map(len, runs)) // chunks)
    first, chunk = which * size, []
    for run in runs:
        chunk.append(run[max(first, 0) : max(first + size, 0)])
        first -= len(run)
    return [run for run in chunk if run]


def held_boxes(tensor: Any) -> list[tuple[Index, Shape]]:
    """Return each box of a DTensor on this rank: its local index, and its global start."""
    mesh, coordinate = tensor.device_mesh, tensor.device_mesh.get_coordinate()
    if coordinate is None:
        return []
    held = [[range(extent)] for extent in tensor.shape]
    for placement, ranks, rank in zip(tensor.placements, mesh.shape, coordinate, strict=True):
        if placement.is_replicate():
            continue
        if not hasattr(placement, "dim"):
            raise UnsafeTensorError(f"cannot initialize a DTensor with placement {placement}")
        # FSDP over tensor parallelism gives a rank its chunk of each of `splits` chunks.
        splits, runs = getattr(placement, "split_factor", 1), held[placement.dim]
        held[placement.dim] = [
            run for i in range(splits) for run in _chunk(_chunk(runs, splits, i), ranks, rank)
        ]
    expected, local = tuple(sum(map(len, runs)) for runs in held), tuple(tensor._local_tensor.shape)
    if expected != local and not (0 in expected and 0 in local):
        raise UnsafeTensorError(
            f"a DTensor's local shape is {local}, but its placements imply {expected}"
        )
    axes = [
        [
            (slice(end - len(run), end), run.start)
            for run, end in zip(runs, itertools.accumulate(map(len, runs)), strict=True)
        ]
        for runs in held
    ]
    return [
        (tuple(index for index, _ in box), tuple(start for _, start in box))
        for box in itertools.product(*axes)
    ]
