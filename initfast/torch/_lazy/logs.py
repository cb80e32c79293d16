"""The state of a deferred storage, and the tensors over it. Call what changes it `plainly`."""

import contextlib
import threading
import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, UntypedStorage, nn

from ..._weights.boxes import Box
from ..._weights.recipes import Recipe
from .. import _compat
from . import replay
from .geometry import Geometry
from .history import (
    Blank,
    Call,
    Computed,
    Contents,
    Drawn,
    Elementwise,
    Operand,
    Stored,
    View,
    Written,
)
from .naming import Naming, Placed
from .settings import Settings

LOG = "_initfast_log"  # the storage's attribute

_lock = threading.RLock()  # threads may write different parts of one storage


class Build:
    """One call of `defer` or `initialize`. Its hooks stay while any of its storages lives."""

    def __init__(self, hooks: contextlib.ExitStack, naming: Naming | None) -> None:
        self.naming = naming  # if keys go by name
        self.is_running = True
        self.was_materialized = False  # wholly or in part
        self.storages: weakref.WeakSet[UntypedStorage] = weakref.WeakSet()  # real ones too
        weakref.finalize(self, hooks.close)

    def abandon(self) -> None:
        """Let the tensors of a failed build turn ordinary as they are used."""
        self.was_materialized = True
        for storage in self.storages:
            if log := storage.__dict__.get(LOG):
                log.is_waiting = False


class _Thread(threading.local):
    build: Build | None = None
    is_moving = False  # inside `become`


thread = _Thread()


class Log:
    """Stands in for a storage's memory. It holds a history, or real memory once that is needed."""

    __slots__ = (
        "build",
        "contents",
        "draws",
        "dtype",
        "is_poisoned",
        "is_waiting",
        "is_weight",
        "memory",
    )

    def __init__(
        self, build: Build, contents: Contents, dtype: torch.dtype, is_weight: bool
    ) -> None:
        self.build, self.contents, self.dtype = build, contents, dtype
        self.is_weight = is_weight  # a parameter's, or made from one
        self.draws: Placed = {}  # if keys go by name
        self.is_waiting = True  # for `materialize`
        self.memory: UntypedStorage | None = None
        self.is_poisoned = False  # whether the memory was given NaN for what nothing had written

    def write(self, geometry: Geometry, source: View | Elementwise) -> None:
        if 0 in geometry.shape:
            return
        with _lock:
            if self.memory is None:
                self.contents = _after_writing(self.contents, geometry, source)
            else:
                _write_for_real(geometry.over(self.memory), source)

    def use_memory(self, memory: UntypedStorage) -> None:
        self.memory, self.contents = memory, Blank(self.contents.nbytes)

    def give_up_memory(self) -> None:
        """Go back to keeping a history, for a write whose values are not yet known."""
        if self.memory is not None and not self.is_poisoned:
            if not self.memory.resizable():  # then a later write through the array would be lost
                raise RuntimeError(
                    "with keys by name, random values cannot go into memory that a NumPy array "
                    "shares; use a clone() of the tensor"
                )
            self.contents = view_of(Geometry.flat(self.memory.nbytes()).over(self.memory)).contents
            self.memory = None

    def real_memory(self, device: torch.device) -> UntypedStorage:
        """Return memory that holds the contents, and takes every later read and write."""
        with _lock:
            if self.memory is None:
                blank = blank_for(self.dtype)
                self.is_poisoned = self.contents.has_holes and blank == replay.POISON
                self.use_memory(replay.whole_storage(self.contents, self.dtype, device, blank))
            return self.memory  # type: ignore[return-value]


def _after_writing(before: Contents, geometry: Geometry, source: View | Elementwise) -> Contents:
    """Return the contents after a write, with no new node where an existing one says the same."""
    if isinstance(source, Elementwise):
        # A norm is filled by its factory, by its constructor and again by its model.
        repeats = type(before) is Written and before.source is source and not source.reads
        if repeats and before.geometry == geometry:  # type: ignore[attr-defined]
            return before
    elif geometry.covers(before.nbytes):
        if source.geometry == geometry and source.contents.nbytes == before.nbytes:
            return source.contents
        if isinstance(source.contents, Blank):
            return Blank(before.nbytes)
    return Written(before, geometry, source)


def blank_for(dtype: torch.dtype) -> int:
    """A read of unwritten memory is a fault in the program, and NaN makes that plain."""
    return replay.POISON if dtype.is_floating_point or dtype.is_complex else replay.ZEROS


def _write_for_real(out: Tensor, source: View | Elementwise) -> None:
    if isinstance(source, View):
        replay.write(source, out, blank_for(source.geometry.dtype))
    else:
        source.op(out, *source.scalars)


def log_of(tensor: Tensor) -> Log | None:
    try:
        return tensor.untyped_storage().__dict__.get(LOG)
    except NotImplementedError:  # as a sparse tensor has none
        return None


def among(tensors: Iterable[Tensor]) -> list[Log]:
    return [log for log in map(log_of, tensors) if log]


def logs_of(tensor: Tensor) -> list[Log]:
    """Return a tensor's log, or those of the tensors that it wraps."""
    return among(_compat.inner_tensors(tensor))


def has_history(tensor: Tensor) -> bool:
    """Return whether a tensor is deferred, and has not had to take memory."""
    return (log := log_of(tensor)) is not None and log.memory is None


def is_waiting(tensor: Tensor) -> bool:
    if nn.parameter.is_lazy(tensor):
        return False
    with _compat.no_torch_function():
        return any(log.is_waiting for log in logs_of(tensor))


def new_tensor(
    geometry: Geometry,
    device: torch.device,
    build: Build,
    is_weight: bool = False,
    contents: Contents | None = None,
) -> tuple[Tensor, Log]:
    """Return a deferred tensor, over a new storage that is blank unless it is given `contents`."""
    dtype, shape, strides, offset = geometry
    if contents is None or (not offset and geometry.reach == contents.nbytes):
        tensor = _compat.hollow_tensor(shape, strides, dtype, device)
        storage = tensor.untyped_storage()
    else:
        whole = _compat.hollow_tensor((contents.nbytes,), (1,), torch.uint8, device)
        storage = whole.untyped_storage()
        tensor = alias(storage, geometry)
    log = storage.__dict__[LOG] = Log(build, contents or Blank(storage.nbytes()), dtype, is_weight)
    if build.is_running:
        build.storages.add(storage)
    return tensor, log


def alias(storage: UntypedStorage, geometry: Geometry) -> Tensor:
    """Return a tensor over a deferred storage."""
    tensor = _compat.hollow_tensor((0,), (1,), geometry.dtype, storage.device)
    return tensor.set_(storage, geometry.offset, geometry.shape, geometry.strides)


def over_real_memory(tensor: Tensor, build: Build) -> Tensor:
    """Return a deferred tensor whose reads and writes go to a real one's memory."""
    memory = tensor.untyped_storage()
    deferred, log = new_tensor(
        Geometry.of(tensor), tensor.device, build, contents=Blank(memory.nbytes())
    )
    log.use_memory(memory)
    return deferred


def note_made(tensor: Tensor) -> None:
    """Remember that the running build allocated a real tensor, which `materialize` may move."""
    if thread.build and tensor.layout is torch.strided and _compat.has_storage(tensor):
        thread.build.storages.add(tensor.untyped_storage())


def _with_lazy_signs(values: Tensor, like: Tensor) -> Tensor:
    if any(signs := _compat.lazy_signs(like)):
        _compat.set_lazy_signs(values, *signs)
    return values


def real_view(tensor: Tensor) -> Tensor:
    """Return a view of real memory that is this tensor's from now on."""
    if (log := log_of(tensor)) is None:
        return tensor
    return _with_lazy_signs(Geometry.of(tensor).over(log.real_memory(tensor.device)), tensor)


def values_of(tensor: Tensor) -> Tensor:
    """Return a real tensor with these values, for reading only. The tensor stays deferred."""
    if (log := log_of(tensor)) is None or log.memory is not None:
        return real_view(tensor)
    view = View(log.contents, Geometry.of(tensor))
    return _with_lazy_signs(replay.read(view, tensor.device, blank_for(tensor.dtype)), tensor)


def view_of(tensor: Tensor, dtype: torch.dtype | None = None) -> View:
    """Return any tensor's present values. Real ones are copied, and cast to `dtype` if given."""
    log = log_of(tensor)
    if log is not None and log.memory is None and not (tensor.is_conj() or tensor.is_neg()):
        return View(log.contents, Geometry.of(tensor))
    values = values_of(tensor)
    once = values[tuple(slice(None if stride else 1) for stride in values.stride())]
    copy = torch.empty_like(once, dtype=dtype).copy_(once)
    contents: Contents = Stored(copy.untyped_storage())
    if log is not None and log.is_poisoned and (holes := is_poison(once)).any():
        geometry = Geometry.of(copy)
        operands = tuple(map(Operand, range(3)))
        call = Call(torch.ops.aten.where.self, operands, {}, (), Settings.current())
        blank, written = (View(each, geometry) for each in (Blank(contents.nbytes), contents))
        contents = Computed(call, [view_of(holes), blank, written], [geometry])
    return View(contents, Geometry.of(copy.expand(values.shape)))


def is_poison(values: Tensor) -> Tensor:
    """Return where a real tensor has the NaN that stands for unwritten memory, and no other."""
    raw = values.resolve_conj().resolve_neg().contiguous().view(-1).view(torch.uint8)
    return (raw.view(*values.shape, values.itemsize) == replay.POISON).all(-1)


def write_recipe(tensor: Tensor, recipe: Recipe, box: Box, dtype: torch.dtype) -> None:
    """Record that a deferred tensor, or a wrapper of some, takes a box of a recipe."""
    drawn = Drawn(recipe, dtype)
    source = View(drawn, drawn.geometry if box.shape == recipe.shape else drawn.geometry.box(box))
    _compat.increment_versions((tensor,))
    with _compat.plainly():
        if (log := log_of(tensor)) and not tensor.is_neg():
            log.write(Geometry.of(tensor), source)
            return
        build = logs_of(tensor)[0].build
        values, _ = new_tensor(source.geometry, tensor.device, build, True, drawn)
    tensor.detach().copy_(values)


def become(tensor: Any, data: Tensor) -> None:
    """Give a tensor other memory. It stays the same object, so that ties and hooks hold."""
    if data.is_inference() != tensor.is_inference():
        with torch.inference_mode(tensor.is_inference()), _compat.plainly():
            data = _same_again(data)
    signs = _compat.lazy_signs(tensor)
    if any(signs):  # torch would resolve them, by reading the tensor
        _compat.set_lazy_signs(tensor, False, False)
        _compat.set_lazy_signs(data, False, False)
    if tensor.is_cpu and data.is_cpu:
        _compat.set_data(tensor, data)
    else:
        thread.is_moving = True  # which the recorder's kernel takes as leave to change device
        try:
            with _compat.with_building():
                _compat.set_data(tensor, data)
        finally:
            thread.is_moving = False
    if any(signs):
        _compat.set_lazy_signs(tensor, *signs)


def _same_again(data: Tensor) -> Tensor:
    make = alias if log_of(data) else lambda storage, geometry: geometry.over(storage)
    return make(data.untyped_storage(), Geometry.of(data))
