"""Which tensors each rule selects, and how it acts. Every error here comes before a write."""

import difflib
import fnmatch
import functools
import inspect
import re
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from .._api import constants, plain, scaled, structured
from .._weights.recipes import NO_KEY
from . import _compat, _layers
from ._modules import Held, named_layers
from ._targets import whole_shape

Rules = Mapping[Any, Callable[..., Any]]  # from selectors

# The core's initializers, with their keywords.
_CORE = {
    function: inspect.signature(function).parameters
    for module in (constants, plain, scaled, structured)
    for name, function in inspect.getmembers(module, inspect.isfunction)
    if function.__module__ == module.__name__ and not name.startswith("_")
}
_NOT_RANDOM = {
    constants.constant,
    constants.zeros,
    constants.ones,
    structured.identity,
    structured.dirac,
}


class Step(NamedTuple):
    """A rule's work on one tensor."""

    held: Held  # the first place that holds it
    options: dict[str, Any]  # for a core initializer


class Rule(NamedTuple):
    selector: Any
    action: Callable[..., Any]
    core: Callable[..., Any] | None  # the initializer behind the action, if it is the core's
    steps: list[Step]

    @property
    def draws(self) -> bool:
        return self.core not in _NOT_RANDOM


def label(selector: Any) -> str:
    if isinstance(selector, tuple):
        return f"({', '.join(map(label, selector))})"
    return selector.__name__ if isinstance(selector, type) else repr(selector)


def _will_be(layer: nn.Module, kind: type) -> bool:
    return issubclass(getattr(layer, "cls_to_become", None) or type(layer), kind)


class _Model:
    def __init__(self, model: nn.Module, members: list[Held]) -> None:
        self.layers = list(named_layers(model))
        self.members = members
        self.by_layer: dict[str, list[Held]] = {}
        for held in members:
            self.by_layer.setdefault(held.path, []).append(held)
        self.computed = [
            (layer, f"{path}.{attribute}".lstrip("."))
            for path, layer in self.layers
            for attribute in _layers.computed_weights(layer)
        ]
        self.lazy = [
            (layer, f"{path}.{attribute}".lstrip("."))
            for path, layer in self.layers
            for attribute, parameter in _compat.own_tensors(layer)[0].items()
            if nn.parameter.is_lazy(parameter)
        ]

    def select(self, selector: Any) -> list[Held]:
        if isinstance(selector, tuple | types.UnionType):
            return [
                held
                for each in typing.get_args(selector) or cast(Any, selector)
                for held in self.select(each)
            ]
        if isinstance(selector, str):
            matches = re.compile(fnmatch.translate(selector)).match
            computed = [name for _, name in self.computed if matches(name)]
            lazy = [name for _, name in self.lazy if matches(name)]
            found = [held for held in self.members if matches(held.name)]
            # "*.bias" must not clear an attention mask of that name.
            selected = [held for held in found if held.is_parameter] or found
        elif isinstance(selector, type) and issubclass(selector, nn.Module):
            computed = [name for layer, name in self.computed if isinstance(layer, selector)]
            computed = [name for name in computed if "bias" not in name.rpartition(".")[2]]
            lazy = [name for layer, name in self.lazy if _will_be(layer, selector)]
            paths = dict.fromkeys(
                path for path, layer in self.layers if isinstance(layer, selector)
            )
            selected = [
                held for path in paths for held in _layers.own_weights(self.by_layer.get(path, []))
            ]
        else:
            raise TypeError(
                f"a rule selects by a name pattern or a layer class, not by {selector!r}"
            )
        if lazy:
            raise ValueError(
                f"the rule for {label(selector)} selects {lazy[0]}, which belongs to a lazy layer "
                "and has no shape yet; call the model once first"
            )
        if computed:
            raise ValueError(
                f"the rule for {label(selector)} selects {computed[0]}, which is computed from "
                "other parameters, as under weight norm. Initialize the layer before "
                "parametrizing it, or select those parameters by name."
            )
        return selected

    def nearest(self, selector: Any) -> str:
        if isinstance(selector, str):
            # Endings are compared too, since a pattern usually starts with a wildcard.
            wanted, length = selector.strip("*."), selector.strip("*.").count(".") + 1
            names = {held.name: held.name for held in self.members[:5000]}
            names |= {".".join(name.split(".")[-length:]): name for name in reversed(names)}
            close = [names[each] for each in difflib.get_close_matches(wanted, names, 3, cutoff=0)]
            return f"the nearest names are {', '.join(dict.fromkeys(close))}"
        kinds = sorted({type(held.owner).__name__ for held in self.members if held.is_parameter})
        return f"the layers that have weights of their own are {', '.join(kinds)}"


def _options(action: Any, core: Any, held: Held) -> dict[str, Any]:
    given = getattr(action, "keywords", {})
    if "layout" not in _CORE[core] or "layout" in given or given.get("fans") is not None:
        return {}
    if (layout := _layers.layout_of(held)) is None:
        raise ValueError(
            f"{held.name} has shape {whole_shape(held.tensor)}, and initfast does not know which "
            f"axes of a {type(held.owner).__name__} are its inputs. Give the rule a layout=, as in "
            f"functools.partial(initfast.{core.__name__}, layout=initfast.Layout(...))."
        )
    # To the orthogonal schemes, an embedding is the matrix that it looks like.
    return {} if layout is _layers.LOOKUP and "fans" not in _CORE[core] else {"layout": layout}


def _rehearse(rule: Rule) -> None:
    """Let a core initializer check its arguments, once for each kind of tensor."""
    if taken := {"out", "rng", "size", "region"} & set(getattr(rule.action, "keywords", ())):
        raise TypeError(
            f"the rule for {label(rule.selector)} must leave {taken.pop()}= to initialize"
        )
    kinds = {
        (whole_shape(held.tensor), held.tensor.dtype, options.get("layout")): (held, options)
        for held, options in reversed(rule.steps)
    }
    for (shape, dtype, _), (held, options) in kinds.items():
        try:
            rule.action(out=torch.empty(shape, dtype=dtype, device="meta"), rng=NO_KEY, **options)
        except (TypeError, ValueError) as error:
            raise type(error)(
                f"the rule for {label(rule.selector)} cannot fill {held.name}: {error}"
            ) from None


def plan(
    model: nn.Module, members: list[Held], transposes: dict[Tensor, Tensor], rules: Rules
) -> list[Rule]:
    if not rules:
        raise ValueError("there are no rules")
    index, planned = _Model(model, members), []
    first_places: dict[Tensor, Held] = {}
    for held in members:
        first_places.setdefault(held.tensor, held)
    for selector, action in rules.items():
        if not callable(action):
            raise TypeError(
                f"the action for {label(selector)} must be a function, such as initfast.he_normal "
                f"or torch.nn.init.zeros_, not {type(action).__name__}"
            )
        if not (selected := index.select(selector)):
            raise ValueError(
                f"the rule for {label(selector)} matches nothing; {index.nearest(selector)}"
            )
        function = action.func if isinstance(action, functools.partial) else action
        core = function if inspect.isfunction(function) and function in _CORE else None
        once: dict[Tensor, Held] = {}
        for held in selected:
            once.setdefault(transposes.get(held.tensor, held.tensor), first_places[held.tensor])
        steps = [Step(held, _options(action, core, held) if core else {}) for held in once.values()]
        planned.append(rule := Rule(selector, action, core, steps))
        if core:
            _rehearse(rule)
    return planned
