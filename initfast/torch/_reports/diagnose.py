"""Judges a model by its weights, and by the signals of one pass."""

import collections
import glob
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import nn

from ..._api.activations import for_activation
from ..._api.constants import ones
from ..._api.diagnosis import KEEP, Diagnosis, Verdict, is_saturated
from ..._api.tables import listed
from .. import _compat, _layers
from .._lazy import logs
from .._modules import Held, check_module, held_tensors
from . import passes
from .describe import Description, describe
from .passes import Call, activation_of

# docs/checking.md gives the reasons for these.
_LARGEST_RATIO = 25  # of a weight's size to 1/√fan_in
_LARGEST_LOOKUP = 10  # of an embedding's standard deviation, or a norm's gain
_GROWTH_LIMIT = 1e4
_GRADIENT_GROWTH_LIMIT = 1e8
_LEAST_VARIANCE = 1e-6

_ACTIVATIONS = ["sigmoid", "tanh", "selu", "relu", "gelu", "silu", "mish", "elu"]


class _Trouble(NamedTuple):
    verdict: Verdict
    culprit: str
    cause: str
    weights: list[Held]  # to draw again


def _symmetric(description: Description, weights: list[Held]) -> _Trouble | None:
    names = {
        name for each in description.findings if each.kind == "symmetric" for name in each.names
    }
    if found := [held for held in weights if held.name in names]:
        return _Trouble("symmetric", found[0].path, "its units start alike", found)
    return None


def _too_large(description: Description, weights: list[Held]) -> _Trouble | None:
    """A later norm would hide such a layer from the signals, but not from the optimizer."""

    def is_too_large(held: Held) -> bool:
        entry = description[held.name]
        if not _layers.is_matrix(held):
            return (
                _layers.is_norm(held.owner)
                and not math.hypot(entry.mean or 0, entry.std or 0) <= _LARGEST_LOOKUP
            )
        limit = _LARGEST_LOOKUP if isinstance(held.owner, _layers.EMBEDDINGS) else _LARGEST_RATIO
        return entry.ratio is not None and not entry.ratio <= limit

    if found := list(filter(is_too_large, weights)):
        return _Trouble("exploding", found[0].path, "its weights are far too large", found)
    return None


def _saturated(calls: list[Call], weights: list[Held]) -> _Trouble | None:
    feeding = None
    for call in calls:
        feeding = call if call.row.has_weights else feeding
        share, activation = call.row.saturated, activation_of(call.module)
        if share and activation and feeding and is_saturated(share, activation):
            state = "never fire" if activation == "relu" else "are flat"
            cause = f"{share:.0%} of the units of {call.row.name} {state}"
            return _Trouble("saturated", feeding.row.name, cause, _dense(weights))
    return None


def _dense(weights: list[Held]) -> list[Held]:
    matrices = filter(_layers.is_matrix, weights)
    return [held for held in matrices if not isinstance(held.owner, _layers.EMBEDDINGS)]


def _positions(call: Call) -> int:
    is_convolution = isinstance(call.module, (*_layers.CONVOLUTIONS, *_layers.TRANSPOSED))
    return math.prod(call.row.shape[2:] if is_convolution else call.row.shape[1:-1])


def _gradient(call: Call) -> float:
    """A gradient spreads over a layer's units, so it is their sum that should hold steady."""
    return (call.row.gradient_variance or 0) * math.prod(call.row.shape)


def _ends(layers: list[Call]) -> tuple[list[Call], list[Call]]:
    """Return the first and last quarter. The largest figure in each is the main path's, and
    not that of a residual branch, which may be small on purpose."""
    quarter = -(-len(layers) // 4)
    return layers[:quarter], layers[len(layers) - quarter :]


def _exploding(layers: list[Call], weights: list[Held]) -> _Trouble | None:
    start = max(1.0, layers[0].row.variance)
    if not all(call.row.variance <= _GROWTH_LIMIT * start for call in layers):
        first = next(c for c in layers if not c.row.variance <= math.sqrt(_GROWTH_LIMIT) * start)
        return _Trouble(
            "exploding", first.row.name, "the signal grows from here on", _dense(weights)
        )
    # Scaled by the signal, since a norm after a small signal enlarges the gradient harmlessly.
    end = max(_gradient(call) * max(1.0, call.row.variance) for call in _ends(layers)[1])
    for call in reversed(layers):
        size = _gradient(call) * call.row.variance
        if not math.isfinite(size) or size > _GRADIENT_GROWTH_LIMIT * end > 0:
            return _Trouble(
                "exploding", call.row.name, "the gradient grows on its way back to here", []
            )
    return None


def _vanishing(layers: list[Call], weights: list[Held]) -> _Trouble | None:
    # A layer of zeros is meant, and so is the zero gradient behind it.
    if live := [call for call in layers if call.row.variance]:
        start, end = (max(call.row.variance for call in calls) for calls in _ends(live))
        if max(call.row.variance for call in live) < _LEAST_VARIANCE:
            return _Trouble(
                "vanishing", live[0].row.name, "the signal starts too small", _dense(weights)
            )
        if end < min(start, live[0].row.variance, 1) / _GROWTH_LIMIT:
            first = next(
                c
                for c in live
                if c.row.variance < min(live[0].row.variance, 1) / math.sqrt(_GROWTH_LIMIT)
            )
            return _Trouble(
                "vanishing", first.row.name, "the signal shrinks from here on", _dense(weights)
            )
    if reached := [call for call in layers if _gradient(call)]:
        early, late = _ends(reached)
        end, last = max(map(_gradient, late)), _positions(reached[-1])

        def share(call: Call) -> float:  # pooling over n positions divides a gradient's sum by n
            return _gradient(call) * max(1, _positions(call) / last) / end

        if max(map(share, early)) < 1 / _GROWTH_LIMIT:
            strong = next(
                i for i, call in enumerate(reached) if share(call) >= 1 / math.sqrt(_GROWTH_LIMIT)
            )
            cause = "the gradient shrinks on its way back from here"
            return _Trouble("vanishing", reached[strong].row.name, cause, _dense(weights))
    return None


def _scheme(calls: list[Call]) -> Callable[..., Any]:
    """Return the initializer for the activation that the model uses most."""
    kinds = (call.row.kind.lower() for call in calls if not call.row.has_weights)
    names = [next((name for name in _ACTIVATIONS if name in kind), None) for kind in kinds]
    counts = collections.Counter(filter(None, names))
    return for_activation(counts.most_common(1)[0][0] if counts else "linear")


def _rules(
    model: nn.Module, weights: list[Held], chosen: list[Held], scheme: Callable[..., Any]
) -> dict[Any, Any]:
    """Return rules that draw the chosen weights again, by class where that selects no others."""
    names, owners = {held.name for held in chosen}, {held.owner for held in chosen}
    # A class also selects its subclasses, and every weight of each layer.
    others = {held.owner for held in weights if held.name not in names}
    others |= set(model.modules()) - owners
    whole_classes = {
        kind
        for kind in set(map(type, owners))
        if len(chosen) > 1 and getattr(nn, kind.__name__, None) is kind
        if not any(isinstance(layer, kind) for layer in others)
    }
    rules: dict[Any, Any] = {}
    for held in chosen:
        selector = type(held.owner) if type(held.owner) in whole_classes else glob.escape(held.name)
        rules[selector] = scheme if _layers.is_matrix(held) else ones
    return rules


def _advice(
    model: nn.Module, weights: list[Held], trouble: _Trouble, calls: list[Call]
) -> tuple[str, dict[Any, Any]]:
    norms = (call.module for call in calls if isinstance(call.module, _layers.BATCH_NORMS))
    is_widespread = len(trouble.weights) > 1 and trouble.verdict != "symmetric"
    if is_widespread and not all(norm.training for norm in norms):
        return f"{trouble.cause}, with batch norm in eval mode; call model.train() first", {}

    scheme, remedies = _scheme(calls), []
    known = [h for h in trouble.weights if not _layers.is_matrix(h) or _layers.layout_of(h)]
    plain = [held for held in known if not _layers.normalized(held)]
    if rules := _rules(model, weights, plain, scheme):
        keys = (f"nn.{key.__name__}" if isinstance(key, type) else repr(key) for key in rules)
        actions = (f"initfast.{action.__name__}" for action in rules.values())
        spelled = map(": ".join, zip(keys, actions, strict=True))
        text = f"{{{', '.join(spelled)}}}" if len(rules) <= 4 else "diagnosis.rules"
        remedies.append(f"try initfast.torch.initialize(model, {text}, seed=0)")
    # To draw such a weight's direction again would leave its size as it is.
    if paths := [held.path or "the layer" for held in known if _layers.normalized(held)]:
        remedies.append(
            f"initialize {listed(paths)} with initfast.{scheme.__name__} "
            "before applying weight or spectral norm"
        )
    remedy = ", and ".join(remedies) or "this network needs skip connections or less depth"
    return f"{trouble.cause}; {remedy}", rules


def diagnose(model: nn.Module, /, *args: Any, **kwargs: Any) -> Diagnosis:
    """Run one forward and backward pass, and judge the model's initialization by it.

    The model is called with these arguments, in its present mode. The backward pass starts from the
    output's `loss` if it has one, and otherwise from a fixed random gradient. Weights, gradients,
    buffers and generators are left as they were. On a sharded model, every rank must call this.

    Examples
    --------
    >>> pairs = ((torch.nn.Linear(64, 64), torch.nn.ReLU()) for _ in range(20))
    >>> model, batch = torch.nn.Sequential(*sum(pairs, ())), torch.randn(32, 64)
    >>> (diagnosis := initfast.torch.diagnose(model, batch)).verdict
    'vanishing'
    >>> model = initfast.torch.initialize(model, diagnosis.rules, seed=0)
    >>> initfast.torch.diagnose(model, batch).verdict
    'healthy'
    """
    check_module(model)
    if _compat.is_deepspeed_engine(model):  # whose own backward pass would count as a step's
        model = model.get_submodule("module")
    if any(map(nn.parameter.is_lazy, model.parameters())):
        raise ValueError(
            "the model has lazy layers, which a pass would initialize; call it once first"
        )
    members = _layers.as_their_layers_hold(model, list(held_tensors(model, attributes=False)))
    if any(held.tensor.is_meta or logs.is_waiting(held.tensor) for held in members):
        raise ValueError("the model has no values yet; call materialize first, or use describe")
    description = describe(model)
    calls, no_gradient = passes.run(model, args, kwargs)

    first_places: dict[Any, Held] = {}
    for held in members:
        if held.is_parameter and (_layers.is_matrix(held) or _layers.is_gain(held)):
            first_places.setdefault(held.tensor, held)
    order = {call.row.name: n for n, call in reversed(list(enumerate(calls)))}
    weights = sorted(first_places.values(), key=lambda held: order.get(held.path, len(calls)))
    layers = [call for call in calls if call.row.has_weights]

    too_large, saturated = _too_large(description, weights), _saturated(calls, weights)
    if too_large and saturated and order.get(too_large.culprit, 0) <= order[saturated.culprit]:
        cause = f"{too_large.cause}, and {saturated.cause}"
        saturated = too_large._replace(verdict="saturated", cause=cause, weights=saturated.weights)
    trouble = _symmetric(description, weights) or saturated or too_large
    if trouble is None and layers:
        trouble = _exploding(layers, weights) or _vanishing(layers, weights)
    rows = tuple(call.row for call in calls)
    if trouble is None:
        return Diagnosis(rows, "healthy", KEEP, no_gradient=tuple(no_gradient))
    advice, rules = _advice(model, weights, trouble, calls)
    return Diagnosis(rows, trouble.verdict, advice, trouble.culprit, rules, tuple(no_gradient))
