"""Follows draws from tensor to tensor, in a build that has keys by name. Call it `plainly`."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._weights.keys import Key
from .. import _compat
from .._compat import Op
from .._nested import is_among, mapped, tensors_in
from . import logs, operations, replay
from .geometry import Geometry
from .logs import log_of
from .naming import (
    CAST_HOPS,
    Arrival,
    Draws,
    Named,
    Naming,
    PendingKey,
    add_nearest,
    is_pending,
    within,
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
    if (naming := active()) and (named := _named(naming, tensor)):
        named.was_written = True


def _check_not_a_shard(named: Named, tensor: Tensor, is_its_memory: bool) -> None:
    is_local = named.shard_shape is not None and not _compat.is_dtensor(tensor)
    if is_local and (is_its_memory or tensor.shape == named.shard_shape):
        raise RuntimeError(
            f"sampling for the local part of {named.name} would make its shards alike; "
            "sample into the tensor itself, or one like it"
        )


def key_for_out(naming: Naming, out: Any) -> Key:
    """Return the key for a call of the NumPy interface that has no `rng`."""
    while isinstance(out, np.ndarray):  # which may be a tensor's `numpy()`
        out = out.base
    if not (isinstance(out, Tensor) or naming.current):
        raise RuntimeError(
            "with keys by name, a draw that has no rng= takes its key from the tensor that it "
            "fills; pass that tensor as out=, or pass rng="
        )
    with _compat.plainly():
        return key_for(naming, out if isinstance(out, Tensor) else None)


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
            _note_arrivals({id(key): Arrival(key)}, inner, log)
            log.give_up_memory()
        elif inner.numel():
            raise RuntimeError(
                "with keys by name, random values cannot go into a tensor that has real memory, "
                "such as NumPy's or a small one of integers; draw them into a new tensor, as "
                "torch.rand_like and torch.randint do, or pass a generator of your own"
            )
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


def _note_arrivals(draws: Draws, tensor: Tensor, log: logs.Log) -> None:
    place = Geometry.of(tensor)
    for draw, arrival in draws.items():
        add_nearest(log.draws, (draw, place), arrival._replace(nbytes=place.nbytes))


def pass_on(old: Tensor, new: Tensor) -> None:
    """A tensor that takes another's place is as near to that one's draws as it was."""
    if (earlier := log_of(old)) and earlier.draws and (log := log_of(new)):
        kept = within(log.draws, new)
        draws = {draw: each for draw, each in within(earlier.draws, old).items() if draw in kept}
        _note_arrivals(draws, new, log)


def _draws_read(op: Op, inputs: list[Tensor], changed: list[Tensor]) -> Draws:
    read = inputs[1:] if op.overloadpacket.__name__.endswith("_like") else inputs
    draws: Draws = {}
    for tensor in read:
        if (log := log_of(tensor)) and log.draws and not is_among(tensor, changed):
            for draw, arrival in within(log.draws, tensor).items():
                add_nearest(draws, draw, arrival, CAST_HOPS if op is _compat.CAST else 1)
    return draws


def _travelling(naming: Naming, draws: Draws, tensor: Tensor) -> Draws:
    """A named tensor keeps this naming's draws to itself, as it would if it were real."""
    if _named(naming, tensor) is None:
        return draws
    return {draw: each for draw, each in draws.items() if not naming.owns(each.key)}


def _parts(joined: Tensor, sources: list[Tensor], dim: int = 0) -> Iterator[tuple[Tensor, Tensor]]:
    sources = [source for source in sources if source.numel()]
    return zip(sources, joined.split([source.size(dim) for source in sources], dim), strict=True)


def _foreach_length(op: Op, args: Any) -> int:
    lists = (arg for arg in args if isinstance(arg, list | tuple))
    return len(next(lists)) if _compat.is_foreach(op) else 0


def _only(number: int, value: Any) -> Any:
    """Return one place's part of a foreach operation's argument. Scalars may come as a vector."""
    is_list = isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1
    return value[number : number + 1] if is_list else value


def run(naming: Naming, handle: Callable[..., Any], op: Op, args: Any, kwargs: Any) -> Any:
    """Run an operation, and pass the draws of its inputs on to what it writes."""
    if (length := _foreach_length(op, args)) > 1:  # one place's draws are nothing to the others
        results = []
        for number in range(length):
            options = {name: _only(number, value) for name, value in kwargs.items()}
            results.append(run(naming, handle, op, [_only(number, arg) for arg in args], options))
        return tensors_in(results) or None
    inputs, changed = tensors_in((args, kwargs)), operations.changed_tensors(op, args, kwargs)
    draws = _draws_read(op, inputs, changed)
    for tensor in changed:
        if named := _named(naming, tensor):
            named.was_written = True
            named.receive(draws.values())
    if any(is_pending(arrival.key) for arrival in draws.values()):
        for log in logs.among(changed):
            log.give_up_memory()

    if operations.takes_a_generator(op) and kwargs.get("generator") is None:
        key = key_for(naming, changed[0] if changed else None)
        result = _sample(op, args, kwargs, key, changed)
        draws |= {id(key): Arrival(key)} if isinstance(key, PendingKey) else {}
    else:
        result = handle(op, args, kwargs)
    if op is torch.ops.aten.cat.default and draws and (joined := log_of(result)):
        for source, part in _parts(result, *args):  # which may be split again
            _note_arrivals(_draws_read(op, [source], []), part, joined)
        return result

    def follow(tensor: Tensor) -> Tensor:
        if (log := log_of(tensor)) is not None:
            if draws and log.contents.is_random:
                _note_arrivals(_travelling(naming, draws, tensor), tensor, log)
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
