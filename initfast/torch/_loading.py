"""Keeps a deferred model's ties when a loader replaces its tensors in place of writing them."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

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


class _Loaded(NamedTuple):
    tensor: Tensor
    place: tuple[int, str]  # the owner's id, and the attribute


def _note_loaded(before: Iterable[Held]) -> None:
    """Note on each deferred tensor what a checkpoint has put in its place, for its other owners."""
    for _, owner, attribute, old, _ in before:
        if (new := getattr(owner, attribute)) is old:
            continue
        note = _Loaded(new, (id(owner), attribute))
        first = vars(old).setdefault(_LOADED_IN_ITS_PLACE, note).tensor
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
    notes = ((n, vars(held.tensor).get(_LOADED_IN_ITS_PLACE)) for n, held in enumerate(members))
    displaced = [(number, members[number], note) for number, note in notes if note]
    # A tensor that is in the place where the loader replaced it was put back by the program.
    put_back = {
        held.tensor for _, held, note in displaced if note.place == (id(held.owner), held.attribute)
    }
    for number, held, note in displaced:
        if held.tensor not in put_back:
            setattr(held.owner, held.attribute, note.tensor)
            members[number] = held._replace(tensor=note.tensor)
    return members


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
