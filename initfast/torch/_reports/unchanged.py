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
from .._lazy.geometry import Geometry
from .._modules import CONTAINERS, held_tensors, kept_by
from .._nested import tensors_in

_ASSIGNMENTS = {
    "__setitem__",
    *(f"__i{name}__" for name in ("add", "sub", "mul", "truediv", "pow")),
}


def local(tensor: Tensor) -> Tensor:
    """Return this rank's values, outside autograd."""
    return tensor.detach().to_local() if _compat.is_dtensor(tensor) else tensor.detach()  # type: ignore[attr-defined]


def _has_own_memory(tensor: Tensor) -> bool:
    return not _compat.is_wrapper(tensor) and _compat.has_storage(tensor)


def _keep_values(tensor: Tensor, undo: contextlib.ExitStack) -> None:
    values = local(tensor).data
    copy = values.clone()

    def restore() -> None:
        # An expanded or read-only buffer cannot be written, and has not been.
        if not (torch.equal(values, copy) or Geometry.of(values).may_overlap):
            values.copy_(copy)

    undo.callback(restore)


def _written_by(func: Any, args: Any, kwargs: Any) -> Any:
    name = getattr(func, "__name__", "").partition(".")[0]  # an overload's is as in "mul_.Tensor"
    is_in_place = name.endswith("_") and not name.endswith("__")
    if is_in_place or name in _ASSIGNMENTS or kwargs.get("inplace"):
        return next(iter((*args, *kwargs.values())), None)
    if kwargs.get("max_norm") and name.startswith("embedding"):  # it rescales the rows it looks up
        return args[1]
    return kwargs.get("out")


class _GuardingWeights(TorchFunctionMode):
    """Copies a weight just before it is first written. To copy them all would double the memory."""

    def __init__(self, weights: list[Tensor], undo: contextlib.ExitStack) -> None:
        self.undo = undo
        self.unwritten: dict[Any, list[Tensor]] = {}
        for weight in _compat.stored_tensors(*weights):
            self.unwritten.setdefault(weight.untyped_storage(), []).append(weight.data)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (written := _written_by(func, args, kwargs or {})) is not None:
            for tensor in _compat.stored_tensors(*tensors_in(written)):
                for weight in self.unwritten.pop(tensor.untyped_storage(), ()):
                    _keep_values(weight, self.undo)
        return func(*args, **kwargs or {})


def _keep_attributes(module: nn.Module, undo: contextlib.ExitStack) -> list[Tensor]:
    """Keep a module's containers, with its hooks, and its generators. Return the tensors in them.

    A layer may note there that it has rescaled or merged a weight, or grown a table.
    """
    copies, tensors = [], []
    for value in kept_by(module):
        if type(value) in CONTAINERS:
            copies.append((value, value.copy()))
        elif isinstance(value, Tensor):
            tensors.append(value)
        elif isinstance(value, torch.Generator):
            undo.callback(value.set_state, value.get_state())
        elif type(value) is random.Random:
            undo.callback(value.setstate, value.getstate())
        elif isinstance(value, np.random.RandomState):
            undo.callback(value.set_state, value.get_state())
        elif isinstance(value, np.random.Generator):
            undo.callback(setattr, value.bit_generator, "state", value.bit_generator.state)

    def restore() -> None:
        for container, copy in copies:
            container.clear()
            refill = container.extend if hasattr(container, "extend") else container.update
            refill(copy)

    undo.callback(restore)
    return tensors


def _is_a_wrapper(module: nn.Module) -> bool:
    children = _compat.own_children(module).items()
    return any(_compat.is_wrapped_model(module, name) for name, _ in children)


@contextlib.contextmanager
def unchanged(model: nn.Module) -> Iterator[TorchFunctionMode]:
    """Restore tensors, gradients, attributes, generators and FSDP's state afterwards.

    Run the forward pass inside the mode that this yields, which sees writes to parameters.
    """
    fsdp_module = _compat.imported_class("torch.distributed.fsdp", "FSDPModule")
    sharded: list[Any] = [module for module in model.modules() if isinstance(module, fsdp_module)]
    if any(map(_compat.is_accumulating_under_fsdp2, sharded)):
        raise RuntimeError(
            "FSDP2 is accumulating gradients, which a pass would spoil; "
            "call diagnose between steps, with gradient synchronization on"
        )
    for module in sharded:  # a forward pass alone leaves the root gathered
        module.reshard()
    members = list(held_tensors(model))
    devices = {
        held.tensor.device for held in members if not (held.tensor.is_cpu or held.tensor.is_meta)
    }
    with contextlib.ExitStack() as undo:
        device_type = next((device.type for device in devices), "cuda")
        undo.enter_context(
            torch.random.fork_rng([device.index for device in devices], device_type=device_type)
        )
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        kept = dict.fromkeys(held.tensor for held in members if held.is_parameter)
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
            if not _is_a_wrapper(module):  # DDP and its kin keep part of their state elsewhere
                kept |= dict.fromkeys(_keep_attributes(module, undo))
        for held in members:
            tensor = held.tensor
            if held.kind == "buffer":  # a scripted module keeps these outside its attributes
                undo.callback(setattr, held.owner, held.attribute, tensor)
            if _has_own_memory(tensor) and _compat.zero_partition(tensor) is None:
                undo.callback(setattr, tensor, "data", tensor.data)
            # Statistics are written undeclared, and may be held as frozen parameters.
            is_state = not held.is_parameter or (tensor.ndim < 2 and not tensor.requires_grad)
            if is_state and tensor.layout is torch.strided and not tensor.is_meta:
                _keep_values(tensor, undo)
        has_buckets = any(getattr(m, "gradient_as_bucket_view", False) for m in model.modules())
        for leaf in dict.fromkeys(held.tensor for held in members if held.tensor.is_leaf):
            if has_buckets and leaf.grad is not None:  # DDP will write that memory
                _keep_values(leaf.grad, undo)
            undo.callback(setattr, leaf, "grad", leaf.grad)
            undo.callback(setattr, leaf, "requires_grad", leaf.requires_grad)
            undo.enter_context(_compat.without_gradient_hooks(leaf))
            leaf.grad = None
        for module in sharded:
            undo.callback(_compat.reset_fsdp2, module)
        if "torch._dynamo" in sys.modules:  # a compiled model would not call our hooks
            undo.enter_context(torch.compiler.set_stance("force_eager"))
        yield _GuardingWeights(list(kept), undo)
