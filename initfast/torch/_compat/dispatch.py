"""The dispatcher: its modes, its operators, and the keys that bring operations to initfast."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .lookup import UnsupportedVersionError, torch_c, torch_private

Op = Any  # one overload of an operator, such as torch.ops.aten.add.Tensor

no_torch_function = torch_c("DisableTorchFunction")


SVD = torch_private("torch", "ops.aten._linalg_svd.default")
CAN_TAKE_DATA = torch_private("torch", "ops.aten._has_compatible_shallow_copy_type.default")
CAST = torch_private("torch", "ops.aten._to_copy.default")


_functorch_is_active = torch_c("_are_functorch_transforms_active")
_jit_is_tracing = torch_c("_is_tracing")
_dispatch_modes = torch_c("_len_torch_dispatch_stack")
_dispatch_mode = torch_c("_get_dispatch_mode")
_TRACERS = [torch_c(f"_TorchDispatchModeKey.{name}") for name in ("FAKE", "PROXY", "FUNCTIONAL")]


def is_traced() -> bool:
    """Return whether a tracer or transform is running, which would not see a write to memory."""
    if _functorch_is_active() or _jit_is_tracing():
        return True
    return _dispatch_modes() > 0 and any(map(_dispatch_mode, _TRACERS))


# torch has no way to add a key, so these are three that it gives no kernels.

SAMPLING = "TESTING_ONLY_GenericMode"  # above everything, so that a DTensor arrives whole
BUILDING = "DeferredInit"  # torch.tensor switches it off while it fills its own memory
RECORDING = "CustomRNGKeyId"  # below autograd, autocast and tensor subclasses

_KeySet, _exclude = torch_c("DispatchKeySet"), torch_c("_ExcludeDispatchKeyGuard")
_key = functools.cache(torch_c("_parse_dispatch_key"))


def _keys(*names: str) -> Any:
    for name in names:
        if _key(name) is None:
            raise UnsupportedVersionError("torch", f"the dispatch key {name}")
    return functools.reduce(_KeySet.__or__, (_KeySet(_key(name)) for name in names))


_OURS = _keys(SAMPLING, BUILDING, RECORDING)
_WATCHERS = _OURS | _keys(
    *("Python", "PythonTLSSnapshot", "PreDispatch", "Tracer", "Functionalize"),
    *("FuncTorchDynamicLayerFrontMode", "FuncTorchDynamicLayerBackMode"),
    *("AutogradCPU", "AutogradOther", "ADInplaceOrView"),
    *("AutocastCPU", "AutocastCUDA", "AutocastXPU", "AutocastPrivateUse1"),
) - _keys("CPU")

without_our_keys = functools.partial(_exclude, _OURS)
without_building = functools.partial(_exclude, _keys(BUILDING))


_force, _included = torch_c("_ForceDispatchKeyGuard"), torch_c("_dispatch_tls_local_include_set")
_excluded = torch_c("_dispatch_tls_local_exclude_set")


def with_building() -> Any:
    return _force(_included().add(_key(BUILDING)), _excluded().remove(_key(BUILDING)))


class plainly:
    """Runs operations on real memory, unseen by modes, autograd, autocast or initfast."""

    __slots__ = ("_functions", "_keys")

    def __enter__(self) -> None:
        self._keys, self._functions = _exclude(_WATCHERS), no_torch_function()
        self._keys.__enter__()
        self._functions.__enter__()

    def __exit__(self, *error: object) -> None:
        self._functions.__exit__(None, None, None)
        self._keys.__exit__(None, None, None)


def including(key: str) -> Any:
    """Return a context in which every operation of this thread carries a key."""
    return torch_c("_IncludeDispatchKeyGuard")(_key(key))


class watched:
    """Brings all of this thread's operations to the recorder, and its sampling to initfast."""

    def __enter__(self) -> None:
        self._guard = _force(_included() | _OURS, _excluded())
        self._guard.__enter__()

    def __exit__(self, *error: object) -> None:
        self._guard.__exit__(None, None, None)


def is_included(key: str) -> bool:
    return torch_c("_dispatch_tls_is_dispatch_key_included")(_key(key))  # type: ignore[no-any-return]


def is_excluded(key: str) -> bool:
    return torch_c("_dispatch_tls_is_dispatch_key_excluded")(_key(key))  # type: ignore[no-any-return]


def is_inside_a_subclass() -> bool:
    """Return whether `__torch_dispatch__` is running, during which torch skips the higher keys."""
    return is_excluded(SAMPLING)


class Kernels:
    """One key's kernels. They stay for good, and see only tensors and threads that carry it."""

    def __init__(self, key: str, otherwise: Callable[..., Any] | None = None) -> None:
        self.key = key
        self.library, self.fallback = (torch.library.Library(n, "IMPL") for n in ("aten", "_"))
        self.fallback.fallback(otherwise or torch.library.fallthrough_kernel, key)
        # Higher-order operators, such as flex_attention, are dispatched in Python by these lists.
        torch_private("torch._ops", "_HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS").append(
            _key(key)
        )
        for op in torch_private("torch._ops", "_higher_order_ops").values():
            op.fallthrough(_key(key))

    def add(self, name: str, kernel: Callable[..., Any] | None, with_keys: bool = False) -> None:
        """Register a kernel, or with None let the operation pass."""
        # Library.impl would take a second over the thousands that recording needs.
        register = torch_private(self.library, "m.impl")
        register(name, self.key, kernel or torch.library.fallthrough_kernel, with_keys)

    def pass_on(self, op: Op, keys: Any, *args: Any, **kwargs: Any) -> Any:
        return op.redispatch(keys.remove(_key(self.key)), *args, **kwargs)


_ALWAYS = "BackendSelect"  # every call carries this key, and only factories have kernels for it
_AFTER_ALWAYS = torch_c("_dispatch_keyset_full_after")(_key(_ALWAYS))
_on_every_call = torch.library.Library("aten", "IMPL")


def see_every_call(op: Op, kernel: Callable[..., Any]) -> None:
    """Give one operator a kernel that runs on any tensors, and is passed the call's keys first."""
    _on_every_call.impl(op, kernel, _ALWAYS, with_keyset=True)


def after_every_call(op: Op, keys: Any, *args: Any) -> Any:
    return op.redispatch(keys & _AFTER_ALWAYS, *args)


def operators_with_kernels(*keys: str) -> set[str]:
    """Return the names, such as "aten::add.Tensor", of torch's operators that have such kernels."""
    registered = torch_c("_dispatch_get_registrations_for_dispatch_key")
    return {name for key in keys for name in registered(key) if name.startswith("aten::")}


def schema_named(name: str) -> Any:
    return torch_c("_get_schema")(*name.partition(".")[::2])


def schema_of(op: Op) -> Any:
    return torch_private(op, "_schema")


@functools.cache
def is_foreach(op: Op) -> bool:
    return op.name().startswith("aten::_foreach_")  # type: ignore[no-any-return]


@functools.cache
def operator_named(name: str) -> Op:
    packet, _, overload = name.removeprefix("aten::").partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


class _Shell(Tensor):
    @classmethod
    def __torch_dispatch__(cls, *call: Any, **options: Any) -> Any:
        return NotImplemented


_make_wrapper = torch_private("torch", "Tensor._make_wrapper_subclass")
_refuse_pointers = torch_c("_set_throw_on_mutable_data_ptr")


def hollow_tensor(
    shape: Any, strides: Any, dtype: torch.dtype, device: torch.device, watched: bool = True
) -> Tensor:
    """Return a `Tensor` whose storage has a size but no memory. Call this `plainly`.

    If it is `watched` it carries our keys, as its views and whatever takes it as `.data` will.
    """
    keys = {"_extra_dispatch_keys": _OURS} if watched else {}
    shell = _make_wrapper(_Shell, shape, strides, dtype=dtype, device=device, **keys)
    tensor: Tensor = shell.data
    if watched:
        _refuse_pointers(tensor)
    return tensor
