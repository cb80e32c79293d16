"""Keeps a deferred model's ties when a loader replaces its tensors in place of writing them."""

import functools
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from . import _compat
from ._compat import HookPoint
from ._hooks import Function
from ._lazy import logs
from ._lazy.geometry import Geometry
from ._lazy.methods import deferral_hooks
from ._modules import Held, held_tensors

_LOADED_IN_ITS_PLACE = "_initfast_loaded_in_its_place"


def _note_loaded(before: Iterable[Held]) -> None:
    """Note on each deferred tensor what a checkpoint has put in its place, for its other owners."""
    for _, owner, attribute, old, _ in before:
        if (new := getattr(owner, attribute)) is old:
            continue
        first = vars(old).setdefault(_LOADED_IN_ITS_PLACE, new)
        # A checkpoint may hold a tied tensor under each of its names.
        if first is not new and _have_equal_values(first, new):
            setattr(owner, attribute, first)


def _have_equal_values(first: Tensor, second: Tensor) -> bool:
    pairs = zip(_compat.inner_tensors(first), _compat.inner_tensors(second), strict=False)
    return all(
        (a.dtype, a.device) == (b.dtype, b.device) and not a.is_meta and torch.equal(a, b)
        for a, b in pairs
    )


def restore_ties(module: nn.Module) -> list[Held]:
    """Give each owner of a tied tensor what was loaded in its place, and return all the tensors."""
    members = list(held_tensors(module))
    for number, held in enumerate(members):
        loaded = vars(held.tensor).get(_LOADED_IN_ITS_PLACE)
        if loaded is not None:
            setattr(held.owner, held.attribute, loaded)
            members[number] = held._replace(tensor=loaded)
    return members


def _forget_the_load(owner: nn.Module, name: str, tensor: Tensor | None) -> None:
    """A program that gives a replaced tensor a place again wants that very tensor."""
    if tensor is not None:
        tensor.__dict__.pop(_LOADED_IN_ITS_PLACE, None)


for _register in (
    nn.modules.module.register_module_parameter_registration_hook,
    nn.modules.module.register_module_buffer_registration_hook,
):
    deferral_hooks.add("torch", functools.partial(_register, _forget_the_load))


@deferral_hooks.wraps(HookPoint("torch", "nn.Module.load_state_dict"))
def _load_state_dict(original: Function, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
    """With ``assign=True``, only one owner of a tied tensor may get the checkpoint's."""
    before = [held for held in held_tensors(module, False) if logs.is_waiting(held.tensor)]
    result = original(module, *args, **kwargs)
    if before:
        _note_loaded(before)
        restore_ties(module)
    return result


@deferral_hooks.diverts(HookPoint("accelerate.utils.modeling", "set_module_tensor_to_device"))
def _set_tensor(
    original: Function,
    module: nn.Module,
    tensor_name: str,
    device: Any,
    value: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    path, _, attribute = tensor_name.rpartition(".")
    owner = functools.reduce(getattr, filter(None, path.split(".")), module)
    old = getattr(owner, attribute, None)
    result = original(module, tensor_name, device, value, *args, **kwargs)
    if value is not None and isinstance(old, Tensor) and logs.is_waiting(old):
        _note_loaded([Held(path, owner, attribute, old, "parameter")])
    return result


@deferral_hooks.diverts(HookPoint("accelerate.utils.modeling", "retie_parameters"))
def _retie(original: Function, model: nn.Module, *args: Any, **kwargs: Any) -> Any:
    """accelerate takes any tensor that is not on the meta device for the loaded one."""
    restore_ties(model)
    return original(model, *args, **kwargs)


@deferral_hooks.wraps(_compat.SAFETENSORS_TIES)
def _find_ties(original: Function, state: dict[str, Tensor], **options: Any) -> Any:
    """`load_model` finds ties by address, so each deferred view gets a real tensor's."""
    stand_ins: dict[Any, Tensor] = {}

    def with_an_address(tensor: Tensor) -> Tensor:
        if (log := logs.log_of(tensor)) is None:
            return tensor
        return stand_ins.setdefault((log, Geometry.of(tensor)), torch.empty(1))

    with _compat.plainly():
        return original({name: with_an_address(each) for name, each in state.items()}, **options)
