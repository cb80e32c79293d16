"""One forward and backward pass that measures each module's output, and leaves no trace."""

import contextlib
import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ..._api.diagnosis import FLAT_BEYOND, ModuleCall
from ..._api.plain import normal
from ..._weights.keys import Key
from .. import _compat, _layers
from .._modules import held_tensors, named_layers
from .._nested import mapped
from .moments import measured
from .unchanged import local, unchanged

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


def float_tensors(output: Any) -> list[Tensor]:
    """Return the outermost float tensors, and so not a list of every layer's hidden states."""
    level = [output]
    while level:
        found = [each for each in level if isinstance(each, Tensor) and each.is_floating_point()]
        if found := [each for each in found if each.layout is torch.strided and not each.is_nested]:
            return found
        level = [member for each in level for member in _members(each)]
    return []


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
        with _compat.no_torch_function():
            self._measure(name, module, output)

    def _measure(self, name: str, module: nn.Module, output: Any) -> None:
        if not (tensors := float_tensors(output)) or not (tensor := tensors[0]).numel():
            return
        if isinstance(module, (*_layers.CONVOLUTIONS, *_layers.TRANSPOSED, nn.Linear)):
            self.channels_first = not isinstance(module, nn.Linear)
        identity = tensor.grad_fn, tensor.output_nr, tensor.shape
        with torch.no_grad(), torch.autocast(tensor.device.type, enabled=False):
            share = _saturated_share(activation_of(module), local(tensor), self.channels_first)
            if tensor.grad_fn is None or identity != self.last[0]:
                self.last = identity, []
                variance = measured(local(tensor)).variance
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
                mean_square = measured(local(gradient)).mean_square
                for call in calls:
                    call.row = call.row._replace(gradient_variance=mean_square)

        # An in-place activation on a view would cut the view's own hook out of the graph.
        base, _ = _compat.view_chain(tensor)
        watched = base if base.numel() == tensor.numel() else tensor
        if watched.grad_fn is not None:
            watched.register_hook(note)


def _backward(output: Any) -> None:
    loss = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
    if isinstance(loss, Tensor):
        if loss.requires_grad:
            loss.sum().backward()
        return
    if not (tensors := float_tensors(output)):
        raise TypeError(f"the model returned no float tensor, but {type(output).__name__}")
    if tensors := [tensor for tensor in tensors if tensor.requires_grad]:
        noise = [
            normal(out=torch.empty_like(t), rng=Key(0).child(n)) for n, t in enumerate(tensors)
        ]
        torch.autograd.backward(tensors, noise)


def run(model: nn.Module, args: Any, kwargs: Any) -> tuple[list[Call], list[str]]:
    """Return each module's call, in the order they ended, and the parameters with no gradient."""
    watcher = _Watcher()
    names = {module: name for name, module in reversed(list(named_layers(model)))}
    with torch.inference_mode(False), torch.enable_grad(), unchanged(model) as guarding_weights:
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
            hooks.enter_context(guarding_weights)
            output = model(*args, **kwargs)
        _backward(output)
        return watcher.calls, [
            name for tensor, name in reversed(trainable.items()) if tensor.grad is None
        ]
