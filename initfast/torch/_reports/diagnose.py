"""Judges a model by its weights, and by the signals of one pass."""

import math
from typing import Any

from torch import nn

from ..._api.diagnosis import KEEP, Diagnosis, is_saturated
from ..._weights.layouts import fans
from .. import _compat, _layers
from .._lazy import logs
from .._modules import Held, check_module, held_tensors, tie_of
from . import passes
from .advice import Trouble, advise, size_of
from .describe import Description, describe
from .moments import measured
from .passes import Call, activation_of
from .unchanged import local

# docs/checking.md gives the reasons for these.
_LARGEST_RATIO = 25  # of a weight's size to 1/√fan_in
_LARGEST_LOOKUP = 10  # of an embedding's standard deviation, or a norm's gain
_LARGEST_INPUT = 10
_GROWTH_LIMIT = 1e4
_GRADIENT_GROWTH_LIMIT = 1e8
_LEAST_VARIANCE = 1e-6


def _found(description: Description, kind: str, members: list[Held]) -> list[Held]:
    names = {name for each in description.findings if each.kind == kind for name in each.names}
    return [held for held in members if held.name in names]


def _broken(description: Description, parameters: list[Held]) -> Trouble | None:
    if found := _found(description, "not_finite", parameters):
        known = [held for held in found if _is_weight(held) or _layers.is_bias(held)]
        return Trouble("exploding", found[0].path, f"{found[0].name} is not finite", known, True)
    if found := _found(description, "symmetric", parameters):
        return Trouble("symmetric", found[0].path, "its units start alike", found, True)
    return None


def _is_weight(held: Held) -> bool:
    return _layers.is_matrix(held) or _layers.is_gain(held)


def _too_large(description: Description, weights: list[Held], calls: list[Call]) -> Trouble | None:
    """A later norm would hide such a layer from the signals, but not from the optimizer."""
    rows = {call.row.name: call.row for call in calls}

    def ratio(held: Held) -> float:
        # A parametrization is a module, whose output is the weight.
        row = rows.get(held.name.removesuffix(".original")) if _layers.derived(held) else None
        if row and len(row.shape) == held.tensor.ndim and (layout := _layers.layout_of(held)):
            return math.sqrt(row.variance * fans(row.shape, layout)[0])
        return description[held.name].ratio or 0

    def is_too_large(held: Held) -> bool:
        if not _layers.is_matrix(held):
            return not size_of(description[held.name]) <= _LARGEST_LOOKUP
        is_lookup = isinstance(held.owner, _layers.EMBEDDINGS)
        return not ratio(held) <= (_LARGEST_LOOKUP if is_lookup else _LARGEST_RATIO)

    if found := list(filter(is_too_large, weights)):
        return Trouble("exploding", found[0].path, "its weights are far too large", found, True)
    return None


def _saturated(calls: list[Call], dense: list[Held], too_large: Trouble | None) -> Trouble | None:
    feeding, is_idle = None, False
    for number, call in enumerate(calls):
        if call.row.has_weights:
            # A gate gets only zeros from a residual branch that starts at zero on purpose.
            feeding, is_idle = call, number > 0 and not calls[number - 1].row.variance
        share, activation = call.row.saturated, activation_of(call.module)
        if share and activation and feeding and not is_idle and is_saturated(share, activation):
            state = "never fire" if activation == "relu" else "are flat"
            cause = f"{share:.0%} of the units of {call.row.name} {state}"
            if too_large and any(each.row.name == too_large.culprit for each in calls[:number]):
                return too_large._replace(
                    verdict="saturated", cause=f"{too_large.cause}, and {cause}"
                )
            return Trouble("saturated", feeding.row.name, cause, dense)
    return None


def _odd_batch(args: Any, kwargs: Any) -> str | None:
    """Return what is wrong with the first input, which no initialization would mend."""
    first = next(iter((*args, *kwargs.values())), None)
    for tensor in passes.float_tensors(first)[:1]:
        size = math.sqrt(measured(local(tensor)).mean_square)
        if not size <= _LARGEST_INPUT and tensor.numel():
            return f"values of size {size:.3g}" if math.isfinite(size) else "NaN or infinity"
    return None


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


def _exploding(layers: list[Call], dense: list[Held]) -> Trouble | None:
    start = max(1.0, layers[0].row.variance)
    if not all(call.row.variance <= _GROWTH_LIMIT * start for call in layers):
        first = next(c for c in layers if not c.row.variance <= math.sqrt(_GROWTH_LIMIT) * start)
        return Trouble("exploding", first.row.name, "the signal grows from here on", dense)
    # Scaled by the signal, since a norm after a small signal enlarges the gradient harmlessly.
    end = max(_gradient(call) * max(1.0, call.row.variance) for call in _ends(layers)[1])
    for call in reversed(layers):
        size = _gradient(call) * call.row.variance
        if not math.isfinite(size) or size > _GRADIENT_GROWTH_LIMIT * end > 0:
            return Trouble(
                "exploding", call.row.name, "the gradient grows on its way back to here", []
            )
    return None


def _vanishing(layers: list[Call], dense: list[Held]) -> Trouble | None:
    # Exact zeros, forward or backward, come from a layer of zeros elsewhere.
    if live := [call for call in layers if call.row.variance]:
        end = max(call.row.variance for call in _ends(live)[1])
        if max(call.row.variance for call in live) < _LEAST_VARIANCE:
            return Trouble("vanishing", live[0].row.name, "the signal starts too small", dense)
        reference = min(live[0].row.variance, 1)
        if end < reference / _GROWTH_LIMIT:
            first = next(c for c in live if c.row.variance < reference / math.sqrt(_GROWTH_LIMIT))
            return Trouble("vanishing", first.row.name, "the signal shrinks from here on", dense)
    # The head is left out: how small it is, or what it reads, scales all other gradients alike.
    if reached := [call for call in layers if _gradient(call)][:-1]:
        early, late = _ends(reached)
        end, last = max(map(_gradient, late)), _positions(reached[-1])

        def share(call: Call) -> float:  # pooling over n positions divides a gradient's sum by n
            return _gradient(call) * max(1, _positions(call) / last) / end

        if max(map(share, early)) < 1 / _GROWTH_LIMIT:
            strong = next(
                i for i, call in enumerate(reached) if share(call) >= 1 / math.sqrt(_GROWTH_LIMIT)
            )
            cause = "the gradient shrinks on its way back from here"
            return Trouble("vanishing", reached[strong].row.name, cause, dense)
    return None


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

    order = {call.row.name: n for n, call in reversed(list(enumerate(calls)))}
    firsts: dict[Any, Held] = {}
    for held in (held for held in members if held.is_parameter):
        firsts.setdefault(tie_of(held.tensor), held)
    parameters = sorted(firsts.values(), key=lambda held: order.get(held.path, len(calls)))
    weights = list(filter(_is_weight, parameters))
    dense = [
        held
        for held in filter(_layers.is_matrix, weights)
        if not isinstance(held.owner, _layers.EMBEDDINGS)
    ]

    too_large = _too_large(description, weights, calls)
    trouble = _broken(description, parameters) or _saturated(calls, dense, too_large) or too_large
    if trouble is None and (layers := [call for call in calls if call.row.has_weights]):
        # A layer of zeros is meant, and its output says nothing: it is its bias.
        drawn = {held.path for held in weights if size_of(description[held.name])}
        zeroed = {held.path for held in dense} - drawn
        live = [call for call in layers if call.row.name not in zeroed]
        trouble = _exploding(layers, dense) or _vanishing(live, dense)
    rows = tuple(call.row for call in calls)
    if trouble is None:
        return Diagnosis(rows, "healthy", KEEP, no_gradient=tuple(no_gradient))
    rules: dict[Any, Any] = {}
    if not trouble.is_in_the_weights and (oddity := _odd_batch(args, kwargs)):
        advice = f"{trouble.cause}, but the batch has {oddity}; normalize it first"
    else:
        advice, rules = advise(trouble, members, description, calls)
    return Diagnosis(rows, trouble.verdict, advice, trouble.culprit, rules, tuple(no_gradient))
