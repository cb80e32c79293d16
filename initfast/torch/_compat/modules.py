"""Modules, and what FSDP, DeepSpeed, transformers and accelerate keep on them."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .lookup import UnsupportedVersionError, imported_class, private, torch_private
from .tensors import ORIGIN


def own_tensors(module: torch.nn.Module) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
    """Return a module's own parameters and buffers, several times sooner than the public way."""
    try:
        return module._parameters, module._buffers
    except AttributeError:
        raise UnsupportedVersionError("torch", "Module._parameters or _buffers") from None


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


def _fsdp2_groups(state: Any) -> list[Any]:
    groups = vars(state).get("_fsdp_param_groups") or [torch_private(state, "_fsdp_param_group")]
    return list(filter(None, groups))


def is_accumulating_under_fsdp2(module: Any) -> bool:
    """Return whether an FSDP2 module holds unreduced gradients, or would after a backward pass."""

    def has_gradient(parameter: Any) -> bool:
        held = vars(parameter)
        gathered = getattr(held.get("_unsharded_param"), "grad", None)
        return gathered is not None or held.get("unsharded_accumulated_grad") is not None

    return any(
        not (torch_private(group, "reduce_grads") and torch_private(group, "all_reduce_grads"))
        or any(map(has_gradient, torch_private(group, "fsdp_params")))
        for group in _fsdp2_groups(torch_private(module, "_get_fsdp_state")())
    )


def reset_fsdp2(module: Any) -> None:
    """Leave an FSDP2 module sharded and idle, also after a pass that ended in an exception."""
    state = torch_private(module, "_get_fsdp_state")()
    idle = type(torch_private(state, "_training_state")).IDLE
    state._training_state, torch_private(state, "_state_ctx").iter_forward_root = idle, None
    for group in _fsdp2_groups(state):
        group._training_state = idle
    module.reshard()


def is_sharded_by_fsdp1(module: torch.nn.Module) -> bool:
    if not isinstance(module, imported_class("torch.distributed.fsdp", "FullyShardedDataParallel")):
        return False
    return bool(torch_private(module, "training_state.name") != "SUMMON_FULL_PARAMS")


# Wrappers keep the model in a child of one of these names, which is no part of a tensor's name.
_WRAPPED = {"_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module", "_forward_module"}


def is_deepspeed_engine(module: torch.nn.Module) -> bool:
    return isinstance(module, imported_class("deepspeed", "DeepSpeedEngine"))


def is_wrapped_model(parent: torch.nn.Module, child: str) -> bool:
    if child != "module":
        return child in _WRAPPED
    if is_deepspeed_engine(parent):
        return True
    # A subclass that adds layers of its own keeps the prefix, or two tensors might share a name.
    is_bare = len(own_children(parent)) == 1 and not any(own_tensors(parent))
    return is_bare and isinstance(
        parent, (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel)
    )


def own_children(module: torch.nn.Module) -> dict[str, Any]:
    """Unlike `named_children`, this repeats a child that has several names."""
    try:
        return module._modules
    except AttributeError:
        raise UnsupportedVersionError("torch", "Module._modules") from None


def is_weight_norm(parametrizations: Any) -> bool:
    kind = torch_private("torch.nn.utils.parametrizations", "_WeightNorm")
    return len(parametrizations) == 1 and isinstance(parametrizations[0], kind)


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
