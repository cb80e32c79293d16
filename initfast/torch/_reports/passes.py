"""One forward and backward pass that measures each module's output, and leaves no trace."""

import contextlib
import dataclasses
import math
import random
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..._api.diagnosis import FLAT_BEYOND, ModuleCall
from ..._api.plain import normal
from ..._weights.keys import Key
from .. import _compat, _layers
from .._lazy.replay import mapped
from .._modules import held_tensors, named_layers
from .moments import measured

_SATURATING = {nn.Sigmoid: "sigmoid", nn.Tanh: "tanh", nn.ReLU: "relu", nn.ReLU6: "relu"}
_LEAST_UNITS = 16  # fewer ReLUs may all be silent by chance


def activation_of(module: nn.Module) -> str | None:
    return next((name for kind, name in _SATURATING.items() if isinstance(module, kind)), None)


@dataclasses.dataclass
class Call:
    module: nn.Module
    row: ModuleCall


def _members(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value.values())
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    return list(value) if isinstance(value, tuple | list) else []


def _float_tensors(output: Any) -> list[Tensor]:
    """Return the outermost float tensors, and so not a list of every layer's hidden states."""
    level = [output]
    while level:
        found = [each for each in level if isinstance(each, Tensor) and each.is_floating_point()]
        if found := [each for each in found if each.layout is torch.strided and not each.is_nested]:
            return found
        level = [member for each in level for member in _members(each)]
    return []


def _local(tensor: Tensor) -> Tensor:
    return tensor.detach().to_local() if _compat.is_dtensor(tensor) else tensor.detach()  # type: ignore[attr-defined]


def _saturated_share(activation: str | None, output: Tensor, channels_first: bool) -> float | None:
    if activation == "relu":
        axis = 1 if channels_first else output.ndim - 1
        if output.ndim < 2 or output.size(axis) < _LEAST_UNITS:
            return None
        largest = output.amax([other for other in range(output.ndim) if other != axis])
        return (largest <= 0).float().mean().item()
    if activation is None:
        return None
    # sigmoid(2x) is (1 + tanh x) / 2.
    centred = output if activation == "tanh" else 2 * output - 1
    return (centred.abs() > math.tanh(FLAT_BEYOND["tanh"])).sum().item() / output.numel()


class _Watcher:
    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.channels_first = False
        # A container often returns its last child's tensor, which need not be measured again.
        self.last: tuple[Any, list[Call]] = (None, [])

    def __call__(self, name: str, module: nn.Module, output: Any) -> None:
        if not (tensors := _float_tensors(output)) or not (tensor := tensors[0]).numel():
            return
        if isinstance(module, (*_layers.CONVOLUTIONS, *_layers.TRANSPOSED, nn.Linear)):
            self.channels_first = not isinstance(module, nn.Linear)
        identity = tensor.grad_fn, tensor.output_nr, tensor.shape
        with torch.no_grad(), torch.autocast(tensor.device.type, enabled=False):
            share = _saturated_share(activation_of(module), _local(tensor), self.channels_first)
            if tensor.grad_fn is None or identity != self.last[0]:
                self.last = identity, []
                variance = measured(_local(tensor)).variance
                self._watch_gradient(tensor, self.last[1])
            else:
                variance = self.last[1][0].row.variance
        has_weights = _layers.has_weights(module)
        row = ModuleCall(
            name, type(module).__name__, tuple(tensor.shape), variance, None, share, has_weights
        )
        self.calls.append(call := Call(module, row))
        self.last[1].append(call)

    def _watch_gradient(self, tensor: Tensor, calls: list[Call]) -> None:
        def note(gradient: Tensor | None) -> None:
            if gradient is not None and gradient.layout is torch.strided:
                _, mean, variance = measured(_local(gradient))
                for call in calls:
                    call.row = call.row._replace(gradient_variance=variance + mean * mean)

        # An in-place activation on a view would cut the view's own hook out of the graph.
        base, _ = _compat.view_chain(tensor)
        watched = base if base.numel() == tensor.numel() else tensor
        if watched.grad_fn is not None:
            watched.register_hook(note)


def _fsdp_modules(model: nn.Module) -> list[Any]:
    kind = getattr(sys.modules.get("torch.distributed.fsdp"), "FSDPModule", ())
    return [module for module in model.modules() if isinstance(module, kind)]


@contextlib.contextmanager
def _unchanged(model: nn.Module) -> Iterator[None]:
    """Put back whatever a pass changes: gradients, buffers, modes, generators and FSDP's state."""
    members = list(held_tensors(model, attributes=False))
    parameters = list(dict.fromkeys(held.tensor for held in members if held.is_parameter))
    devices = {held.tensor.device for held in members if not held.tensor.is_cpu}
    # An embedding with max_norm rescales the rows that it looks up.
    changing = [h for h in members if not h.is_parameter or getattr(h.owner, "max_norm", None)]

    def restore(held: Any, data: Tensor, copy: Tensor) -> None:
        setattr(held.owner, held.attribute, held.tensor)
        if not torch.equal(data, copy):  # an expanded buffer cannot be written, and has not been
            data.copy_(copy)

    with contextlib.ExitStack() as stack:
        device_type = next((device.type for device in devices), "cuda")
        stack.enter_context(
            torch.random.fork_rng([device.index for device in devices], device_type=device_type)
        )
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        for module in model.modules():
            stack.callback(setattr, module, "training", module.training)
        for held in changing:
            stack.callback(restore, held, _local(held.tensor).data, _local(held.tensor).clone())
        for parameter in parameters:
            stack.callback(setattr, parameter, "grad", parameter.grad)
            stack.enter_context(_compat.without_hooks_after_accumulation(parameter))
            parameter.grad = None
        for module in _fsdp_modules(model):
            stack.callback(_compat.reset_fsdp2, module)
        if "torch._dynamo" in sys.modules:  # a compiled model would not call our hooks
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


def _backward(output: Any) -> None:
    loss = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
    if isinstance(loss, Tensor):
        if loss.requires_grad:
            loss.sum().backward()
        return
    if not (tensors := _float_tensors(output)):
        raise TypeError(f"the model returned no float tensor, but {type(output).__name__}")
    if tensors := [tensor for tensor in tensors if tensor.requires_grad]:
        noise = [
            normal(out=torch.empty_like(t), rng=Key(0).child(n)) for n, t in enumerate(tensors)
        ]
        torch.autograd.backward(tensors, noise)


def run(model: nn.Module, args: Any, kwargs: Any) -> tuple[list[Call], list[str]]:
    """Return each module's call, in the order they ended, and the parameters with no gradient."""
    watcher, names = (
        _Watcher(),
        {module: name for name, module in reversed(list(named_layers(model)))},
    )
    with torch.inference_mode(False), torch.enable_grad(), _unchanged(model):
        trainable = {
            h.tensor: h.name
            for h in reversed(list(held_tensors(model, False)))
            if h.is_parameter and h.tensor.requires_grad
        }
        # Copies, so that neither an in-place layer nor the backward pass reaches the caller's.
        args, kwargs = mapped(lambda tensor: tensor.detach().clone(), Tensor, (args, kwargs))
        with contextlib.ExitStack() as hooks:
            for module, name in names.items():
                if not isinstance(module, torch.jit.ScriptModule):
                    hook = module.register_forward_hook(
                        lambda m, _, out, name=name: watcher(name, m, out)
                    )
                    hooks.enter_context(hook)
            output = model(*args, **kwargs)
        _backward(output)
        return watcher.calls, [
            name for tensor, name in reversed(trainable.items()) if tensor.grad is None
        ]
