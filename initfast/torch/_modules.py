"""The tensors that a module holds, with their names and owners."""

import collections
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.parameter import UninitializedTensorMixin  # type: ignore[attr-defined]

from . import _compat
from ._lazy.geometry import Geometry

Model = TypeVar("Model", bound=nn.Module)

# Most modules have attributes of these types alone, which is quick to rule out.
_NOT_TENSORS = {type(None), bool, int, float, str, tuple, set, dict, collections.OrderedDict}
_NOT_OBJECTS = {type(None), bool, int, float, str, *weakref.ProxyTypes}
_MAPPINGS = {dict, collections.OrderedDict, collections.defaultdict}
CONTAINERS = {*_MAPPINGS, list, collections.deque, set}  # that can change


class Held(NamedTuple):
    """One place where a tensor is held. A tied tensor has several."""

    path: str  # of the owner
    owner: nn.Module
    attribute: str
    tensor: Tensor
    kind: str  # "parameter", "buffer" or "attribute"

    @property
    def name(self) -> str:
        return f"{self.path}.{self.attribute}" if self.path else self.attribute

    @property
    def is_parameter(self) -> bool:
        return self.kind == "parameter"

    @property
    def is_attribute(self) -> bool:
        return self.kind == "attribute"


def named_layers(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """Yield every module with each of its paths, which leave out wrappers such as DDP's."""
    waiting = [("", model)]
    while waiting:
        path, layer = waiting.pop()
        yield path, layer
        for name, child in reversed(_compat.own_children(layer).items()):
            if child is not None and _compat.is_wrapped_model(layer, name):
                waiting.append((path, child))
            elif child is not None:
                waiting.append((f"{path}.{name}" if path else name, child))


def held_tensors(model: nn.Module, attributes: bool = True) -> Iterator[Held]:
    """Yield the parameters and buffers, in the order of a state dict, and plain attributes."""
    for path, owner in named_layers(model):
        parameters, buffers = _compat.own_tensors(owner)
        for kind, members in ("parameter", parameters), ("buffer", buffers):
            for attribute, value in members.items():
                if value is not None and not isinstance(value, UninitializedTensorMixin):
                    yield Held(path, owner, attribute, value, kind)
        if attributes and not _NOT_TENSORS.issuperset(map(type, vars(owner).values())):
            for attribute, value in vars(owner).items():
                if isinstance(value, Tensor) and not isinstance(value, UninitializedTensorMixin):
                    yield Held(path, owner, attribute, value, "attribute")


def kept_by(module: nn.Module) -> Iterator[Any]:
    """Yield a module's `vars`, and the objects within it at any depth of containers."""
    waiting: list[Any] = [vars(module)]
    seen = set()
    while waiting:
        value = waiting.pop()
        kind = type(value)
        if kind in _NOT_OBJECTS or issubclass(kind, UninitializedTensorMixin):
            continue
        if (kind in CONTAINERS or kind is tuple) and value:
            if id(value) in seen:
                continue
            seen.add(id(value))
            waiting += value.values() if kind in _MAPPINGS else value
        yield value


def tie_of(tensor: Tensor) -> Any:
    """Return what is equal for tied tensors: those over the same memory, transposed or not."""
    if _compat.is_dtensor(tensor):
        part = _compat.local_tensor(tensor)
        if not _compat.is_wrapper(part):
            return part.untyped_storage(), Geometry.of(part), tensor.shape
    is_dense = tensor.layout is torch.strided and not tensor.is_nested and tensor.numel()
    if not is_dense or _compat.is_wrapper(tensor) or not _compat.has_storage(tensor):
        return id(tensor)
    return tensor.untyped_storage(), Geometry.of(tensor).in_memory_order()


def check_module(model: object, name: str = "model") -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"{name} must be a torch.nn.Module, not {type(model).__name__}")


def check_not_flattened(model: nn.Module, function: str) -> None:
    if any(_compat.is_sharded_by_fsdp1(layer) for _, layer in named_layers(model)):
        raise TypeError(f"FSDP1 flattens parameters; call {function} inside its summon_full_params")
