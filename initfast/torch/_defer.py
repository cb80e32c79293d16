"""Runs model code with no memory behind its tensors."""

import contextlib
import gc
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, SupportsIndex

import torch
from torch import Tensor, nn

from .._weights import arguments
from . import _compat
from ._fast_init import fast_init, sampling_hooks
from ._hooks import replaced
from ._lazy import holes, logs, methods, recorder, replay
from ._lazy.geometry import Geometry
from ._lazy.history import Blank, View
from ._modules import Model, held_tensors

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


@contextlib.contextmanager
def _recording() -> Iterator[logs.Build]:
    recorder.install()
    methods.install()
    with contextlib.ExitStack() as hooks:
        hooks.enter_context(sampling_hooks)
        hooks.enter_context(methods.deferral_hooks)
        build, outer = logs.Build(hooks.pop_all()), logs.thread.build
    with contextlib.ExitStack() as stack:
        # The caller may be emptying models in torch's or accelerate's way, which loses the values.
        if torch.get_default_device().type == "meta":
            stack.enter_context(torch.device("cpu"))
        if (original := _compat.unpatched_register_parameter()) is not nn.Module.register_parameter:
            stack.enter_context(replaced(nn.Module, "register_parameter", original))
        _stop_compiling(stack)
        stack.callback(setattr, build, "is_running", False)
        stack.callback(setattr, logs.thread, "build", outer)
        logs.thread.build = build
        stack.enter_context(_compat.including(_compat.BUILDING))
        stack.enter_context(_compat.including(_compat.RECORDING))
        yield build


def _keep_waiting(model: nn.Module, build: logs.Build) -> None:
    """Leave the model's tensors for `materialize`, and take them off the build's list."""
    adopted: dict[Any, Any] = {}
    kept = []
    for held in held_tensors(model):
        for tensor in _compat.inner_tensors(held.tensor):
            if tensor.is_meta or tensor.is_quantized or not _compat.has_storage(tensor):
                continue
            storage, geometry = tensor.untyped_storage(), Geometry.of(tensor)
            log = logs.log_of(tensor)
            if log is None and storage in build.storages and not held.is_attribute:
                # Its values were computed for real. It still waits, to follow the others' device.
                if storage not in adopted:
                    blank = Blank(storage.nbytes())
                    stand_in, log = logs.new_tensor(geometry, tensor.device, build, contents=blank)
                    log.use_memory(storage)
                    adopted[storage] = stand_in.untyped_storage()
                logs.become(tensor, logs.alias(adopted[storage], geometry))
                log = logs.log_of(tensor)
            if log is not None:
                log.is_weight |= held.is_parameter
                _settle_holes(log, geometry)
                kept.append(tensor.untyped_storage())
    build.storages -= kept


def _settle_holes(log: logs.Log, geometry: Geometry) -> None:
    """Work out once, and not for each copy and shard, that a tensor's parts were all written."""
    contents = log.contents
    is_whole = geometry.covers(contents.nbytes) and not geometry.may_overlap
    if contents.has_holes and is_whole and log.memory is None:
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


def defer(build: Callable[[], Model], *, seed: SupportsIndex) -> Model:
    """Run model code, and return the model with a record of its values in place of memory.

    Whatever is then done to the model acts as on the eager one, or raises an error. After any
    sharding, `materialize` gives each tensor the very bits that
    ``with fast_init(seed=seed): build()`` gives in one process.

    Parameters
    ----------
    build : callable
        Returns the model.
    seed : int
        As in `fast_init`. Every rank must pass the same.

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
    seed, recording = arguments.integer(seed, "seed"), None
    try:
        with _one_at_a_time, fast_init(seed), _recording() as recording:
            model = build()
        if not isinstance(model, nn.Module):
            raise TypeError(f"build must return a torch.nn.Module, not {type(model).__name__}")
        with _compat.plainly():
            _keep_waiting(model, recording)
            _make_the_rest_real(recording)
    except BaseException:
        # The traceback holds the half-built model, which must not be allocated. What is used
        # again gets its memory then.
        if recording is not None:
            recording.abandon()
        raise
    finally:
        replay.forget()
    return model
