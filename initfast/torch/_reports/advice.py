"""What to do about a model's trouble, in words and as rules for `initialize`."""

import collections
import functools
import glob
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import nn

from ..._api.activations import for_activation
from ..._api.constants import ones, zeros
from ..._api.diagnosis import Verdict
from ..._api.scaled import lecun_normal
from ..._api.tables import listed
from .. import _layers
from .._modules import Held, tie_of
from .describe import Description, Entry
from .passes import Call

_ACTIVATIONS = ["sigmoid", "tanh", "selu", "relu", "gelu", "silu", "mish", "elu"]
# Some biases are large on purpose, as a detector's prior is. One that saturates may be less so.
_LARGEST_BIAS, _LARGEST_SATURATING_BIAS = 10, 1
_MOST_SPELLED = 4  # rules, in a sentence


class Trouble(NamedTuple):
    verdict: Verdict
    culprit: str
    cause: str
    weights: list[Held]  # to draw again
    is_in_the_weights: bool = False  # and not only in what they did to this batch


def size_of(entry: Entry) -> float:
    """Return the root mean square."""
    return math.hypot(entry.mean or 0, entry.std or 0)


def _scheme(calls: list[Call]) -> Callable[..., Any]:
    """Return the initializer for the activation that the model uses most."""
    kinds = (call.row.kind.lower() for call in calls if not call.row.has_weights)
    names = [next((name for name in _ACTIVATIONS if name in kind), None) for kind in kinds]
    counts = collections.Counter(filter(None, names))
    return for_activation(counts.most_common(1)[0][0] if counts else "linear")


def _whole_classes(members: list[Held], chosen: list[Held]) -> set[type]:
    """Return those of torch's classes that would select some of these weights, and no others."""
    names = {held.name for held in chosen}
    by_layer: dict[nn.Module, list[Held]] = {}
    for held in members:
        by_layer.setdefault(held.owner, []).append(held)
    others = [
        layer
        for layer, own in by_layer.items()
        if _layers.computed_weights(layer)
        or not names.issuperset(held.name for held in _layers.own_weights(own))
    ]
    kinds = {type(held.owner) for held in chosen} if len(chosen) > 1 else set()
    stock = (kind for kind in kinds if getattr(nn, kind.__name__, None) is kind)
    return {kind for kind in stock if not any(isinstance(layer, kind) for layer in others)}


def _rules(members: list[Held], chosen: list[Held], scheme: Callable[..., Any]) -> dict[Any, Any]:
    heads = {tie_of(held.tensor) for held in members if isinstance(held.owner, nn.Linear)}
    classes, rules = _whole_classes(members, chosen), dict[Any, Any]()
    for held in chosen:
        name, kind = glob.escape(held.name), type(held.owner)
        if _layers.is_bias(held):
            rules[name] = zeros
        elif isinstance(held.owner, _layers.EMBEDDINGS) and tie_of(held.tensor) in heads:
            # As a lookup it would get a variance of 1, which is far too much for an output layer.
            rules[name] = functools.partial(lecun_normal, layout="out_in")
        else:
            rules[kind if kind in classes else name] = scheme if _layers.is_matrix(held) else ones
    return rules


def _spelled(rules: dict[Any, Any]) -> str:
    if len(rules) > _MOST_SPELLED or not all(hasattr(each, "__name__") for each in rules.values()):
        return "diagnosis.rules"
    keys = (f"nn.{key.__name__}" if isinstance(key, type) else repr(key) for key in rules)
    pairs = zip(keys, rules.values(), strict=True)
    return "{" + ", ".join(f"{key}: initfast.{action.__name__}" for key, action in pairs) + "}"


def _needs_training_mode(members: list[Held]) -> bool:
    """Batch norm's statistics, and the older spectral norm's vectors, start as placeholders."""
    layers = {
        held.owner
        for held in members
        if isinstance(held.owner, _layers.BATCH_NORMS) or held.attribute.endswith("weight_u")
    }
    return bool(layers) and not any(layer.training for layer in layers)


def advise(
    trouble: Trouble, members: list[Held], description: Description, calls: list[Call]
) -> tuple[str, dict[Any, Any]]:
    """Return the advice, and its rules."""
    if not trouble.is_in_the_weights and _needs_training_mode(members):
        return f"{trouble.cause}, with its norms in eval mode; call model.train() first", {}

    direct, indirect = [], []
    for held in trouble.weights:
        derived, is_zero = _layers.derived(held), not size_of(description[held.name])
        if is_zero and not trouble.is_in_the_weights and held.path != trouble.culprit:
            continue  # as LoRA's B is, on purpose
        if derived and not derived.keeps_scale:
            # Without a magnitude, the scale may be divided out, as by spectral norm.
            indirect += [held] if derived.magnitude or trouble.is_in_the_weights else []
        elif not _layers.is_matrix(held) or _layers.layout_of(held):
            direct.append(held)
    limit = _LARGEST_SATURATING_BIAS if trouble.verdict == "saturated" else _LARGEST_BIAS
    own = (held for held in members if held.path == trouble.culprit and held.is_parameter)
    direct += [h for h in own if _layers.is_bias(h) and size_of(description[h.name]) > limit]

    scheme, remedies = _scheme(calls), []
    if rules := _rules(members, direct, scheme):
        remedies.append(f"try initfast.torch.initialize(model, {_spelled(rules)}, seed=0)")
    if paths := listed([held.path or "the layer" for held in indirect]):
        remedies.append(f"initialize {paths} with initfast.{scheme.__name__} before parametrizing")
    remedy = ", and ".join(remedies) or "this network needs skip connections or less depth"
    return f"{trouble.cause}; {remedy}", rules
