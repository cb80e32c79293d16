"""Runs model code with no memory behind its tensors."""

import contextlib
import functools
import gc
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

import torch
from torch import Tensor, nn

from .._weights import arguments
from .._weights.keys import Key, RngLike, fresh_key, unseeded_keys
from . import _compat, _deferred_shards, _loading  # noqa: F401 (the last two add hooks)
from ._fast_init import kernels, sampling_hooks
from ._generators import seeded
from ._hooks import replaced
from ._lazy import by_name, holes, logs, methods, recorder, replay
from ._lazy.geometry import Geometry
from ._lazy.history import View
from ._lazy.naming import Named, Naming, within
from ._modules import Held, Model, held_tensors

_one_at_a_time = threading.RLock()  # builds share torch's generator


def _stop_compiling(stack: contextlib.ExitStack) -> None:
    """Compiled code reads by pointer. Importing the compiler just to stop it takes a second."""
    if "torch._dynamo" in sys.modules:
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        return
    compile = torch.compile

    def compile_for_later(*args: Any, **kwargs: Any) -> Any:
        if logs.thread.build:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        return compile(*args, **kwargs)

    stack.enter_context(replaced(torch, "compile", compile_for_later))


class Recorder:
    """What `recording` yields. Its block sets `model`, whose tensors then stay deferred."""

    model: nn.Module

    def __init__(self, naming: Naming | None) -> None:
        recorder.install()
        methods.guard_torch_save()
        kernels()
        with contextlib.ExitStack() as hooks:
            hooks.enter_context(sampling_hooks)
            hooks.enter_context(methods.deferral_hooks)
            self.build = logs.Build(hooks.pop_all(), naming)
        self.made_tensors = False


@contextlib.contextmanager
def _running(build: logs.Build, seed: int) -> Iterator[None]:
    with _one_at_a_time, seeded(seed), contextlib.ExitStack() as stack:
        # The caller may be emptying models in torch's or accelerate's way, which loses the values.
        if torch.get_default_device().type == "meta":
            stack.enter_context(torch.device("cpu"))
        if (original := _compat.unpatched_register_parameter()) is not nn.Module.register_parameter:
            stack.enter_context(replaced(nn.Module, "register_parameter", original))
        _stop_compiling(stack)
        keys = functools.partial(by_name.key_for_out, build.naming) if build.naming else fresh_key
        stack.enter_context(unseeded_keys(keys))
        stack.callback(setattr, build, "is_running", False)
        stack.callback(setattr, logs.thread, "build", logs.thread.build)
        logs.thread.build = build
        yield


@contextlib.contextmanager
def recording(keys: Naming | int) -> Iterator[Recorder]:
    """Be a build, keyed by name or from a seed by order. Code in it runs `_compat.watched`."""
    naming = keys if isinstance(keys, Naming) else None
    build = (result := Recorder(naming)).build
    try:
        with _running(build, keys.root.bits % 2**64 if isinstance(keys, Naming) else keys):
            yield result
        with _compat.plainly():
            members = list(held_tensors(result.model))
            if naming:
                _settle_keys(members, naming)
            made = len(build.storages)
            _keep_waiting(members, build)
            result.made_tensors = len(build.storages) < made
            _make_the_rest_real(build)
    except BaseException:
        # The traceback holds the half-built model, which must not be allocated. What is used
        # again gets its memory then.
        build.abandon()
        raise
    finally:
        build.naming = None
        replay.forget()


@methods.on_registration
def _note_replacement(owner: nn.Module, name: str, tensor: Tensor | None) -> None:
    if tensor is not None and by_name.active():
        old = next((own[name] for own in _compat.own_tensors(owner) if name in own), None)
        if old is not None and not any(map(nn.parameter.is_lazy, (old, tensor))):
            with _compat.plainly():
                by_name.pass_on(old, tensor)


def _settle_keys(members: list[Held], naming: Naming) -> None:
    """Key each draw that still has no name by the nearest tensor that it has reached.

    So a snapshot of a weight, or something computed from it, does not take the weight's name.
    """
    known = {each.name: each for tensors in naming.by_storage.values() for each in tensors.values()}
    naming.by_storage = {}
    reached = [
        (held, inner, log, within(log.draws, inner))
        for held in members
        for inner in _compat.inner_tensors(held.tensor)
        if (log := logs.log_of(inner)) and log.draws
    ]
    nearest: dict[int, tuple[Any, ...]] = {}
    for place, (held, inner, _, draws) in enumerate(reached):
        for draw, arrival in draws.items():
            is_part = inner.nbytes < arrival.nbytes
            distance = held.is_attribute, arrival.hops, is_part, not held.is_parameter, place
            nearest[draw] = min(nearest.get(draw, distance), distance)
    for place, (held, _, _, draws) in enumerate(reached):
        named = known.setdefault(held.name, Named(naming, held.name))
        for draw, arrival in draws.items():
            named.receive([arrival], may_settle=nearest[draw][-1] == place)
    for held, _, log, _ in reached:
        # What is left lies in parts of the storage that no tensor holds, which are allocated too.
        known[held.name].receive(log.draws.values())
        log.draws = {where: each for where, each in log.draws.items() if not naming.owns(each.key)}


def _keep_waiting(members: list[Held], build: logs.Build) -> None:
    """Leave the model's tensors for `materialize`, and take them off the build's list."""
    adopted: dict[Any, Any] = {}
    kept = []
    for held in members:
        for tensor in _compat.inner_tensors(held.tensor):
            if tensor.is_meta or tensor.is_quantized or not _compat.has_storage(tensor):
                continue
            storage, log = tensor.untyped_storage(), logs.log_of(tensor)
            if log is None and storage in build.storages and not held.is_attribute:
                # Its values were computed for real. It still waits, to follow the others' device.
                if storage not in adopted:
                    adopted[storage] = logs.over_real_memory(tensor, build).untyped_storage()
                logs.become(tensor, logs.alias(adopted[storage], Geometry.of(tensor)))
                kept.append(storage)
                log = logs.log_of(tensor)
            if log is not None:
                log.is_weight |= held.is_parameter
                _settle_holes(log, tensor)
                kept.append(tensor.untyped_storage())
    build.storages -= kept


def _settle_holes(log: logs.Log, tensor: Tensor) -> None:
    """Work out once, and not for each copy and shard, that a tensor's parts were all written."""
    if (contents := log.contents).has_holes and log.memory is None:
        geometry = Geometry.of(tensor)
        if geometry.covers(contents.nbytes) and not geometry.may_overlap:
            contents.has_holes = holes.by_boxes(View(contents, geometry)) is not False


def _make_the_rest_real(build: logs.Build) -> None:
    """Whatever else outlives the build, as in a cache, becomes an ordinary tensor."""

    def strays() -> Iterable[Any]:
        return [storage for storage in build.storages if logs.LOG in storage.__dict__]

    if strays():
        gc.collect()
    if not (storages := set(strays())):
        return
    for storage in storages:
        storage.__dict__[logs.LOG].is_waiting = False
    tensors = (each for each in gc.get_objects() if issubclass(type(each), Tensor))
    for tensor in (each for each in tensors if not nn.parameter.is_lazy(each)):
        if logs.log_of(tensor) and tensor.untyped_storage() in storages:
            logs.become(tensor, logs.real_view(tensor))
            logs.note_made(tensor)


def defer(
    build: Callable[[], Model], *, seed: RngLike, keys: Literal["order", "name"] = "order"
) -> Model:
    """Run model code, and return the model with a record of its values in place of memory.

    Whatever is then done to the model acts as on the eager one, or raises an error. After any
    sharding, `materialize` gives each tensor the very bits that
    ``with fast_init(seed=seed): build()`` gives in one process.

    Parameters
    ----------
    build : callable
        Returns the model.
    seed : int
        As in `fast_init`, or by name anything that `initfast.Key` takes.
        Every rank must pass the same.
    keys : "order" or "name"
        By name, a tensor's values depend on the seed, its name and its own initialization alone, so
        that adding a layer changes no other. `build` then cannot read random values.

    Examples
    --------
    >>> model = initfast.torch.defer(lambda: torch.nn.Linear(512, 512), seed=0)
    >>> initfast.torch.is_deferred(model)
    True
    >>> initfast.torch.is_deferred(initfast.torch.materialize(model))
    False
    """
    if isinstance(build, nn.Module) or not callable(build):
        raise TypeError("build must be a function that returns the model, such as lambda: Model()")
    is_by_name = arguments.choice(keys, "keys", ("order", "name")) == "name"
    with recording(Naming(Key(seed)) if is_by_name else arguments.integer(seed, "seed")) as result:
        with _compat.watched():
            model = build()
        if not isinstance(model, nn.Module):
            raise TypeError(f"build must return a torch.nn.Module, not {type(model).__name__}")
        result.model = model
    return model
