"""Turns a history into values. Call everything here `plainly`.

A view whose history is all boxes costs its own values. Any other is cut from its whole storage,
which is computed by running the recorded operations again, in order, on the host.
"""

import collections
import math
import threading
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from ..._engine.render import RENDERERS, render
from ..._weights.boxes import Box
from ..._weights.recipes import key_in, showing
from .._memory import ALIGNMENT, TensorTarget, new_memory
from .._nested import is_among, mapped, tensors_in
from .as_recipe import Applied, Copied, restate
from .geometry import Geometry
from .history import (
    FEW_STEPS,
    Computed,
    Contents,
    Drawn,
    Elementwise,
    Operand,
    Stored,
    View,
    Written,
    ancestry,
    computes,
)
from .naming import check_settled, is_pending
from .settings import Settings, flushes_denormals

ZEROS, POISON = 0, 0xFF  # what unwritten bytes read as; the second is NaN in the float types

_SMALL_BYTES = 4 << 20  # results up to this are remembered, as a program may read them again
_MEMO_BYTES = 32 << 20
_FEW_READS = 4  # of long histories: each read walks one, so more reads share an evaluation


class _Memo(collections.OrderedDict[tuple[int, int], UntypedStorage]):
    nbytes = 0

    def keep(self, key: tuple[int, int], memory: UntypedStorage) -> None:
        if memory.nbytes() <= _SMALL_BYTES and key not in self:
            self[key] = memory
            self.nbytes += memory.nbytes() + 1024
            while self.nbytes > _MEMO_BYTES:
                self.nbytes -= self.popitem(last=False)[1].nbytes() + 1024


class _Thread(threading.local):
    blank = ZEROS

    def __init__(self) -> None:
        self.memo = _Memo()


_thread = _Thread()


def forget() -> None:
    """Free what is remembered."""
    _thread.memo = _Memo()


def _memo_key(node: Contents) -> tuple[int, int]:
    return node.serial, _thread.blank if node.has_holes else ZEROS


def products(result: Any, operands: list[Tensor], changed: tuple[int, ...]) -> list[Tensor]:
    """Return what a call made, in the order of a `Computed` node's outputs."""
    written = [operands[number] for number in changed]
    return written + [new for new in tensors_in(result) if not is_among(new, written)]


def read(view: View, device: Any = "cpu", blank: int = ZEROS, compact: bool = False) -> Tensor:
    """Return a view's values in new memory. Unless `compact`, it keeps the strides and the
    alignment, which affect rounding."""
    geometry = view.geometry._replace(offset=0)
    if compact:
        geometry = Geometry.contiguous(geometry.dtype, geometry.shape)
    if geometry.may_overlap:
        span = Geometry.flat(geometry.reach, geometry.dtype)
        flat = read(View(view.contents, span._replace(offset=view.geometry.offset)), device, blank)
        return geometry.over(flat.untyped_storage())
    geometry = geometry._replace(
        offset=view.geometry.offset % (ALIGNMENT // geometry.dtype.itemsize)
    )
    values = geometry.over(new_memory(geometry.reach, device=device))
    write(view, values, blank)
    return values


def write(view: View, out: Tensor, blank: int = ZEROS) -> None:
    """Write a view's values into a real tensor of its shape, of any dtype and on any device."""
    if flushes_denormals():  # which was off when the boxes were recorded
        with Settings.current()._replace(flushes_denormals=False).restored():
            return write(view, out, blank)
    outer, _thread.blank = _thread.blank, blank
    try:
        _write(view, out)
    finally:
        _thread.blank = outer


def _write(view: View, out: Tensor) -> None:
    contents, geometry = view
    if not out.numel():
        return
    if isinstance(contents, Stored):
        out.copy_(geometry.over(contents.memory))
    elif (
        isinstance(contents, Drawn)
        and geometry == contents.geometry
        and out.dtype == geometry.dtype
    ):
        _render_drawn(contents, out)
    elif _is_one_fill(contents, geometry) and out.dtype == geometry.dtype:
        _apply(contents.source, out)  # type: ignore[attr-defined]
    elif not (_is_worth_rendering(contents) and _render(view, out)):
        out.copy_(geometry.over(_evaluate(contents)))


def _render_drawn(node: Drawn, out: Tensor) -> None:
    check_settled(key_in(node.recipe))
    render(node.recipe, None, TensorTarget(out))


def _is_one_fill(contents: Contents, geometry: Geometry) -> bool:
    if not isinstance(contents, Written) or contents.steps != 1 or contents.has_holes:
        return False
    return isinstance(contents.source, Elementwise) and contents.geometry.dtype == geometry.dtype


def _is_worth_rendering(contents: Contents) -> bool:
    is_large = contents.nbytes > _SMALL_BYTES
    return contents.steps <= FEW_STEPS or (is_large and contents.steps < math.inf)


def _apply(change: Elementwise, out: Tensor) -> None:
    change.op(out, *change.scalars)


def _render(view: View, out: Tensor) -> bool:
    """Write a view at the cost of its own values, or return False if that cannot be done."""
    contents, geometry = view
    extents = zip(geometry.shape, geometry.strides, strict=True)
    once = tuple(n if stride else 1 for n, stride in extents)
    if once != geometry.shape:  # an expanded view
        values = torch.empty(once, dtype=geometry.dtype)
        _write(View(contents, geometry._replace(shape=once)), values)
        out.copy_(values)
        return True
    if (restated := restate(view, out.stride())) is None:
        return False
    recipe, box, strides = restated
    if is_pending(key_in(recipe)):  # a padding row, say, does not depend on it
        check_settled(key_in(recipe._replace(steps=tuple(showing(recipe.steps, box)[0]))))
    part = out.as_strided(box.shape, strides)
    on_the_host = computes(contents) and not out.is_cpu
    has_holes = contents.has_holes and not showing(recipe.steps, box)[1]

    def write_piece(piece: Box, target: TensorTarget) -> None:
        if has_holes:
            blank = torch.full([geometry.dtype.itemsize], _thread.blank, dtype=torch.uint8)
            target.array.copy_(blank.view(geometry.dtype))
        corner = tuple(a + b for a, b in zip(box.start, piece.start, strict=True))
        render(recipe, Box(corner, piece.shape), target)

    if out.dtype == geometry.dtype and not on_the_host:
        write_piece(Box.all_of(box.shape), TensorTarget(part))
    else:
        options: Any = {"dtype": geometry.dtype, "device": "cpu" if on_the_host else out.device}
        TensorTarget(part).stage(
            write_piece, lambda shape: TensorTarget(torch.empty(shape, **options))
        )
    return True


RENDERERS[Copied] = lambda recipe, box, target, threads: _write(recipe.box(box), target.array)
RENDERERS[Applied] = lambda recipe, box, target, threads: _apply(recipe.change, target.array)


def _evaluate(root: Contents) -> UntypedStorage:
    """Return a whole storage's contents on the host. The caller must not change them."""
    if (remembered := _thread.memo.get(_memo_key(root))) is not None:
        return remembered
    return _Evaluation(root).run()


class _Evaluation:
    """Runs the operations behind one node. As in the eager program, a write takes over the memory
    of the contents before it, and a temporary is freed after its last use."""

    def __init__(self, root: Contents) -> None:
        self.renders_long_histories = True
        self.long_reads = 0
        self.order = ancestry([root], self._needed)
        if self.long_reads > _FEW_READS:
            self.renders_long_histories = False
            self.order = ancestry([root], self._needed)
        self.known = {
            n: _thread.memo[key] for n in self.order if (key := _memo_key(n)) in _thread.memo
        }
        self.needs = {node: self._needed(node) for node in self.order}
        self.uses = collections.Counter(each for needed in self.needs.values() for each in needed)
        self.values = dict(self.known)

    def _needed(self, node: Contents) -> list[Contents]:
        """Return the inputs that are evaluated whole. The others are rendered as they are read."""
        if _memo_key(node) in _thread.memo:
            return []
        inputs = node.inputs()
        needed = inputs[:1] if isinstance(node, Written) else []
        for source in inputs[len(needed) :]:
            if source.steps <= FEW_STEPS:
                continue
            if self.renders_long_histories and _is_worth_rendering(source):
                self.long_reads += 1
            else:
                needed.append(source)
        return needed

    def run(self) -> UntypedStorage:
        for node in self.order:
            if node not in self.values:
                self.values[node] = self._value(node)
            for used in self.needs[node]:
                self.uses[used] -= 1
                if not self.uses[used] and used in self.values:
                    _thread.memo.keep(_memo_key(used), self.values.pop(used))
        _thread.memo.keep(_memo_key(node), self.values[node])
        return self.values[node]

    def _taken(self, node: Contents) -> UntypedStorage:
        """Return a node's memory for the caller to change."""
        is_last_use = self.uses[node] == 1 and node not in self.known
        return self.values.pop(node) if is_last_use else self.values[node].clone()

    def _value(self, node: Contents) -> UntypedStorage:
        if isinstance(node, Written):
            return self._written(node)
        if isinstance(node, Computed):
            return self._computed(node)
        memory = new_memory(node.nbytes)
        if isinstance(node, Drawn):
            _render_drawn(node, node.geometry.over(memory))
        elif isinstance(node, Stored):
            flat = Geometry.flat(node.nbytes)
            flat.over(memory).copy_(flat.over(node.memory))
        else:
            Geometry.flat(node.nbytes).over(memory).fill_(_thread.blank)
        return memory

    def _written(self, node: Written) -> UntypedStorage:
        source = node.source
        if isinstance(source, View) and source.contents is node.previous:
            values = source.geometry.over(self.values[node.previous]).clone()
            # This use is over, so the write below may be the last.
            if self.needs[node].count(node.previous) == 2:
                self.needs[node].remove(node.previous)
                self.uses[node.previous] -= 1
            node.geometry.over(memory := self._taken(node.previous)).copy_(values)
            return memory
        out = node.geometry.over(memory := self._taken(node.previous))
        if isinstance(source, Elementwise):
            _apply(source, out)
        elif source.contents in self.values:
            out.copy_(source.geometry.over(self.values[source.contents]))
        else:
            _write(source, out)
        return memory

    def _operand(self, node: Computed, number: int) -> Tensor:
        contents, geometry = view = node.operands[number]
        if contents not in self.needs[node]:
            return read(view, blank=_thread.blank)
        if number not in node.call.changed:
            return geometry.over(self.values[contents])
        if geometry.covers(contents.nbytes):
            return geometry.over(self._taken(contents))
        copy = geometry._replace(offset=0)
        return copy.over(new_memory(copy.reach)).copy_(geometry.over(self.values[contents]))

    def _computed(self, node: Computed) -> UntypedStorage:
        op, args, kwargs, changed, settings, key = node.call
        operands = [self._operand(node, number) for number in range(len(node.operands))]
        if key is not None:
            check_settled(key)
            op = op.overloadpacket  # which picks the overload that takes a generator
            kwargs = kwargs | {"generator": torch.Generator().manual_seed(key.bits % 2**64)}
            # torch samples in the order of memory, which must not matter.
            operands = [each.contiguous() for each in operands]
        args, kwargs = mapped(lambda operand: operands[operand.number], Operand, (args, kwargs))
        with settings.restored():
            made = products(op(*args, **kwargs), operands, changed)
        first = made[0].untyped_storage()
        is_shared = not changed and any(first is each.untyped_storage() for each in operands)
        is_laid_out = [Geometry.of(each) for each in made] == node.outputs
        if is_laid_out and first.nbytes() == node.nbytes and not is_shared:
            return first
        memory = new_memory(node.nbytes)
        for geometry, values in zip(node.outputs, made, strict=True):
            geometry.over(memory).copy_(values)
        return memory


def whole_storage(
    contents: Contents, dtype: torch.dtype, device: Any, blank: int
) -> UntypedStorage:
    """Return new memory with these contents, which are mostly of type `dtype`."""
    dtype = torch.uint8 if contents.nbytes % dtype.itemsize else dtype
    flat = Geometry.flat(contents.nbytes, dtype)
    if isinstance(contents, Drawn):
        flat = contents.geometry
    memory = new_memory(contents.nbytes, device=device)
    write(View(contents, flat), flat.over(memory), blank)
    return memory
