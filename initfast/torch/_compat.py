"""Every private name of torch's that the adapter uses, and every place where it hooks in.

A name that is missing raises an error that gives torch's version. Nothing falls back to other
numbers. tests/torch/test_compat.py holds torch to the behaviour that is assumed here.
"""

import contextlib
import functools
import importlib.util
import inspect
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._private import UnsupportedVersionError, private

_private = functools.partial(private, "torch")
_c = functools.partial(_private, "torch._C")

Op = Any  # one overload of an operator, such as torch.ops.aten.add.Tensor

no_torch_function = _c("DisableTorchFunction")
has_storage: Callable[[Tensor], bool] = _c("_has_storage")
current_cuda_stream: Callable[[int], int] = lambda device: _c("_cuda_getCurrentRawStream")(device)  # noqa: E731
increment_versions: Callable[[tuple[Tensor, ...]], None] = _c("_increment_version")

_functorch_is_active = _c("_are_functorch_transforms_active")
_jit_is_tracing = _c("_is_tracing")
_dispatch_modes = _c("_len_torch_dispatch_stack")
_dispatch_mode = _c("_get_dispatch_mode")
_TRACERS = [_c(f"_TorchDispatchModeKey.{name}") for name in ("FAKE", "PROXY", "FUNCTIONAL")]


def is_traced() -> bool:
    """Return whether a tracer or transform is running, which would not see a write to memory."""
    if _functorch_is_active() or _jit_is_tracing():
        return True
    return _dispatch_modes() > 0 and any(map(_dispatch_mode, _TRACERS))


@functools.cache
def stock_initializer(name: str) -> Callable[..., Tensor]:
    """Return torch's own function, whatever a library has put in its place in `torch.nn.init`."""
    code = getattr(_unpatched_init(), name)
    return types.FunctionType(code.__code__, vars(torch.nn.init), name, code.__defaults__)


@functools.cache
def _unpatched_init() -> types.ModuleType:
    spec: Any = torch.nn.init.__spec__
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


# Tensor subclasses


def is_wrapper(tensor: Tensor) -> bool:
    """Return whether a tensor's values are anywhere but in its own storage."""
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def is_dtensor(tensor: object) -> bool:
    return isinstance(tensor, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ()))


def is_sharded_tensor(tensor: object) -> bool:
    module = sys.modules.get("torch.distributed._shard.sharded_tensor")
    return isinstance(tensor, getattr(module, "ShardedTensor", ()))


def local_tensor(dtensor: Tensor) -> Tensor:
    """Return this rank's part: the very object, where `to_local` returns a view of it."""
    return _private(dtensor, "_local_tensor")  # type: ignore[no-any-return]


def wrapped_tensors(tensor: Tensor) -> list[Tensor]:
    flatten = getattr(tensor, "__tensor_flatten__", None) if is_wrapper(tensor) else None
    members = (getattr(tensor, name) for name in flatten()[0]) if flatten else ()
    return [member for member in members if isinstance(member, Tensor)]


def inner_tensors(tensor: Tensor) -> Iterator[Tensor]:
    """Yield the tensors that hold a tensor's values: itself, or those that it wraps."""
    if not is_wrapper(tensor):
        yield tensor
        return
    for wrapped in wrapped_tensors(tensor):
        yield from inner_tensors(wrapped)


def own_tensors(module: torch.nn.Module) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
    """Return a module's own parameters and buffers, several times sooner than the public way."""
    try:
        return module._parameters, module._buffers
    except AttributeError:
        raise UnsupportedVersionError("torch", "Module._parameters or _buffers") from None


def lazy_signs(tensor: Tensor) -> tuple[bool, bool]:
    return tensor.is_conj(), tensor.is_neg()


def set_lazy_signs(tensor: Tensor, is_conj: bool, is_neg: bool) -> None:
    _c("_set_conj")(tensor, is_conj)
    _c("_set_neg")(tensor, is_neg)


ORIGIN = "_initfast_origin"  # on the `.data` of a sharded tensor, which torch links to nothing


def view_chain(tensor: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Return the tensor that this one is a view of, and the views that lead from it to this one."""
    views: list[Tensor] = []
    while True:
        if (base := _private(tensor, "_base")) is not None:
            views.insert(0, tensor)
        elif (base := vars(tensor).get(ORIGIN)) is None:
            return tensor, views
        tensor = base


def same_view_of(view: Tensor, other_base: Tensor) -> Tensor:
    """Apply to `other_base` the operations that made `view` from its base."""
    return _private(view, "_view_func_unsafe")(other_base)  # type: ignore[no-any-return]


def is_lazily_zero(tensor: Tensor) -> bool:
    return _private(tensor, "_is_zerotensor")()  # type: ignore[no-any-return]


class ZeroPartition(NamedTuple):
    shape: tuple[int, ...]  # of the whole parameter
    values: Tensor  # this rank's range of it, flattened and perhaps padded
    first: int
    group: Any = None


def zero_partition(tensor: Any) -> ZeroPartition | None:
    """Return what DeepSpeed's ZeRO-3 holds of a parameter that it has emptied."""
    owner = vars(tensor).get(ORIGIN, tensor)
    if getattr(owner, "ds_tensor", None) is None:
        return None
    values, group = owner.ds_tensor, private("deepspeed", owner, "ds_process_group")
    first = torch.distributed.get_rank(group) * private("deepspeed", values, "ds_numel")
    return ZeroPartition(tuple(owner.ds_shape), values, first, group)


def gathered_if_partitioned(tensor: Tensor) -> contextlib.AbstractContextManager[Any]:
    """Return a context in which a ZeRO-3 parameter is whole, and after which it keeps changes."""
    if tensor.numel() or zero_partition(tensor) is None:
        return contextlib.nullcontext()
    return sys.modules["deepspeed"].zero.GatheredParameters([tensor], modifier_rank=0)  # type: ignore[no-any-return]


@contextlib.contextmanager
def without_hooks_after_accumulation(parameter: Tensor) -> Iterator[None]:
    """An optimizer that steps during the backward pass does so from one of these."""
    hooks = _private(parameter, "_post_accumulate_grad_hooks") or {}
    kept = dict(hooks)
    hooks.clear()
    try:
        yield
    finally:
        hooks.update(kept)


def reset_fsdp2(module: Any) -> None:
    """Leave an FSDP2 module sharded and idle, also after a pass that ended in an exception."""
    state = _private(module, "_get_fsdp_state")()
    idle = type(_private(state, "_training_state")).IDLE
    state._training_state, _private(state, "_state_ctx").iter_forward_root = idle, None
    groups = vars(state).get("_fsdp_param_groups") or [_private(state, "_fsdp_param_group")]
    for group in filter(None, groups):
        group._training_state = idle
    module.reshard()


def is_sharded_by_fsdp1(module: torch.nn.Module) -> bool:
    kind = getattr(sys.modules.get("torch.distributed.fsdp"), "FullyShardedDataParallel", ())
    if not isinstance(module, kind):
        return False
    return bool(_private(module, "training_state.name") != "SUMMON_FULL_PARAMS")


# Wrappers keep the model in a child of one of these names, which is no part of a tensor's name.
_WRAPPED = {"_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module", "_forward_module"}


def is_wrapped_model(parent: torch.nn.Module, child: str) -> bool:
    if child != "module":
        return child in _WRAPPED
    engine = getattr(sys.modules.get("deepspeed"), "DeepSpeedEngine", ())
    return isinstance(
        parent, (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel, engine)
    )


def own_children(module: torch.nn.Module) -> Mapping[str, Any]:
    """Unlike `named_children`, this repeats a child that has several names."""
    try:
        return module._modules
    except AttributeError:
        raise UnsupportedVersionError("torch", "Module._modules") from None


def is_guarded_by_transformers(tensor: Tensor) -> bool:
    """Return whether transformers has loaded this tensor, and is making `torch.nn.init` skip it."""
    if not getattr(tensor, "_is_hf_initialized", False):
        return False
    guards = sys.modules.get("transformers.initialization")
    return getattr(guards, "normal_", None) is torch.nn.init.normal_


def as_transformers_saves(model: Any, state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Drop tied names, and rename, split and permute the rest, as `save_pretrained` does."""
    helper = functools.partial(private, "transformers", "transformers.modeling_utils")
    ignored = private("transformers", model, "_keys_to_ignore_on_save") or ()
    # It finds ties by address, except on the meta device.
    on_meta = {name: value.to("meta") for name, value in state.items() if name not in ignored}
    untied = helper("remove_tied_weights_from_state_dict")(on_meta, model)
    return dict(helper("revert_weight_conversion")(model, {name: state[name] for name in untied}))


def unpatched_register_parameter() -> Callable[..., Any]:
    """Return the method that `init_empty_weights`, from accelerate or PEFT, may have wrapped."""
    method = torch.nn.Module.register_parameter
    while wrapped := inspect.getclosurevars(method).nonlocals.get("old_register_parameter"):
        method = wrapped
    return method


SVD = _private("torch", "ops.aten._linalg_svd.default")
CAN_TAKE_DATA = _private("torch", "ops.aten._has_compatible_shallow_copy_type.default")
CAST = _private("torch", "ops.aten._to_copy.default")


# Generators


def device_generator(device: torch.device) -> torch.Generator | None:
    """Return an accelerator's default generator, if it is one with a seed and an offset."""
    generators = getattr(getattr(torch, device.type, None), "default_generators", ())
    return generators[device.index or 0] if generators else None


def when_cuda_starts(callback: Callable[[], None]) -> None:
    """Call back when CUDA starts. Seeds set before then are queued, and applied after the call."""
    _private("torch.cuda", "_lazy_call")(callback)


def queued_cuda_seedings() -> list[Callable[[], None]]:
    calls = _private("torch.cuda", "_lazy_seed_tracker.get_calls")()
    return [call[0] for call in calls if call]


# Dispatch keys. torch has no way to add one, so these are three that it gives no kernels.

SAMPLING = "TESTING_ONLY_GenericMode"  # above everything, so that a DTensor arrives whole
BUILDING = "DeferredInit"  # torch.tensor switches it off while it fills its own memory
RECORDING = "CustomRNGKeyId"  # below autograd, autocast and tensor subclasses

_KeySet, _exclude = _c("DispatchKeySet"), _c("_ExcludeDispatchKeyGuard")
_key = functools.cache(_c("_parse_dispatch_key"))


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


_force, _included = _c("_ForceDispatchKeyGuard"), _c("_dispatch_tls_local_include_set")
_excluded = _c("_dispatch_tls_local_exclude_set")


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
    return _c("_IncludeDispatchKeyGuard")(_key(key))


class watched:
    """Brings all of this thread's operations to the recorder, and its sampling to initfast."""

    def __enter__(self) -> None:
        self._guard = _force(_included() | _OURS, _excluded())
        self._guard.__enter__()

    def __exit__(self, *error: object) -> None:
        self._guard.__exit__(None, None, None)


def is_included(key: str) -> bool:
    return _c("_dispatch_tls_is_dispatch_key_included")(_key(key))  # type: ignore[no-any-return]


def is_inside_a_subclass() -> bool:
    """Return whether `__torch_dispatch__` is running, during which torch skips the higher keys."""
    return _c("_dispatch_tls_is_dispatch_key_excluded")(_key(SAMPLING))  # type: ignore[no-any-return]


class Kernels:
    """One key's kernels. They stay for good, and see only tensors and threads that carry it."""

    def __init__(self, key: str, otherwise: Callable[..., Any] | None = None) -> None:
        self.key = key
        self.library, self.fallback = (torch.library.Library(n, "IMPL") for n in ("aten", "_"))
        self.fallback.fallback(otherwise or torch.library.fallthrough_kernel, key)
        # Higher-order operators, such as flex_attention, are dispatched in Python by these lists.
        _private("torch._ops", "_HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS").append(
            _key(key)
        )
        for op in _private("torch._ops", "_higher_order_ops").values():
            op.fallthrough(_key(key))

    def add(self, name: str, kernel: Callable[..., Any] | None, with_keys: bool = False) -> None:
        """Register a kernel, or with None let the operation pass."""
        # Library.impl would take a second over the thousands that recording needs.
        register = _private(self.library, "m.impl")
        register(name, self.key, kernel or torch.library.fallthrough_kernel, with_keys)

    def pass_on(self, op: Op, keys: Any, *args: Any, **kwargs: Any) -> Any:
        return op.redispatch(keys.remove(_key(self.key)), *args, **kwargs)


def operators_with_kernels(*keys: str) -> set[str]:
    """Return the names, such as "aten::add.Tensor", of torch's operators that have such kernels."""
    registered = _c("_dispatch_get_registrations_for_dispatch_key")
    return {name for key in keys for name in registered(key) if name.startswith("aten::")}


def schema_named(name: str) -> Any:
    return _c("_get_schema")(*name.partition(".")[::2])


def schema_of(op: Op) -> Any:
    return _private(op, "_schema")


@functools.cache
def operator_named(name: str) -> Op:
    packet, _, overload = name.removeprefix("aten::").partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


class _Shell(Tensor):
    @classmethod
    def __torch_dispatch__(cls, *call: Any, **options: Any) -> Any:
        return NotImplemented


_make_wrapper = _private("torch", "Tensor._make_wrapper_subclass")
_refuse_pointers = _c("_set_throw_on_mutable_data_ptr")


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


# Functions that are replaced while a `fast_init` block is open or a deferred tensor exists.


class HookPoint(NamedTuple):
    module: str
    name: str  # dotted, for a method

    def find(self) -> tuple[Any, str]:
        """Return the owner and its attribute's name."""
        private(self.module.partition(".")[0], self.module, self.name)
        *path, name = self.name.split(".")
        return functools.reduce(getattr, path, sys.modules[self.module]), name


# `trunc_normal_` is many operations to the dispatcher, but looks these names up at each call.
TRUNCATED_NORMAL = HookPoint("torch.nn.init", "_no_grad_trunc_normal_")
TIMM_TRUNCATED_NORMAL = HookPoint("timm.layers.weight_init", "_trunc_normal_")
DTENSOR_FACTORY = HookPoint("torch.distributed.tensor._api", "_dtensor_init_helper")
DTENSOR_SCATTER = HookPoint("torch.distributed.tensor.placement_types", "mesh_scatter")
DTENSOR_BROADCAST = HookPoint("torch.distributed.tensor.placement_types", "mesh_broadcast")
SAFETENSORS_TIES = HookPoint("safetensors.torch", "_remove_duplicate_names")

if TRUNCATED_NORMAL.name not in stock_initializer("trunc_normal_").__code__.co_names:
    raise UnsupportedVersionError("torch", f"a trunc_normal_ that calls {TRUNCATED_NORMAL.name}")
