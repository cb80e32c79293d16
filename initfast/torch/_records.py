"""How a tensor was written, in a form that can be replayed for any box of it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from .._arguments import Shape
from .._core import Plan
from .._keys import Words
from ._boxes import staged_pieces
from ._tensors import TensorDestination

Box = tuple[range, ...]


class Geometry(NamedTuple):
    """A view of a storage, less its axes of one element."""

    dtype: torch.dtype
    shape: Shape
    strides: Shape
    offset: int

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Geometry":
        axes = [axis for axis in zip(tensor.shape, tensor.stride(), strict=True) if axis[0] != 1]
        shape, strides = zip(*axes, strict=True) if axes else ((), ())
        return cls(tensor.dtype, shape, strides, int(tensor.storage_offset()))

    def is_all_of(self, storage: torch.UntypedStorage) -> bool:
        count = 1
        for stride, extent in sorted(zip(self.strides, self.shape, strict=True)):
            if stride != count:
                return False
            count *= extent
        return self.offset == 0 and count * self.dtype.itemsize == storage.nbytes()


# An action writes `part`, which starts at `start` within the written view, of shape `whole`.


class Fill(NamedTuple):
    plan: Plan
    key: Words

    def __call__(self, part: torch.Tensor, whole: Shape, start: Shape) -> None:
        TensorDestination(part).at(whole, start).write(self.plan, self.key, None)


class Elementwise(NamedTuple):
    op: Callable[..., Any]
    scalars: tuple[Any, ...]
    reads: bool  # the values that it replaces

    def __call__(self, part: torch.Tensor, whole: Shape, start: Shape) -> None:
        self.op(part, *self.scalars)


class Copy(NamedTuple):
    source: "Record | torch.Tensor"

    def __call__(self, part: torch.Tensor, whole: Shape, start: Shape) -> None:
        if isinstance(self.source, Record):
            self.source.render(part, start)
        else:
            index = (slice(at, at + n) for at, n in zip(start, part.shape, strict=True))
            part.copy_(self.source[tuple(index)])


Action = Fill | Elementwise | Copy


class Write(NamedTuple):
    view: Geometry
    action: Action

    @property
    def overwrites(self) -> bool:
        return not (isinstance(self.action, Elementwise) and self.action.reads)


class Step(NamedTuple):
    box: Box
    order: Shape  # the box's axes that are longer than one, as the written view ordered them
    action: Action


def _as_step(write: Write, frame: Geometry) -> Step | None:
    """Express a write as a box of `frame`, a view of the whole storage, if it is one."""
    view = write.view
    start = [
        view.offset // stride % n for n, stride in zip(frame.shape, frame.strides, strict=True)
    ]
    merged: list[tuple[int, int]] = []  # innermost first
    for extent, stride in zip(view.shape[::-1], view.strides[::-1], strict=True):
        if merged and stride == math.prod(merged[-1]):
            merged[-1] = merged[-1][0] * extent, merged[-1][1]
        else:
            merged.append((extent, stride))
    taken: dict[int, int] = {}
    for extent, stride in merged:
        while extent > 1:
            if stride not in frame.strides or (axis := frame.strides.index(stride)) in taken:
                return None
            taken[axis] = min(extent, frame.shape[axis])
            if start[axis] + taken[axis] > frame.shape[axis] or extent % taken[axis]:
                return None
            extent, stride = extent // taken[axis], stride * taken[axis]
    reshaped = tuple(reversed(taken.values())) != view.shape
    if view.dtype != frame.dtype or (reshaped and isinstance(write.action, Copy)):
        return None
    box = tuple(range(at, at + taken.get(axis, 1)) for axis, at in enumerate(start))
    return Step(box, tuple(reversed(taken)), write.action)


def _overlap(first: Box, second: Box) -> Box:
    pairs = zip(first, second, strict=True)
    return tuple(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)


def _without(box: Box, hole: Box) -> Iterator[Box]:
    if not all(hole := _overlap(box, hole)):
        yield box
        return
    for axis, (outer, inner) in enumerate(zip(box, hole, strict=True)):
        for side in range(outer.start, inner.start), range(inner.stop, outer.stop):
            if side:
                yield (*hole[:axis], side, *box[axis + 1 :])


@dataclass(frozen=True, eq=False)
class Record:
    """The steps that make a tensor, whose shape here lacks its axes of one element."""

    dtype: torch.dtype
    steps: tuple[Step, ...]

    def __deepcopy__(self, memo: object) -> "Record":
        return self

    @classmethod
    def of_values(cls, tensor: torch.Tensor) -> "Record":
        values = tensor.detach().squeeze()
        box = tuple(map(range, values.shape))
        return cls(tensor.dtype, (Step(box, tuple(range(values.ndim)), Copy(values)),))

    @classmethod
    def of_writes(cls, writes: Sequence[Write], frame: Geometry) -> "Record | None":
        """Return the writes that still show at the end, or None if one is not a box."""
        steps, showing = [], [tuple(map(range, frame.shape))]
        for write in reversed(writes):
            if (step := _as_step(write, frame)) is None:
                return None
            if any(all(_overlap(box, step.box)) for box in showing):
                steps.append(step)
            if write.overwrites:
                showing = [rest for box in showing for rest in _without(box, step.box)]
            if not showing:
                break
        zero = Elementwise(torch.Tensor.zero_, (), False)
        steps += [Step(box, tuple(range(len(box))), zero) for box in showing]
        return cls(frame.dtype, tuple(reversed(steps)))

    def render(self, out: torch.Tensor, start: Shape) -> None:
        """Write the box that starts at `start` into `out`, of any dtype and on any device."""
        # An accelerator's arithmetic may round differently.
        computes = any(getattr(step.action, "reads", False) for step in self.steps)
        if out.dtype == self.dtype and (out.is_cpu or not computes):
            self._replay(out, start)
            return
        for index, corner in staged_pieces(tuple(out.shape), start):
            host = torch.empty(out[index].shape, dtype=self.dtype, device="cpu")
            self._replay(host, corner)
            out[index].copy_(host)

    def _replay(self, out: torch.Tensor, start: Shape) -> None:
        wanted = tuple(range(at, at + n) for at, n in zip(start, out.shape, strict=True))
        for box, order, action in self.steps:
            if not all(shared := _overlap(box, wanted)):
                continue
            strides = out.stride()
            skipped = sum(
                (r.start - at) * s for r, at, s in zip(shared, start, strides, strict=True)
            )
            part = out.as_strided(
                [len(shared[axis]) for axis in order],
                [strides[axis] for axis in order],
                out.storage_offset() + skipped,
            )
            whole = tuple(len(box[axis]) for axis in order)
            action(part, whole, tuple(shared[axis].start - box[axis].start for axis in order))
