"""Initializes a model by rules, or by its own code, with each tensor's values keyed by its name."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._weights.keys import Key, RngLike
from . import _compat, _layers, _rules
from ._defer import recording
from ._lazy import logs
from ._lazy.geometry import Geometry
from ._lazy.history import Blank
from ._lazy.naming import Named, Naming
from ._loading import restore_ties
from ._materialize import checked_device, follow_inner_device, is_unwritten, materialize
from ._memory import CPU, with_index
from ._modules import (
    Held,
    Model,
    check_module,
    check_not_flattened,
    held_tensors,
    kept_by,
    named_layers,
    tie_of,
)
from ._rules import Rule, Rules
from ._targets import held_parts


def _meta_tensors(model: nn.Module, members: list[Held]) -> list[Tensor]:
    """Return the members that are on the meta device, and the views of them that layers keep."""
    if not (tensors := [held.tensor for held in members if held.tensor.is_meta]):
        return []

    def storages(tensor: Tensor) -> set[Any]:
        return {each.untyped_storage() for each in _compat.stored_tensors(tensor)}

    own = set().union(*map(storages, tensors))
    kept = (value for _, layer in named_layers(model) for value in kept_by(layer))
    views = (each for each in kept if isinstance(each, Tensor) and storages(each) & own)
    return list(dict.fromkeys([*tensors, *views]))


@contextlib.contextmanager
def _meta_as_deferred(tensors: list[Tensor], device: Any, build: logs.Build) -> Iterator[None]:
    """Make meta tensors deferred and unwritten. If the block fails, they are meta again."""
    storages: dict[Any, Any] = {}
    undo: list[tuple[Tensor, Tensor, Tensor]] = []
    with _compat.plainly():
        for tensor in tensors:
            mesh = getattr(tensor, "device_mesh", None)
            own_device = CPU if mesh is None else mesh.device_type
            for inner in (each for each in _compat.inner_tensors(tensor) if each.is_meta):
                geometry, meta = Geometry.of(inner), inner.untyped_storage()
                if meta not in storages:
                    place, blank = device or with_index(own_device), Blank(meta.nbytes())
                    first, _ = logs.new_tensor(geometry, place, build, True, blank)
                    storages[meta] = first.untyped_storage()
                undo.append((tensor, inner, inner.data))
                logs.become(inner, logs.alias(storages[meta], geometry))
                follow_inner_device(tensor)
        build.storages.clear()  # one that the model's code replaces needs no memory
    try:
        yield
    except BaseException:
        with _compat.plainly():
            for outer, inner, on_meta in undo:
                logs.become(inner, on_meta)
                follow_inner_device(outer)
        raise


class _Ties(NamedTuple):
    members: list[Held]  # with one object for each view
    twins: list[tuple[Tensor, Tensor]]  # each other object for a view, and that one
    transposes: dict[Tensor, Tensor]  # from a view to an earlier one that it is a transpose of


def _is_same_view(first: Tensor, second: Tensor) -> bool:
    return first is second or (first.shape, first.stride()) == (second.shape, second.stride())


def _ties(members: list[Held]) -> _Ties:
    """Loading with ``assign=True``, for one, leaves different objects over the same memory."""
    ties, views = _Ties([], [], {}), dict[Any, list[Tensor]]()
    for held in members:
        tensor = held.tensor
        earlier = views.setdefault((tie_of(tensor), held.kind), [])
        if same := [each for each in earlier if _is_same_view(each, tensor)]:
            if same[0] is not tensor:
                ties.twins.append((tensor, same[0]))
                held = held._replace(tensor=same[0])
        else:
            if earlier:
                ties.transposes[tensor] = earlier[0]
            earlier.append(tensor)
        ties.members.append(held)
    return ties


def _shard_shape(tensor: Any) -> torch.Size | None:
    if _compat.is_dtensor(tensor) and not all(each.is_replicate() for each in tensor.placements):
        return _compat.local_tensor(tensor).shape
    return None


def _register(naming: Naming, tensor: Tensor, named: Named) -> None:
    for inner in _compat.stored_tensors(tensor):
        naming.add(inner, named)


def _zero_padding(members: list[Held], selected: set[Tensor]) -> list[Callable[[], Any]]:
    """Return a function for each padding row that is zero, or unwritten, which clears it again."""

    def rows(tensor: Tensor, row: int) -> list[Tensor]:
        parts = ((row - box.start[0], values) for box, values in held_parts(tensor))
        return [values[at] for at, values in parts if 0 <= at < len(values)]

    def clear(tensor: Tensor, row: int) -> Callable[[], Any]:
        return lambda: [part.zero_() for part in rows(tensor, row)]

    padded = [
        (held.tensor, held.owner.padding_idx)
        for held in members
        if isinstance(held.owner, _layers.EMBEDDINGS) and held.attribute == "weight"
        if held.owner.padding_idx is not None
    ]
    ties = set(map(tie_of, selected)) if padded else ()
    return [
        clear(*each)
        for each in padded
        if tie_of(each[0]) in ties and not any(p.float().nan_to_num().any() for p in rows(*each))
    ]


def _apply_function(rule: Rule, naming: Naming, names: dict[Tensor, Named]) -> None:
    has_written = False
    for held, _ in rule.steps:
        tensor, named = held.tensor, names[held.tensor]
        with _compat.gathered_if_partitioned(tensor), _compat.watched():
            naming.current, naming.by_storage, named.was_written = named, {}, False
            with _compat.no_torch_function():
                _register(naming, tensor, named)
                storages = list(naming.by_storage)
            rule.action(tensor)
            own = [inner.untyped_storage() for inner in _compat.inner_tensors(tensor)]
            has_written |= named.was_written or own != storages or not tensor.numel()
    if not has_written:
        raise ValueError(
            f"the action for {_rules.label(rule.selector)} wrote nothing. It must change the "
            "tensor in place, as w.mul_(2) does and w * 2 does not."
        )


def _apply_rules(
    rules: list[Rule], members: list[Held], naming: Naming, names: dict[Tensor, Named]
) -> None:
    selected = {step.held.tensor for rule in rules for step in rule.steps}
    clear_padding = _zero_padding(members, selected)
    try:
        for rule in rules:
            if rule.core is None:
                _apply_function(rule, naming, names)
                continue
            for held, options in rule.steps:
                key = names[held.tensor].next_key() if rule.draws else None
                rule.action(out=held.tensor, rng=key, **options)
    finally:  # after an error too, or a second attempt would find the rows not zero
        naming.current = None
        for clear in clear_padding:
            clear()


def _apply_own_code(
    code: Callable[[], Any], model: nn.Module, naming: Naming, names: dict[Tensor, Named]
) -> None:
    for tensor, named in names.items():
        if not tensor.numel() and _compat.zero_partition(tensor):
            raise TypeError("a ZeRO-3 model's own code sees empty parameters; pass rules instead")
        _register(naming, tensor, named)
    with _compat.watched():
        code()
    stored = _compat.stored_tensors(*(held.tensor for held in held_tensors(model, False)))
    was_replaced = any(each.untyped_storage() not in naming.by_storage for each in stored)
    if not (was_replaced or any(named.was_written for named in names.values())):
        raise ValueError(
            f"{getattr(code, '__qualname__', code)} wrote none of the model's tensors. (A "
            "transformers model's init_weights skips what it has already initialized.)"
        )


def _check_written(model: nn.Module) -> None:
    with _compat.plainly():
        members = list(held_tensors(model, attributes=False))
        names = [held.name for held in members if held.tensor.is_meta or is_unwritten(held.tensor)]
    if names:
        raise ValueError(
            f"the model was on the meta device, and nothing wrote all of {', '.join(names)}"
        )


def initialize(
    model: Model,
    how: Rules | Callable[[], Any],
    *,
    seed: RngLike,
    device: torch.device | str | int | None = None,
) -> Model:
    """Initialize a model's tensors, each with values that depend on the seed and its own name.

    The model may be real, deferred, sharded or on the meta device, and gets the same bits. A
    deferred one stays deferred, unless `device` is given. A meta one is allocated, and it is an
    error if any of its parameters or buffers is left unwritten.

    Parameters
    ----------
    model : torch.nn.Module
        Names are relative to it.
    how : mapping or callable
        Rules, applied in order. A key is an fnmatch pattern of full names, or a layer class, which
        selects those layers' weights, or a tuple of these. A value is one of the core's
        initializers, perhaps in a `functools.partial`, which is given the layer's true fans; or any
        function that changes a tensor in place. Or, in place of rules, a function of no arguments
        that writes the model's tensors, such as ``model.init_weights``.
    seed : int or Key
        Anything that `initfast.Key` takes. Every rank must pass the same.
    device : torch.device or str, optional
        Where meta and deferred tensors go. For meta ones the default is the CPU, or their mesh's.

    Returns
    -------
    torch.nn.Module
        `model`.

    Examples
    --------
    >>> model = torch.nn.Sequential(torch.nn.Linear(800, 400), torch.nn.ReLU())
    >>> rules = {torch.nn.Linear: initfast.he_normal, "*.bias": torch.nn.init.zeros_}
    >>> round(initfast.torch.initialize(model, rules, seed=0)[0].weight.std().item(), 2)
    0.05
    """
    check_module(model)
    if isinstance(how, nn.Module) or not (isinstance(how, Mapping) or callable(how)):
        raise TypeError(
            "how must be a mapping of rules, or a function such as model.init_weights, "
            f"not {type(how).__name__}"
        )
    check_not_flattened(model, "initialize")
    device = checked_device(device)
    members = [held for held in restore_ties(model) if not held.is_attribute]
    with _compat.no_torch_function():
        on_meta = _meta_tensors(model, members)
        members, twins, transposes = _ties(members)
        rules = _rules.plan(model, members, transposes, how) if isinstance(how, Mapping) else None
        stays_deferred = (
            device is None and not on_meta and any(logs.is_waiting(h.tensor) for h in members)
        )
    naming = Naming(Key(seed))
    names: dict[Tensor, Named] = {}
    known: dict[str, Named] = {}  # a wrapper's own tensor may have the name of a wrapped one
    for held in sorted(members, key=lambda held: not held.is_parameter):  # a buffer may alias one
        named = Named(naming, held.name, _shard_shape(held.tensor))
        names.setdefault(held.tensor, known.setdefault(named.name, named))

    with contextlib.ExitStack() as undo_on_failure:
        with recording(naming) as recorder, torch.no_grad():
            undo_on_failure.enter_context(_meta_as_deferred(on_meta, device, recorder.build))
            if rules is None:
                _apply_own_code(how, model, naming, names)  # type: ignore[arg-type]
            else:
                _apply_rules(rules, members, naming, names)
                for twin, first in twins:  # a rule may have given the first other memory
                    if tie_of(twin) != tie_of(first):
                        twin.data = first.data
            recorder.model = model
        if on_meta:
            _check_written(model)
    if not stays_deferred and (on_meta or device or recorder.made_tensors):
        materialize(model, device=device)
    return model
