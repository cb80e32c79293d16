"""Puts back whatever a forward and backward pass changes."""

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .. import _compat
from .._modules import held_tensors

_ASSIGNMENTS = {
    "__setitem__",
    *(f"__i{name}__" for name in ("add", "sub", "mul", "truediv", "pow")),
}


def local(tensor: Tensor) -> Tensor:
    return tensor.detach().to_local() if _compat.is_dtensor(tensor) else tensor.detach()  # type: ignore[attr-defined]


def _has_own_memory(tensor: Any) -> bool:
    is_plain = isinstance(tensor, Tensor) and not _compat.is_wrapper(tensor)
    return is_plain and _compat.has_storage(tensor)


def _keep_values(tensor: Tensor, undo: contextlib.ExitStack) -> None:
    def restore(data: Tensor, copy: Tensor) -> None:
        if not torch.equal(data, copy):  # an expanded buffer cannot be written, and has not been
            data.copy_(copy)

    undo.callback(restore, local(tensor).data, local(tensor).clone())


def _keep_entries(mapping: Any, undo: contextlib.ExitStack) -> None:
    def restore(before: dict[str, Any]) -> None:
        present = dict(mapping.items())
        for name in present.keys() - before.keys():
            del mapping[name]
        for name, value in before.items():
            if present.get(name, mapping) is not value:
                mapping[name] = value

    undo.callback(restore, dict(mapping.items()))


class _GuardingWeights(TorchFunctionMode):
    """Copies a weight just before it is first written. To copy them all would double the memory."""

    def __init__(self, weights: list[Tensor], undo: contextlib.ExitStack) -> None:
        self.undo = undo
        self.unwritten: dict[Any, list[Tensor]] = {}
        for weight in filter(_has_own_memory, weights):
            self.unwritten.setdefault(weight.untyped_storage(), []).append(weight.data)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        is_in_place = name in _ASSIGNMENTS or (name.endswith("_") and not name.endswith("__"))
        if is_in_place or "out" in kwargs:
            written = next(iter((*args, *kwargs.values()))) if is_in_place else kwargs["out"]
            several = written if isinstance(written, list | tuple) else [written]
            for tensor in filter(_has_own_memory, several):
                for weight in self.unwritten.pop(tensor.untyped_storage(), ()):
                    _keep_values(weight, self.undo)
        return func(*args, **kwargs)


def _keep_module(module: nn.Module, undo: contextlib.ExitStack) -> None:
    """A layer may note in an attribute that it has rescaled a weight, or grown a table."""
    undo.callback(setattr, module, "training", module.training)
    # DDP and its kin keep part of their state elsewhere, so theirs has to move on.
    children = _compat.own_children(module).items()
    if not any(_compat.is_wrapped_model(module, name) for name, _ in children):
        for mapping in vars(module), *_compat.own_tensors(module):
            _keep_entries(mapping, undo)


@contextlib.contextmanager
def unchanged(model: nn.Module) -> Iterator[TorchFunctionMode]:
    """Restore tensors, gradients, attributes, generators and FSDP's state afterwards.

    Run the forward pass inside the mode that this yields, which sees writes to parameters.
    """
    fsdp_module: Any = getattr(sys.modules.get("torch.distributed.fsdp"), "FSDPModule", ())
    sharded: list[Any] = [module for module in model.modules() if isinstance(module, fsdp_module)]
    for module in sharded:  # a forward pass alone leaves the root gathered
        module.reshard()
    members = list(held_tensors(model, attributes=False))
    parameters = list(dict.fromkeys(held.tensor for held in members if held.is_parameter))
    devices = {held.tensor.device for held in members if not held.tensor.is_cpu}
    with contextlib.ExitStack() as undo:
        device_type = next((device.type for device in devices), "cuda")
        undo.enter_context(
            torch.random.fork_rng([device.index for device in devices], device_type=device_type)
        )
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        for module in model.modules():
            _keep_module(module, undo)
        for held in members:
            if _has_own_memory(held.tensor) and _compat.zero_partition(held.tensor) is None:
                undo.callback(setattr, held.tensor, "data", held.tensor.data)
            # An embedding with max_norm rescales the rows that it looks up.
            if not held.is_parameter or getattr(held.owner, "max_norm", None):
                _keep_values(held.tensor, undo)
        for parameter in parameters:
            undo.callback(setattr, parameter, "grad", parameter.grad)
            undo.enter_context(_compat.without_hooks_after_accumulation(parameter))
            parameter.grad = None
        for module in sharded:
            undo.callback(_compat.reset_fsdp2, module)
        if "torch._dynamo" in sys.modules:  # a compiled model would not call our hooks
            undo.enter_context(torch.compiler.set_stance("force_eager"))
        yield _GuardingWeights(parameters, undo)
