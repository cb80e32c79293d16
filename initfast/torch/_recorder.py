"""Watches model code run. Large tensors are real, but untouched, so that they take no memory:
their writes wait in a list, which any read carries out."""

import contextlib
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from .._core import Plan
from .._keys import Words
from ._fast_init import Op, QuietMode, aten
from ._records import Action, Copy, Elementwise, Fill, Geometry, Record, Write
from ._tensors import TensorDestination, is_plain, is_traced

LARGE_BYTES = 1 << 16

_EMPTY = {aten.empty, aten.empty_strided, aten.empty_like, aten.new_empty, aten.new_empty_strided}
_FULL = {  # the matching empty, and the value unless it is the last argument
    getattr(aten, form.format(name)): (getattr(aten, form.format("empty")), value)
    for form in ("{}", "{}_like", "new_{}")
    for name, value in [("zeros", 0), ("ones", 1), ("full", None)]
}
# Only operations that round alike wherever in a tensor an element lies.
_IN_PLACE_FORM = {
    getattr(aten, n): getattr(aten, f"{n}_") for n in ("mul", "div", "add", "sub", "neg", "clamp")
}
_CONSTANT = {aten.fill_, aten.zero_}
_METADATA = {
    aten._has_compatible_shallow_copy_type,
    aten.is_pinned,
    aten.t_,
    aten.squeeze_,
    aten.unsqueeze_,
    aten.detach_,
}
# These reach memory without passing the dispatcher.
_RAW_ACCESS = {
    *("numpy", "__array__", "tolist", "data_ptr", "const_data_ptr", "untyped_storage", "storage"),
    *("__dlpack__", "__deepcopy__", "__reduce_ex__", "__repr__", "__format__", "share_memory_"),
    *("apply_", "map_", "map2_"),
}


def storage_of(value: Any) -> Any:
    if isinstance(value, Tensor) and is_plain(type(value)) and torch._C._has_storage(value):
        return value.untyped_storage()
    return value if isinstance(value, torch.UntypedStorage) else None


def pending_of(value: Any) -> "Pending | None":
    return getattr(storage_of(value), "_initfast_pending", None)


def flush(*values: Any) -> None:
    for leaf in tree_leaves(values):
        if pending := pending_of(leaf):
            pending.flush(storage_of(leaf))


class Pending:
    """The writes that a storage waits for. It is an attribute of that storage."""

    def __init__(self) -> None:
        self.writes: list[Write] = []

    def add(self, tensor: Tensor, action: Action) -> None:
        write = Write(Geometry.of(tensor), action)
        if write.overwrites and write.view.is_all_of(storage_of(tensor)):
            self.writes.clear()
        if tensor.numel():
            self.writes.append(write)

    def defer_fill(self, target: TensorDestination, plan: Plan, key: Words) -> bool:
        with torch._C.DisableTorchFunction():
            if target.direct and target.shape == target.whole:
                self.add(target.array, Fill(plan, key))
                return True
            flush(target.array)
            return False

    def record(self, tensor: Tensor) -> Record | None:
        frame = Geometry.of(tensor)
        plain = frame.is_all_of(storage_of(tensor)) and not tensor.is_neg()
        return Record.of_writes(self.writes, frame) if plain else None

    def flush(self, storage: Any) -> None:
        del storage._initfast_pending
        with torch.utils._python_dispatch._disable_current_modes():
            for (dtype, shape, strides, offset), action in self.writes:
                view = torch.empty(0, dtype=dtype, device="cpu").set_(
                    storage, offset, shape, strides
                )
                action(view, shape, (0,) * len(shape))


def _scalars(values: Any) -> tuple[Any, ...] | None:
    """Return a snapshot of operands that are all real scalars."""
    for value in values:
        if isinstance(value, Tensor):
            if value.ndim or not value.is_cpu or value.is_complex():
                return None
        elif isinstance(value, complex):
            return None
    flush(values)
    return tuple(value.detach().clone() if isinstance(value, Tensor) else value for value in values)


def _writable(tensor: Any) -> Pending | None:
    pending = pending_of(tensor)
    with contextlib.suppress(TypeError, ValueError):  # an integer or overlapping view
        return pending if pending and TensorDestination(tensor).direct else None
    return None


class Recorder(QuietMode):
    def __init__(self) -> None:
        super().__init__()
        self.created: weakref.WeakSet[Any] = weakref.WeakSet()
        self.workers: list[threading.Thread] = []  # which the model code has started

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if is_traced():
            flush(args, kwargs)
            return func(*args, **kwargs)
        if not all(map(is_plain, types)):
            return NotImplemented  # the subclass goes first, and its own operations come here
        with torch._C.DisableTorchFunction():
            result = self._lazily(func, args, kwargs) if hasattr(func, "overloadpacket") else None
            if result is None:
                flush(args, kwargs)
                result = func(*args, **kwargs)
                # These two introduce memory that came from Python, NumPy or a copied storage.
                adopts = func in (aten.lift_fresh.default, aten.set_.source_Storage_storage_offset)
                inputs = (
                    [] if adopts else [storage_of(leaf) for leaf in tree_leaves((args, kwargs))]
                )
                outputs = map(storage_of, tree_leaves(result))
                self.created.update({s for s in outputs if s is not None} - set(inputs))
            return result

    def _lazily(self, func: Any, args: Any, kwargs: Any) -> Any:
        """Return the operation's result without touching a waiting tensor, or None."""
        op = func.overloadpacket
        if "out" in kwargs:
            return None
        if op in _EMPTY:
            return self._allocated(func(*args, **kwargs))
        if op in _FULL:
            empty, value = _FULL[op]
            *args, value = args if value is None else (*args, value)
            if isinstance(value, float) or op is not aten.full or kwargs.get("dtype"):
                tensor = self._allocated(empty(*args, **kwargs))
                return self._elementwise(aten.fill_.Scalar, tensor, [value])
        if not args or not (source := pending_of(args[0])):
            return None
        if op in _METADATA:
            return func(*args, **kwargs)
        if func.is_view or op is aten._unsafe_view:
            # In inference mode `reshape` and `to` may yet copy. A single element may be read
            # unseen, as by torch.tensor([element]).
            views = func(*args, **kwargs)
            lazy = all(
                pending_of(view) is source and view.numel() != 1 for view in tree_leaves(views)
            )
            return views if lazy else None
        if op in (aten.clone, aten._to_copy):
            options = {name: value for name, value in kwargs.items() if name != "non_blocking"}
            return self._copied(self._allocated(aten.empty_like(args[0], **options)), args[0])
        if kwargs:
            return None
        if op is aten.copy_:
            return self._copied(*args[:2])
        if op in _CONSTANT or op in _IN_PLACE_FORM.values():
            return self._elementwise(func, args[0], args[1:])
        if op in _IN_PLACE_FORM and source.record(args[0]):
            in_place = getattr(_IN_PLACE_FORM[op], func._overloadname)
            copy = self._copied(self._allocated(aten.empty_like(args[0])), args[0])
            return self._elementwise(in_place, copy, args[1:])
        return None

    def _allocated(self, tensor: Tensor) -> Tensor:
        if (storage := storage_of(tensor)) is not None:
            self.created.add(storage)
            large = tensor.is_cpu and tensor.is_floating_point() and storage.nbytes() >= LARGE_BYTES
            if large and not any(worker.is_alive() for worker in self.workers):
                storage._initfast_pending = Pending()
        return tensor

    def _elementwise(self, func: Any, tensor: Any, operands: Any) -> Tensor | None:
        if (scalars := _scalars(operands)) is None or not (pending := _writable(tensor)):
            return None
        func(tensor.new_zeros(2), *scalars)  # an error belongs here, and not at the replay
        pending.add(tensor, Elementwise(func, scalars, func.overloadpacket not in _CONSTANT))
        return tensor  # type: ignore[no-any-return]

    def _copied(self, tensor: Tensor, source: Any) -> Tensor | None:
        if not _writable(tensor) or storage_of(source) is None or not source.is_cpu:
            return None
        waiting = pending_of(source)
        values: Any = waiting.record(source) if waiting and source.shape == tensor.shape else None
        if values is None:
            if source.ndim > tensor.ndim:
                return None
            flush(source)
            values = source.detach().to(tensor.dtype, copy=True).expand(tensor.shape).squeeze()
        if not (pending := pending_of(tensor)):  # the source was a view of it
            return None
        pending.add(tensor, Copy(values))
        return tensor


class _RawAccess(TorchFunctionMode):
    def __torch_function__(self, func: Op, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", None) in _RAW_ACCESS:
            flush(args)
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def recording() -> Iterator[Recorder]:
    recorder, builder, start = Recorder(), threading.get_ident(), threading.Thread.start

    # Modes do not follow a tensor to another thread, so nothing may wait while a worker runs.
    # Daemons, such as a progress bar's, would keep it so for good.
    def start_after_flushing(thread: threading.Thread) -> None:
        if threading.get_ident() == builder and not thread.daemon:
            recorder.workers.append(thread)
            with torch._C.DisableTorchFunction():
                flush(list(recorder.created))
        start(thread)

    threading.Thread.start = start_after_flushing  # type: ignore[method-assign, assignment]
    try:
        with _RawAccess(), recorder:
            yield recorder
    except BaseException:
        for storage in recorder.created:  # any that survives must take its next writes for real
            vars(storage).pop("_initfast_pending", None)
        raise
    finally:
        threading.Thread.start, builder = start, 0  # type: ignore[method-assign]
