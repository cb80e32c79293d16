"""Brings every operation on a deferred tensor, and every one in a running build, to its rule."""

import functools
from typing import Any

import torch
from torch import Tensor

from .. import _compat
from .._compat import BUILDING, RECORDING, Op
from .._fast_init import FACTORIES, IN_PLACE
from .._nested import is_among, tensors_in
from . import by_name, logs, operations
from .rules import RULES

# Views that do not say so. Like all views they pass, since they keep the storage and the keys.
_UNDECLARED_VIEWS = {
    "_unsafe_view",
    "unsafe_split",
    "unsafe_split_with_sizes",
    "_nested_view_from_buffer",
}
_IN_PLACE_VIEWS = {"as_strided_", "detach_", "squeeze_", "t_", "transpose_", "unsqueeze_"}
_BY_VALUE = {"resize_", "resize_as_", "set_", "lift_fresh"}  # views in name, which need a rule
_ONLY_WRITE_THEMSELVES = {"aten::zero_", "aten::fill_.Scalar"}  # common, and safe in any layout
_SPECIAL_LAYOUTS = [
    f"{layout}{device}"
    for layout in ("Sparse", "SparseCsr", "NestedTensor")
    for device in ("CPU", "CUDA")
]


def _by_rule(op: Op, args: Any, kwargs: Any) -> Any:
    if (rule := RULES.get(op)) and (result := rule(op, *args, **kwargs)) is not NotImplemented:
        return result
    return operations.run(op, args, kwargs)


def _handle(op: Op, *args: Any, **kwargs: Any) -> Any:
    if args and isinstance(args[0], Tensor) and _compat.is_wrapper(args[0]):
        with _compat.without_our_keys():  # a fake tensor, on its way to a meta kernel
            return op(*args, **kwargs)
    build = logs.thread.build
    naming = build.naming if build else by_name.active(*tensors_in((args, kwargs)))
    if naming and operations.takes_a_generator(op) and _compat.is_inside_a_subclass():
        raise RuntimeError(
            f"{op} cannot be keyed by name on a sharded tensor, whose shards would be alike; "
            "only uniform, normal and truncated normal sampling can"
        )
    with _compat.plainly():
        return (
            by_name.run(naming, _by_rule, op, args, kwargs)
            if naming
            else _by_rule(op, args, kwargs)
        )


def _handle_named(name: str, *args: Any, **kwargs: Any) -> Any:
    return _handle(_compat.operator_named(name), *args, **kwargs)


def _refuse_local_sampling(op: Op, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    """A draw gets here from a DTensor as its local tensor, which would clone the shards."""
    if _compat.is_inside_a_subclass() and logs.is_waiting(tensor):
        raise RuntimeError(
            "to sample into a deferred tensor that is sharded or wrapped, run the code inside "
            "`with initfast.torch.fast_init(seed=...)`, or use initfast.torch's own functions"
        )
    return _handle(op, tensor, *args, **kwargs)


def _factory(name: str, keys: Any, *args: Any, **kwargs: Any) -> Any:
    """An operation with no tensors carries no key past the choice of its device."""
    op = _compat.operator_named(name)
    if _compat.is_traced() or logs.thread.build is None:
        return _kernels()[0].pass_on(op, keys, *args, **kwargs)
    return _handle(op, *args, **kwargs)


def _beside_special_layouts(name: str, *args: Any, **kwargs: Any) -> Any:
    """The kernels of sparse and nested tensors come before ours, so they must get real memory."""
    op, tensors = _compat.operator_named(name), tensors_in((args, kwargs))
    with _compat.no_torch_function():
        is_special = any(each.layout is not torch.strided or each.is_nested for each in tensors)
        if not (is_special or kwargs.get("layout") not in (None, torch.strided)):
            with _compat.without_building():
                return op(*args, **kwargs)
        with _compat.plainly():
            for tensor in filter(logs.log_of, tensors):
                logs.become(tensor, logs.real_view(tensor))
                logs.note_made(tensor)
        with _compat.without_our_keys():
            result = op(*args, **kwargs)
        for new in tensors_in(result):
            if not is_among(new, tensors):
                logs.note_made(new)
        return result


def _can_take_data(tensor: Tensor, data: Tensor) -> bool:
    """torch allows ``tensor.data = data`` only between the devices on a list of its own."""
    with _compat.plainly():
        if logs.thread.is_moving:
            return True
        if logs.log_of(tensor) or logs.log_of(data):
            by_name.pass_on(tensor, data)
            return all(operations.is_dense(t) and _compat.has_storage(t) for t in (tensor, data))
        return bool(_compat.CAN_TAKE_DATA(tensor, data))


def _is_view(name: str, schema: Any) -> bool:
    base = name.removeprefix("aten::").partition(".")[0]
    if base in _BY_VALUE or not schema.returns:
        return False
    if (alias := schema.returns[0].alias_info) and alias.is_write:
        return base in _IN_PLACE_VIEWS
    return bool(alias) or base in _UNDECLARED_VIEWS


@functools.cache
def _kernels() -> tuple[_compat.Kernels, _compat.Kernels]:
    building, recording = _compat.Kernels(BUILDING), _compat.Kernels(RECORDING, _handle)
    # torch prefers a composite kernel to the fallback, and it would allocate real memory.
    composite = _compat.operators_with_kernels(
        "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional"
    )
    special = _compat.operators_with_kernels(*_SPECIAL_LAYOUTS, "MkldnnCPU")
    implicit = _compat.operators_with_kernels("CompositeImplicitAutograd")
    sampling = {op.name(): op for op in (*IN_PLACE, *FACTORIES)}
    for name in composite | _compat.operators_with_kernels("CPU") | special:
        schema = _compat.schema_named(name)
        if _is_view(name, schema):
            recording.add(name, None)
            continue
        if name in implicit:  # it arrives in parts
            continue
        has_tensors = any("Tensor" in str(argument.type) for argument in schema.arguments)
        if name in sampling and schema.arguments[0].name == "self":
            recording.add(name, functools.partial(_refuse_local_sampling, sampling[name]))
        else:  # not left to the fallback, which torch cannot call while it traces
            recording.add(name, functools.partial(_handle_named, name))
        if not has_tensors:
            building.add(name, functools.partial(_factory, name), with_keys=True)
        elif name in special and name not in _ONLY_WRITE_THEMSELVES:
            building.add(name, functools.partial(_beside_special_layouts, name))
    building.add(_compat.CAN_TAKE_DATA.name(), _can_take_data)
    return building, recording


def _set_storage(op: Op, keys: Any, tensor: Tensor, storage: Any, *geometry: Any) -> Any:
    """A storage carries no keys, so a real tensor would take a deferred one unseen."""
    if logs.LOG in storage.__dict__ and not _compat.is_excluded(RECORDING):
        return _handle(op, tensor, storage, *geometry)
    return _compat.after_every_call(op, keys, tensor, storage, *geometry)


@functools.cache
def install() -> None:
    _kernels()
    set_ = torch.ops.aten.set_
    for op in set_.source_Storage, set_.source_Storage_storage_offset:
        _compat.see_every_call(op, functools.partial(_set_storage, op))
