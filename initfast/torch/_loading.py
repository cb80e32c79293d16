"""Keeps a deferred model's ties when a loader replaces its tensors in place of writing them."""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from . import _compat
from ._compat import HookPoint
from ._hooks import Function
from ._lazy import logs, replay
from ._lazy.geometry import Geometry
from ._lazy.history import View, Written
from ._lazy.methods import deferral_hooks, on_registration
from ._modules import Held, held_tensors


class _Load(NamedTuple):
    tensor: Tensor  # that a checkpoint has put in a deferred one's place
    owner: int  # the id of the module that got it
    replaced: list[View]  # the deferred one's values at the time


_loads: Any = WeakIdKeyDictionary()  # by replaced tensor, for as long as another owner holds it


def _values(tensor: Tensor) -> list[View]:
    with _compat.plainly():
        return [logs.view_of(inner) for inner in _compat.inner_tensors(tensor)]


@contextlib.contextmanager
def _noting_loads(members: Iterable[Held]) -> Iterator[None]:
    """Note which of these tensors the block replaces, for the sake of their other owners."""
    # A place that was loaded before, while another owner still holds the deferred tensor.
    earlier = {(id(load.tensor), load.owner): (old, load.replaced) for old, load in _loads.items()}
    watched = []
    for held in members:
        if (place := (id(held.tensor), id(held.owner))) in earlier:
            watched.append((held, *earlier[place]))
        elif logs.is_waiting(held.tensor):
            watched.append((held, held.tensor, _values(held.tensor)))
    yield
    for held, old, values in watched:
        new = getattr(held.owner, held.attribute, None)
        if new is None or new is held.tensor:
            continue
        if old is not held.tensor or old not in _loads:
            _loads[old] = _Load(new, id(held.owner), values)
        elif _have_equal_values(first := _loads[old].tensor, new):
            setattr(held.owner, held.attribute, first)  # a checkpoint may hold each name of a tie


def _uncast(view: View) -> View:
    """Return the values that a view is a cast of, through any number of casts."""
    while isinstance(write := view.contents, Written) and isinstance(write.source, View):
        is_in_place = write.source.geometry._replace(dtype=view.geometry.dtype) == view.geometry
        if write.geometry != view.geometry or not is_in_place:
            break
        view = write.source
    return view


def _is_as_before(tensor: Tensor, before: list[View]) -> bool:
    """Return whether nothing but casts has changed a tensor."""
    now = _values(tensor)
    if list(map(_uncast, now)) == list(map(_uncast, before)):
        return True
    with _compat.plainly():  # it may have real memory, which keeps no history
        pairs = zip(map(replay.read, now), map(replay.read, before), strict=False)
        return all(torch.equal(new, old.to(new.dtype)) for new, old in pairs)


def _have_equal_values(first: Tensor, second: Tensor) -> bool:
    pairs = zip(_compat.inner_tensors(first), _compat.inner_tensors(second), strict=False)
    return all(
        (a.dtype, a.device) == (b.dtype, b.device) and not a.is_meta and torch.equal(a, b)
        for a, b in pairs
    )


def restore_ties(module: nn.Module) -> list[Held]:
    """Give each owner of a tied tensor what was loaded in its place, and return all the tensors.

    An owner that has written its own since then keeps it, as on the eager model.
    """
    members = list(held_tensors(module))
    for number, held in enumerate(members if _loads else ()):
        load = _loads.get(held.tensor)
        if load and _is_as_before(held.tensor, load.replaced):
            setattr(held.owner, held.attribute, load.tensor)
            members[number] = held._replace(tensor=load.tensor)
    return members


@on_registration
def _forget_the_load(owner: nn.Module, name: str, tensor: Tensor | None) -> None:
    """A program that gives a replaced tensor a place again wants that very tensor."""
    if tensor is not None and _loads:
        _loads.pop(tensor, None)


@deferral_hooks.wraps(HookPoint("torch", "nn.Module.load_state_dict"))
def _load_state_dict(original: Function, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
    """With ``assign=True``, only one owner of a tied tensor may get the checkpoint's."""
    if not (args[2] if len(args) > 2 else kwargs.get("assign")):
        return original(module, *args, **kwargs)
    with _noting_loads(held_tensors(module, attributes=False)):
        result = original(module, *args, **kwargs)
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
    old: Any = getattr(owner, attribute, None)
    is_loaded = value is not None and isinstance(old, Tensor)
    with _noting_loads([Held(path, owner, attribute, old, "parameter")] if is_loaded else []):
        return original(module, tensor_name, device, value, *args, **kwargs)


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
