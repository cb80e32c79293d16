"""Any operation that has no rule of its own: recorded whole if it can be, or else run at once."""

import functools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._weights.keys import Key
from .. import _compat
from .._compat import Op
from .._memory import aligned, with_index
from .._nested import is_among, mapped, tensors_in
from . import logs
from .geometry import Geometry
from .history import Blank, Call, Computed, Operand, View
from .logs import Build, Log, log_of
from .replay import products
from .settings import Settings

aten = torch.ops.aten

SMALL_VALUES = 1 << 14  # a table of no more than this is quicker to compute than to record
_QUANTIZED = {torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4}
_NEEDS_VALUES = {
    torch.Tag.nondeterministic_seeded,
    torch.Tag.data_dependent_output,
    torch.Tag.dynamic_output_shape,
    torch.Tag.inplace_view,
}
# Their results differ in type or strides from what the meta kernels declare.
_UNLIKE_THEIR_META_KERNELS = "quantize", "convolution", "batch_norm", "layer_norm", "rnn"
# These write their running statistics without declaring it.
_UNDECLARED = {"running_mean", "running_var"}


class _Signature(NamedTuple):
    names: list[str]
    changed: set[str]
    outs: set[str]  # changed without being read
    can_wait: bool


@functools.cache
def _signature(op: Op) -> _Signature:
    schema = _compat.schema_of(op)
    names = [argument.name for argument in schema.arguments]
    changed = {
        each.name for each in schema.arguments if each.alias_info and each.alias_info.is_write
    }
    if "backward" not in schema.name and "no_training" not in schema.name:
        changed |= _UNDECLARED & set(names)
    is_ours = op.namespace in ("aten", "prims")
    if not is_ours:  # collectives, for one, do not declare what they write
        changed = set(names)
    returns_tensors = all("Tensor" in str(each.type) for each in schema.returns)
    # Indexing is tagged for the sake of masks, with which the meta kernel refuses.
    needs_values = _NEEDS_VALUES & set(op.tags) and op is not aten.index.Tensor
    needs_values = needs_values or any(part in schema.name for part in _UNLIKE_THEIR_META_KERNELS)
    can_wait = is_ours and returns_tensors and bool(schema.returns or changed) and not needs_values
    return _Signature(
        names, changed, {each.name for each in schema.arguments if each.is_out}, can_wait
    )


def _named(names: set[str], op: Op, args: Any, kwargs: Any) -> list[Tensor]:
    given = dict(zip(_signature(op).names, args, strict=False)) | kwargs
    return tensors_in([value for name, value in given.items() if name in names])


def changed_tensors(op: Op, args: Any, kwargs: Any) -> list[Tensor]:
    return _named(_signature(op).changed, op, args, kwargs)


@functools.cache
def takes_a_generator(op: Op) -> bool:
    """Return whether this is one of torch's samplers, of which some overload takes a generator."""
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return False
    overloads = (getattr(op.overloadpacket, name) for name in op.overloadpacket.overloads())
    return any("generator" in _signature(each).names for each in overloads)


def running_build(involved: list[Log]) -> Build | None:
    """Return the build that an operation is part of: this thread's, or its tensors' own."""
    return logs.thread.build or next((log.build for log in involved if log.build.is_running), None)


def run_now(op: Op, args: Any, kwargs: Any) -> Any:
    """Run an operation on real values. A deferred tensor that it writes gets memory."""
    changed, pairs = changed_tensors(op, args, kwargs), []
    for tensor in changed:  # first, so that any other view of their memory sees the writes
        logs.real_view(tensor)

    def real(tensor: Tensor) -> Tensor:
        values = logs.real_view(tensor) if is_among(tensor, changed) else logs.values_of(tensor)
        pairs.append((tensor, values))
        return values

    real_args, real_kwargs = mapped(real, Tensor, (args, kwargs))
    result = op(*real_args, **real_kwargs)
    for tensor, values in pairs:
        if tensor is not values and is_among(tensor, changed):
            was_resized = Geometry.of(tensor) != Geometry.of(values)
            log: Any = log_of(tensor)
            # What outlasts `materialize`, such as an optimizer's state, turns ordinary when used.
            if was_resized or log.build.was_materialized:
                logs.become(tensor, values)
                logs.note_made(tensor)

    def returned(new: Tensor) -> Tensor:
        if (given := next((tensor for tensor, values in pairs if values is new), None)) is not None:
            return given if is_among(given, changed) or not log_of(given) else new
        logs.note_made(new)
        return new

    return mapped(returned, Tensor, result)


def _is_small_table(tensors: list[Tensor]) -> bool:
    """Return whether the inputs are plain numbers, too few to broadcast to anything large."""
    contents = (log.contents for log in logs.among(tensors) if log.memory is None)
    are_known = not any(each.is_random or each.has_holes for each in contents)
    shapes = {tensor.shape for tensor in tensors}
    return are_known and math.prod(map(math.prod, shapes)) <= SMALL_VALUES


def _should_wait(op: Op, tensors: list[Tensor], changed: list[Tensor], involved: list[Log]) -> bool:
    real_bytes = sum(each.nbytes for each in tensors if each.ndim and not log_of(each))
    is_building = running_build(involved) is not None
    if changed:
        if not all(map(logs.has_history, changed)):
            return False
        if len(changed) > 1 and len(set(involved)) < len(involved):
            return False  # a foreach operation, whose writes may feed one another
        # To record an optimizer's step would take more memory than to make it.
        is_cheap = is_building or 2 * real_bytes < sum(each.nbytes for each in changed)
        return is_cheap and not any(Geometry.of(each).may_overlap for each in changed)
    if is_building:
        is_lazy = any(log.memory is None for log in involved) or real_bytes <= 64 * SMALL_VALUES
        return is_lazy and not (tensors and _is_small_table(tensors))
    # Afterwards, only what is made from weights waits with them. A table that a cache kept
    # must not make an ordinary model's tensors deferred.
    weights = sum(
        t.nbytes for t in tensors if (log := log_of(t)) and log.is_weight and log.is_waiting
    )
    is_scaling = torch.Tag.pointwise in op.tags and 16 * real_bytes <= weights
    return (is_scaling or not real_bytes) and any(
        log.is_weight and log.is_waiting for log in involved
    )


def _numbered(
    op: Op, args: Any, kwargs: Any, tensors: list[Tensor]
) -> tuple[Any, Any, tuple[int, ...], list[Tensor]]:
    """Put an `Operand` for each tensor. Also return those that change, and the tensors not read."""
    signature = _signature(op)
    written = _named(signature.changed, op, args, kwargs)
    outs = _named(signature.outs, op, args, kwargs)
    numbers = list(range(len(tensors)))
    changed = [number for number in numbers if is_among(tensors[number], written)]
    if len({id(tensors[number]) for number in changed}) < len(changed):  # as in w.mul_(w)
        first: dict[int, int] = {}
        numbers = [first.setdefault(id(tensor), number) for number, tensor in enumerate(tensors)]
        changed, outs = sorted({numbers[number] for number in changed}), []
    operands = map(Operand, numbers)
    args, kwargs = mapped(lambda _: next(operands), Tensor, (args, kwargs))
    return args, kwargs, tuple(changed), outs


def _on_meta(op: Op, args: Any, kwargs: Any, stand_ins: list[Tensor]) -> Any:
    """Return what an operation makes of meta tensors, or NotImplemented."""
    args, kwargs = mapped(lambda each: stand_ins[each.number], Operand, (args, kwargs))
    if "device" in _signature(op).names:
        kwargs["device"] = "meta"
    try:
        result = op(*args, **kwargs)
    except Exception:  # there is no meta kernel, or the real one will give the true error
        return NotImplemented
    if op is _compat.SVD and result[2].ndim > 1:  # the meta kernel lays Vh out as a GPU does
        return *result[:2], result[2].mT.contiguous().mT
    return result


def _packed(tensors: list[Tensor]) -> list[Geometry]:
    """Lay tensors out one after another, in one storage."""
    geometries, end = [], 0
    for tensor in tensors:
        geometries.append(Geometry.of(tensor)._replace(offset=end // tensor.itemsize))
        end = aligned(max(end, geometries[-1].reach))
    return geometries


def _is_plain_result(tensor: Tensor) -> bool:
    is_strided = tensor.is_meta and tensor.layout is torch.strided
    return is_strided and not (tensor.is_conj() or Geometry.of(tensor).may_overlap)


def record(op: Op, args: Any, kwargs: Any, key: Key | None = None) -> Any:
    """Return the operation's deferred results, or NotImplemented if it has to run now."""
    tensors = tensors_in((args, kwargs))
    involved, names = logs.among(tensors), _signature(op).names
    args, kwargs, changed, outs = _numbered(op, args, kwargs, tensors)
    stand_ins = [Geometry.of(tensor).on_meta() for tensor in tensors]
    if (result := _on_meta(op, args, kwargs, stand_ins)) is NotImplemented:
        return NotImplemented
    made = products(result, stand_ins, changed)
    resizes = any(stand_ins[number].shape != tensors[number].shape for number in changed)
    if resizes or not made or not all(map(_is_plain_result, made)):
        return NotImplemented
    saves_memory = sum(map(Tensor.numel, made)) > max([SMALL_VALUES, *map(Tensor.numel, tensors)])
    if not (involved or key or saves_memory):
        return NotImplemented

    devices = (each.device for each in tensors if not each.is_cpu)
    device = with_index(kwargs.get("device") or next(devices, "cpu"))
    if "device" in names:  # it is replayed on the host
        kwargs["device"] = "cpu"
        if "dtype" in names:
            kwargs["dtype"] = made[0].dtype
    call = Call(op, args, kwargs, changed, Settings.current(), key)
    operands = [_unread(each) if is_among(each, outs) else logs.view_of(each) for each in tensors]
    computed = Computed(call, operands, _packed(made))

    build = running_build(involved) or involved[0].build
    is_weight = any(log.is_weight for log in involved)
    results = [tensors[number] for number in changed]
    for geometry in computed.outputs[len(changed) :]:
        results.append(logs.new_tensor(geometry._replace(offset=0), device, build, is_weight)[0])
    for tensor, geometry in zip(results, computed.outputs, strict=True):
        log: Any = log_of(tensor)
        log.write(Geometry.of(tensor), View(computed, geometry))
    by_stand_in = dict(zip(map(id, made), results, strict=True))
    return mapped(lambda stand_in: by_stand_in[id(stand_in)], Tensor, result)


def _unread(tensor: Tensor) -> View:
    geometry = Geometry.of(tensor)._replace(offset=0)
    scratch = Blank(geometry.reach)
    scratch.has_holes = False
    return View(scratch, geometry)


def is_dense(tensor: Tensor) -> bool:
    is_special = tensor.is_nested or tensor.is_quantized or tensor.is_meta
    return tensor.layout is torch.strided and not is_special and not _compat.is_lazily_zero(tensor)


def asks_for_plain_memory(options: dict[str, Any]) -> bool:
    device = options.get("device")
    if options.get("pin_memory") or (device is not None and device.type == "meta"):
        return False
    return options.get("layout") in (None, torch.strided) and options.get("dtype") not in _QUANTIZED


def run(op: Op, args: Any, kwargs: Any) -> Any:
    signature, tensors = _signature(op), tensors_in((args, kwargs))
    involved = logs.among(tensors)
    are_plain = all(is_dense(each) and not (each.is_conj() or each.is_neg()) for each in tensors)
    can_wait = signature.can_wait and are_plain and asks_for_plain_memory(kwargs)
    if can_wait and _should_wait(op, tensors, changed_tensors(op, args, kwargs), involved):
        result = record(op, args, kwargs)
        if result is not NotImplemented:
            return result
    return run_now(op, args, kwargs)
