"""The operations that are recorded as boxes, so that a shard costs only its own values.

A rule returns NotImplemented for a call that it leaves to `operations.run`. Rules run `plainly`.
A box keeps no settings, so none that rounds is recorded while denormals are flushed.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from .._compat import CAST, Op
from .._memory import CPU, with_index
from . import logs
from .geometry import Geometry
from .history import Elementwise, View
from .logs import Log, log_of
from .operations import SMALL_VALUES, asks_for_plain_memory, is_dense, running_build
from .settings import flushes_denormals

aten = torch.ops.aten
Rule = Callable[..., Any]
RULES: dict[Op, Rule] = {}

_ZERO = Elementwise(Tensor.zero_, (), reads=False)
_ONE = Elementwise(Tensor.fill_, (1,), reads=False)


def _rule(*ops: Op) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def _writable_log(tensor: Tensor) -> Log | None:
    log = log_of(tensor)
    if log is None or log.memory is not None or tensor.is_conj() or tensor.is_neg():
        return None
    return log if tensor.is_contiguous() or not Geometry.of(tensor).may_overlap else None


# Allocation

_LAST_ARGUMENT = object()
_FILLED = {"empty": None, "zeros": 0, "ones": 1, "full": _LAST_ARGUMENT}


def _fill_change(dtype: torch.dtype, value: Any) -> Elementwise:
    if type(value) in (int, float) and value in (0, 1) and math.copysign(1, value) > 0:
        return _ONE if value else _ZERO
    # The rounding, and any error, belong here and not at the replay.
    rounded, _ = torch.empty(2, dtype=dtype).fill_(value).tolist()
    return Elementwise(Tensor.fill_, (rounded,), reads=False)


def _geometry_like(tensor: Tensor, options: dict[str, Any]) -> Geometry:
    dtype, order = options.get("dtype") or tensor.dtype, options.get("memory_format")
    if order in (None, torch.preserve_format) and tensor.is_contiguous() and tensor.numel():
        return Geometry(dtype, tuple(tensor.shape), tensor.stride())
    twin = torch.empty_like(
        Geometry.of(tensor).on_meta(), memory_format=order or torch.preserve_format
    )
    return Geometry.of(twin)._replace(dtype=dtype)


def _new_geometry(dtype: torch.dtype, size: Any, strides: Any, order: Any) -> Geometry:
    if strides is None and order in (None, torch.contiguous_format) and min(size, default=0) >= 0:
        return Geometry.contiguous(dtype, tuple(size))
    if strides is None:
        return Geometry.of(torch.empty(size, dtype=dtype, device="meta", memory_format=order))
    return Geometry.of(torch.empty_strided(size, strides, dtype=dtype, device="meta"))


def _is_index(geometry: Geometry) -> bool:
    """torch's own C++ reads and writes small integer tensors by pointer, so they stay real."""
    is_integer = not (geometry.dtype.is_floating_point or geometry.dtype.is_complex)
    return is_integer and math.prod(geometry.shape) <= SMALL_VALUES


def _allocate(form: str, value: Any, op: Op, *args: Any, **options: Any) -> Any:
    """The factories, in their forms ``zeros``, ``zeros_like`` and ``new_zeros``."""
    model, sizes = (None, args) if form == "{}" else (args[0], args[1:])
    if value is _LAST_ARGUMENT:
        value, sizes = sizes[-1], sizes[:-1]
    involved = [log] if model is not None and (log := log_of(model)) else []
    build, is_weight = running_build(involved), any(log.is_weight for log in involved)
    if not asks_for_plain_memory(options) or (model is not None and not is_dense(model)):
        return _real(op, args, options)
    if not (build or (is_weight and involved[0].is_waiting)):
        return _real(op, args, options)

    if form == "{}_like":
        geometry, overlaps = _geometry_like(args[0], options), False
    else:
        if not (dtype := options.get("dtype")):
            dtype = torch.get_default_dtype() if model is None else model.dtype
            if op is aten.full.default:
                dtype = torch.full((), value).dtype
        strides = sizes[1] if len(sizes) > 1 else None
        geometry = _new_geometry(dtype, sizes[0], strides, options.get("memory_format"))
        overlaps = strides is not None and geometry.may_overlap
    if overlaps or (not is_weight and (_is_index(geometry) or 0 in geometry.shape)):
        tensor = _real(op, args, options)
        return tensor.zero_() if value is None and not overlaps else tensor
    device = with_index(options.get("device") or (CPU if model is None else model.device))
    tensor, log = logs.new_tensor(geometry, device, build or involved[0].build, is_weight)
    if value is not None:
        log.write(geometry, _fill_change(geometry.dtype, value))
    return tensor


def _real(op: Op, args: Any, options: dict[str, Any]) -> Tensor:
    if isinstance(args[0], Tensor) and log_of(args[0]):  # only its shape and type are read
        options = options | {"device": options.get("device") or args[0].device}
        args = Geometry.of(args[0]).on_meta(), *args[1:]
    tensor: Tensor = op(*args, **options)
    logs.note_made(tensor)
    return tensor


for _form in "{}", "{}_like", "new_{}":
    for _name, _value in _FILLED.items():
        _packet = getattr(aten, _form.format(_name))
        _op = _packet.memory_format if _packet is aten.empty else _packet.default
        RULES[_op] = functools.partial(_allocate, _form, _value)
RULES[aten.empty_strided.default] = functools.partial(_allocate, "{}", None)
RULES[aten.new_empty_strided.default] = functools.partial(_allocate, "new_{}", None)


@_rule(aten.lift_fresh.default)
def _adopt(op: Op, tensor: Tensor) -> Tensor:
    """This is how memory from Python or NumPy enters a program."""
    logs.note_made(tensor)
    return tensor


# Copies


def _is_flushing_cast(source: Tensor, dtype: torch.dtype) -> bool:
    return source.dtype != dtype and flushes_denormals()


@_rule(aten.clone.default, CAST)
def _copy_anew(op: Op, source: Tensor, **options: Any) -> Any:
    log = log_of(source)
    if log is not None and (device := options.get("device")) and device.type == "meta":
        return op(Geometry.of(source).on_meta(), **options)
    if log is None or not asks_for_plain_memory(options):
        return NotImplemented
    if not (log.is_waiting or running_build([log])):
        return NotImplemented
    geometry, build = _geometry_like(source, options), running_build([log]) or log.build
    is_table = source.is_floating_point() and not (log.is_weight or log.contents.is_random)
    if (is_table and _is_index(geometry)) or _is_flushing_cast(source, geometry.dtype):
        return NotImplemented
    tensor, new = logs.new_tensor(
        geometry, with_index(options.get("device") or source.device), build, log.is_weight
    )
    new.write(geometry, logs.view_of(source))
    return tensor


@_rule(aten.copy_.default)
def _copy(op: Op, tensor: Tensor, source: Tensor, non_blocking: bool = False) -> Any:
    if tensor.is_meta:
        return tensor
    if (log := _writable_log(tensor)) is None or not is_dense(source):
        return NotImplemented
    if _is_flushing_cast(source, tensor.dtype):
        return NotImplemented
    geometry = Geometry.of(tensor)
    contents, found = logs.view_of(source, tensor.dtype)
    if found.shape != geometry.shape:
        twin = found.on_meta().expand(geometry.shape)
        found = found._replace(shape=geometry.shape, strides=twin.stride())
    if contents is not log.contents or found != geometry:
        log.write(geometry, View(contents, found))
    return tensor


@_rule(
    aten.set_.source_Storage_storage_offset,
    aten.set_.source_Storage,
    aten.set_.source_Tensor,
    aten.set_.default,
)
def _set(op: Op, tensor: Tensor, *args: Any) -> Tensor:
    """A tensor carries our keys exactly when its storage is deferred."""
    source = args[0] if args else None
    storage: Any = source.untyped_storage() if isinstance(source, Tensor) else source
    is_deferred = isinstance(storage, UntypedStorage) and logs.LOG in storage.__dict__
    if is_deferred and len(args) > 1:
        _, offset, size, *strides = args
        geometry = _new_geometry(tensor.dtype, size, strides[0] if any(strides) else None, None)
        if geometry._replace(offset=offset).reach > storage.nbytes():
            raise RuntimeError("set_ cannot enlarge a deferred tensor's storage")
    if storage is tensor.untyped_storage():
        pass
    elif is_deferred:
        logs.become(tensor, logs.alias(storage, Geometry(tensor.dtype, (0,), (1,))))
    elif log_of(tensor):
        logs.become(tensor, torch.empty(0, dtype=tensor.dtype, device=tensor.device))
    op(tensor, *args)
    if op is not aten.set_.source_Tensor:  # as when a tensor is unpickled or deep-copied
        logs.note_made(tensor)
    return tensor


# Arithmetic with scalars


def _scalars(values: Any) -> tuple[Any, ...] | None:
    """Return a copy of operands that are all real numbers, known now."""
    for value in values:
        if isinstance(value, Tensor):
            if value.ndim or not value.is_cpu or value.is_complex() or log_of(value):
                return None
        elif isinstance(value, complex):
            return None
    return tuple(value.clone() if isinstance(value, Tensor) else value for value in values)


@_rule(aten.fill_.Scalar, aten.fill_.Tensor, aten.zero_.default)
def _fill(op: Op, tensor: Tensor, *value: Any) -> Any:
    if (log := _writable_log(tensor)) is None:
        is_all_real = op is not aten.fill_.Tensor and log_of(tensor) is None
        return op(tensor, *value) if is_all_real else NotImplemented
    geometry = Geometry.of(tensor)
    if not value:
        log.write(geometry, _ZERO)
    elif isinstance(value[0], Tensor):
        return NotImplemented if value[0].ndim else _copy(op, tensor, value[0])
    else:
        log.write(geometry, _fill_change(tensor.dtype, value[0]))
    return tensor


def _change(op: Op, tensor: Tensor, operands: Any, options: dict[str, Any]) -> Elementwise | None:
    """Return an operation if it rounds alike in vector loops and their scalar tails."""
    if options or not tensor.ndim or not tensor.is_floating_point() or flushes_denormals():
        return None
    if (scalars := _scalars(operands)) is None:
        return None
    if op.overloadpacket is aten.clamp_:  # they disagree on the sign of a zero
        tiny = torch.finfo(tensor.dtype).tiny
        if any(bound is not None and not abs(bound) >= tiny for bound in scalars):
            return None
    elif len(scalars) > 1:  # and on whether a multiplication by alpha is fused
        return None
    op(torch.zeros(2, dtype=tensor.dtype), *scalars)  # an error belongs here, and not at the replay
    return Elementwise(op, scalars, reads=True)


def _in_place(op: Op, tensor: Tensor, *operands: Any, **options: Any) -> Any:
    log = _writable_log(tensor)
    if log is None or (change := _change(op, tensor, operands, options)) is None:
        return NotImplemented
    log.write(Geometry.of(tensor), change)
    return tensor


def _out_of_place(in_place: Op, op: Op, source: Any, *operands: Any, **options: Any) -> Any:
    log = log_of(source) if isinstance(source, Tensor) else None
    if log is None or not ((log.is_weight and log.is_waiting) or running_build([log])):
        return NotImplemented
    if (change := _change(in_place, source, operands, options)) is None:
        return NotImplemented
    tensor = _copy_anew(op, source)
    log_of(tensor).write(Geometry.of(tensor), change)  # type: ignore[union-attr]
    return tensor


for _name in "mul", "div", "add", "sub", "neg", "clamp":
    for _overload in ["default"] if _name in ("neg", "clamp") else ["Tensor", "Scalar"]:
        _op = getattr(getattr(aten, f"{_name}_"), _overload)
        RULES[_op] = _in_place
        RULES[getattr(getattr(aten, _name), _overload)] = functools.partial(_out_of_place, _op)


# Questions that the values do not enter


@_rule(aten.is_set_to.default, aten.is_same_size.default)
def _ask(op: Op, *args: Any) -> Any:
    return op(*args)


@_rule(aten.is_pinned.default)
def _is_pinned(op: Op, tensor: Tensor, *args: Any) -> Any:
    return False if logs.has_history(tensor) else NotImplemented
