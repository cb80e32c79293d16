"""Follows draws from tensor to tensor, in a build that has keys by name. Call it `plainly`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._weights.keys import Key
from .. import _compat
from .._compat import Op
from .._nested import is_among, mapped, tensors_in
from . import logs, operations, replay
from .logs import log_of
from .naming import (
    Arrival,
    Draws,
    Named,
    Naming,
    PendingKey,
    are_settled,
    check_settled,
    one_hop_on,
    span_of,
)


def _memory_behind(tensor: Tensor) -> list[Tensor]:
    base, _ = _compat.view_chain(tensor)
    return list(_compat.inner_tensors(base if _compat.is_wrapper(base) else tensor))


def active(*tensors: Tensor) -> Naming | None:
    """Return the naming of this thread's build, or of the one that a worker thread helps."""
    if logs.thread.build:
        return logs.thread.build.naming
    with _compat.no_torch_function():
        involved = [log for tensor in tensors for log in logs.logs_of(tensor)]
    build = operations.running_build(involved)
    return build.naming if build else None


def _named(naming: Naming, tensor: Tensor) -> Named | None:
    inner = (each for each in _memory_behind(tensor) if operations.is_dense(each))
    return next(filter(None, map(naming.holder_of, inner)), None)


def note_write(tensor: Tensor) -> None:
    """Note a write that does not pass the dispatcher."""
    if naming := active():
        naming.last_out = tensor if naming.current else None
        if named := _named(naming, tensor):
            named.was_written = True


def _check_not_a_shard(named: Named, tensor: Tensor, is_its_memory: bool) -> None:
    is_local = named.shard_shape is not None and not _compat.is_dtensor(tensor)
    if is_local and (is_its_memory or tensor.shape == named.shard_shape):
        raise RuntimeError(
            f"sampling for the local part of {named.name} would make its shards alike; "
            "sample into the tensor itself, or one like it"
        )


def key_for_last_out(naming: Naming) -> Key:
    """Return the key for a call of the NumPy interface that has no `rng`."""
    out, naming.last_out = naming.last_out, None
    with _compat.plainly():
        return key_for(naming, out)


def key_for(naming: Naming, tensor: Tensor | None) -> Key:
    """Return the key of a draw into a tensor, or into a new one."""
    named = None if tensor is None else _named(naming, tensor)
    if named:
        named.was_written = True
    if owner := named or naming.current:
        if tensor is not None:
            _check_not_a_shard(owner, tensor, is_its_memory=named is not None)
        return owner.next_key()
    key = PendingKey(naming)
    for inner in [] if tensor is None else _memory_behind(tensor):
        if (log := log_of(inner)) is not None:
            log.draws[id(key)] = Arrival(key, span=span_of(inner))
            log.give_up_memory()
        elif inner.numel():
            check_settled(key)
    return key


def _sample(op: Op, args: Any, kwargs: Any, key: Key, changed: list[Tensor]) -> Any:
    """Record one of torch's own samplers, to be run on the host with a generator from `key`."""

    def deferred(tensor: Tensor) -> Tensor:
        if not is_among(tensor, changed) or logs.has_history(tensor):
            return tensor
        contents, geometry = logs.view_of(tensor)
        stand_in, _ = logs.new_tensor(geometry, tensor.device, build, contents=contents)
        stand_ins.append((tensor, stand_in))
        return stand_in

    stand_ins: list[tuple[Tensor, Tensor]] = []
    build: Any = operations.running_build(logs.among(tensors_in((args, kwargs))))
    args, kwargs = mapped(deferred, Tensor, (args, kwargs))
    result = operations.record(op, args, kwargs, key)
    if result is NotImplemented:
        raise RuntimeError(f"{op} cannot be keyed by name; pass it a generator of your own")
    for tensor, stand_in in stand_ins:
        replay.write(logs.view_of(stand_in), logs.real_view(tensor))
        result = tensor if result is stand_in else result
    return result


def run(naming: Naming, handle: Callable[..., Any], op: Op, args: Any, kwargs: Any) -> Any:
    """Run an operation, and pass the draws of its inputs on to what it writes."""
    inputs, changed = tensors_in((args, kwargs)), operations.changed_tensors(op, args, kwargs)
    read = inputs[1:] if op.overloadpacket.__name__.endswith("_like") else inputs
    draws: Draws = {}
    for log in logs.among(tensor for tensor in read if not is_among(tensor, changed)):
        draws |= log.draws if op is _compat.CAST else one_hop_on(log.draws)
    for tensor in changed:
        if named := _named(naming, tensor):
            named.was_written = True
            named.receive(draws.values())
    if draws and not are_settled(draws):
        for log in logs.among(changed):
            log.give_up_memory()

    if operations.takes_a_generator(op) and kwargs.get("generator") is None:
        key = key_for(naming, changed[0] if changed else None)
        result = _sample(op, args, kwargs, key, changed)
        draws |= {id(key): Arrival(key)} if isinstance(key, PendingKey) else {}
    else:
        result = handle(op, args, kwargs)

    def follow(tensor: Tensor) -> Tensor:
        if (log := log_of(tensor)) is not None:
            if log.contents.is_random:
                for draw, arrival in draws.items():
                    if (earlier := log.draws.get(draw)) is None:
                        log.draws[draw] = arrival._replace(span=span_of(tensor))
                    elif earlier.span != span_of(tensor):
                        log.draws[draw] = earlier._replace(span=None)
            return tensor
        is_new = op is torch.ops.aten.lift_fresh.default or not is_among(tensor, inputs)
        # A real tensor could not take a draw whose key is still to come.
        can_wait = is_new and operations.is_dense(tensor) and tensor.is_floating_point()
        if can_wait and tensor.numel() and logs.thread.build and naming.current is None:
            return logs.over_real_memory(tensor, logs.thread.build)
        return tensor

    for tensor in changed:
        follow(tensor)
    return mapped(follow, Tensor, result)
