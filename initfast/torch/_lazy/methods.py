"""Hooks for the functions that reach a tensor's memory without passing the dispatcher.

They are in place while a deferred storage exists, and pass every other tensor straight on.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch.nn.modules.module import (
    register_module_buffer_registration_hook,
    register_module_parameter_registration_hook,
)

from .. import _compat
from .._compat import HookPoint
from .._hooks import Function, Hooks
from . import by_name, logs
from .geometry import Geometry
from .logs import LOG, Log
from .naming import add_nearest

deferral_hooks = Hooks()


def on_registration(hook: Function) -> Function:
    """Decorate a function that is called before any module is given a parameter or buffer."""
    for register in (
        register_module_parameter_registration_hook,
        register_module_buffer_registration_hook,
    ):
        deferral_hooks.add("torch", functools.partial(register, hook))
    return hook


def _is_deferred(value: object) -> bool:
    if isinstance(value, Tensor) and not torch.nn.parameter.is_lazy(value):
        with _compat.no_torch_function():
            return logs.log_of(value) is not None
    return isinstance(value, UntypedStorage) and LOG in value.__dict__


def _method(*names: str) -> Callable[[Function], Function]:
    """Decorate what a method does if its object, or its first argument, is deferred."""

    def register(for_deferred: Function) -> Function:
        def method(original: Function, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or not any(map(_is_deferred, args[:2])):
                return original(*args, **kwargs)
            return for_deferred(original, *args, **kwargs)

        for name in names:
            deferral_hooks.wraps(HookPoint("torch", name))(method)
        return for_deferred

    return register


def _standing_in(get: Callable[[Tensor], Tensor], value: Any) -> Any:
    if not isinstance(value, Tensor) or not _is_deferred(value):
        return value
    with _compat.plainly():
        real = get(value)
    if type(value) is not Tensor:
        real = real.as_subclass(type(value))
    vars(real).update(vars(value))
    return real.requires_grad_(value.requires_grad)


@_method(*(f"Tensor.{name}" for name in ("numpy", "__dlpack__", "apply_", "map_", "map2_")))
@_method(*(f"Tensor.{name}" for name in ("storage", "share_memory_", "__reduce_ex__")))
def _on_real_memory(original: Function, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    """The caller may write through what these return, so the tensor keeps that memory."""
    real, *others = (_standing_in(logs.real_view, each) for each in (tensor, *args))
    result = original(real, *others, **kwargs)
    return tensor if result is real else result


@deferral_hooks.wraps(HookPoint("torch", "Tensor.numpy"))
def _as_a_write(original: Function, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    if logs.thread.build:  # a rule may be about to write through the array
        by_name.note_write(tensor)
    return original(tensor, *args, **kwargs)


@_method("Tensor.tolist")
def _on_a_copy(original: Function, tensor: Tensor) -> Any:
    return original(_standing_in(logs.values_of, tensor))


@_method("Tensor.new", "Tensor.new_tensor")
def _on_an_empty_tensor(original: Function, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    """These refuse a tensor with keys that they do not know."""
    with _compat.plainly():
        empty = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    if original.__name__ == "new" and args and isinstance(args[0], Tensor):
        return args[0].view_as(args[0])
    return original(empty, *args, **kwargs)


@_method("UntypedStorage.data_ptr")
def _address(original: Function, storage: UntypedStorage) -> int:
    """FSDP2 compares these, and takes 0 for no memory."""
    return 0


if hasattr(Tensor, "const_data_ptr"):  # which torch 2.11 lacks

    @_method("Tensor.const_data_ptr")
    def _refuse_pointer(original: Function, tensor: Tensor) -> int:
        raise RuntimeError("a deferred tensor has no data pointer; call materialize first")


@_method("UntypedStorage.is_shared")
def _is_shared(original: Function, storage: UntypedStorage) -> bool:
    memory = storage.__dict__[LOG].memory
    return memory is not None and original(memory)


@_method("UntypedStorage.resize_")
def _refuse_resizing(original: Function, storage: UntypedStorage, size: int) -> Any:
    raise RuntimeError(
        "a deferred tensor's storage cannot be resized, as FSDP1 and DeepSpeed do. Call "
        "initfast.torch.materialize first; FSDP2's fully_shard can shard a deferred model."
    )


@_method("UntypedStorage.share_memory_")
def _refuse_sharing(original: Function, storage: UntypedStorage) -> Any:
    raise RuntimeError("a deferred tensor's storage holds no values; share the tensor itself")


@_method("UntypedStorage.clone")
def _cloned(original: Function, storage: UntypedStorage) -> Any:
    """`copy.deepcopy` copies a plain tensor by its storage."""
    log: Log = storage.__dict__[LOG]
    with _compat.plainly():
        if not log.is_waiting:
            return log.real_memory(storage.device).clone()
        flat = Geometry.flat(storage.nbytes())
        contents = logs.view_of(logs.alias(storage, flat)).contents
        build = logs.thread.build or log.build
        tensor, new = logs.new_tensor(flat, storage.device, build, log.is_weight, contents)
        new.dtype = log.dtype
        for where, arrival in log.draws.items():
            add_nearest(new.draws, where, arrival, hops=1)
        return tensor.untyped_storage()


@deferral_hooks.wraps(HookPoint("torch", "jit.RecursiveScriptModule.save"))
@deferral_hooks.wraps(HookPoint("torch", "jit.RecursiveScriptModule.save_to_buffer"))
def _refuse_saving_scripts(original: Function, module: Any, *args: Any, **kwargs: Any) -> Any:
    if any(map(_is_deferred, (*module.parameters(), *module.buffers()))):
        raise RuntimeError("call initfast.torch.materialize before torch.jit.save")
    return original(module, *args, **kwargs)


def _refuse_saving(storage: Any) -> None:
    if _is_deferred(storage):
        raise RuntimeError("a deferred tensor's storage holds no values; save the tensor itself")


@functools.cache
def guard_torch_save() -> None:
    """`torch.save` asks each registered tagger about each storage, and would write zeros."""
    torch.serialization.register_package(0, _refuse_saving, lambda storage, location: None)
