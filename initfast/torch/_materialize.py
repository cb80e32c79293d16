"""Gives a deferred model its memory."""

from typing import Any, Literal

import torch
from torch import Tensor, UntypedStorage, nn

from .._weights import arguments
from . import _compat
from ._compat import HookPoint
from ._hooks import Function
from ._lazy import holes, logs, replay
from ._lazy.geometry import Geometry
from ._lazy.history import View
from ._lazy.logs import Log
from ._lazy.methods import deferral_hooks
from ._loading import restore_ties
from ._memory import with_index
from ._modules import Held, Model, check_module, held_tensors

Unwritten = Literal["error", "zeros"]
_SPARE_BYTES = 1 << 20


def is_deferred(tensor_or_module: Tensor | nn.Module) -> bool:
    """Return whether any of a tensor or module still waits for `materialize`."""
    if isinstance(tensor_or_module, Tensor):
        return logs.is_waiting(tensor_or_module)
    if not isinstance(tensor_or_module, nn.Module):
        raise TypeError(f"expected a tensor or a module, not {type(tensor_or_module).__name__}")
    return any(logs.is_waiting(held.tensor) for held in held_tensors(tensor_or_module, False))


@deferral_hooks.wraps(HookPoint("torch", "nn.Module.to_empty"))
def _to_empty(original: Function, module: nn.Module, *, device: Any, recurse: bool = True) -> Any:
    if any(
        logs.is_waiting(each) for each in (*module.parameters(recurse), *module.buffers(recurse))
    ):
        raise RuntimeError(
            "to_empty would discard a deferred model's values; call "
            "initfast.torch.materialize(model, device=...) in its place. With FSDP1 or Lightning "
            "Fabric, call it before the framework sets the model up."
        )
    return original(module, device=device, recurse=recurse)


def is_unwritten(tensor: Tensor) -> bool:
    """Return whether a deferred tensor has values that nothing wrote. Call it `plainly`."""
    for inner in _compat.inner_tensors(tensor):
        log = logs.log_of(inner)
        is_suspect = log and (log.contents.has_holes if log.memory is None else log.is_poisoned)
        if is_suspect and holes.has_any(logs.view_of(inner)):
            return True
    return False


def check_complete(members: list[Held], unwritten: Any) -> None:
    """Refuse tensors whose values are unknown. Call it `plainly`."""
    accepts_zeros = arguments.choice(unwritten, "unwritten", ("error", "zeros")) == "zeros"
    registered = [held for held in members if not held.is_attribute]
    if names := [held.name for held in registered if held.tensor.is_meta]:
        raise ValueError(
            f"no record of how to fill {', '.join(names)}, which are on the meta device; "
            "make them inside defer's build"
        )
    parameters = (held for held in registered if held.is_parameter and not accepts_zeros)
    if names := [held.name for held in parameters if is_unwritten(held.tensor)]:
        raise ValueError(
            f"nothing has written all of {', '.join(names)}. Initialize or load them, "
            'or pass unwritten="zeros" to accept zeros there.'
        )


def _allocate(log: Log, tensors: list[Tensor], device: torch.device) -> None:
    """Give real memory to the tensors over one storage."""
    geometry, nbytes = Geometry.of(tensors[0]), log.contents.nbytes
    stays = device == tensors[0].device
    is_one_view = all(Geometry.of(each) == geometry for each in tensors[1:])
    overlaps = not tensors[0].is_contiguous() and geometry.may_overlap
    is_all = geometry.covers(nbytes) and not geometry.offset
    # A shard may be a small view of a whole weight, which must not be allocated.
    is_small_part = not is_all and 2 * geometry.nbytes + _SPARE_BYTES < nbytes
    if log.memory is None and is_one_view and (is_all or is_small_part) and not overlaps:
        own = geometry if is_all else Geometry.of(torch.empty_like(geometry.on_meta()))
        values = torch.empty_strided(own.shape, own.strides, dtype=own.dtype, device=device)
        replay.write(View(log.contents, geometry), values)
        memory, views = values.untyped_storage(), [values] * len(tensors)
        stays = stays and is_all
    else:
        memory = _whole_memory(log, tensors, device)
        views = [Geometry.of(tensor).over(memory) for tensor in tensors]
    if stays:  # other views of the storage, as in a state dict, share the memory
        log.use_memory(memory)
        log.is_poisoned = log.is_waiting = False
    for tensor, view in zip(tensors, views, strict=True):
        logs.become(tensor, view)


def _whole_memory(log: Log, tensors: list[Tensor], device: torch.device) -> UntypedStorage:
    if log.memory is None:
        return replay.whole_storage(log.contents, log.dtype, device, replay.ZEROS)
    for tensor in tensors if log.is_poisoned else ():
        values = logs.real_view(tensor)
        values[logs.is_poison(values)] = 0
    return Geometry.flat(log.memory.nbytes()).over(log.memory).to(device).untyped_storage()


def checked_device(device: Any) -> torch.device | None:
    if device is not None and torch.device(device).type == "meta":
        raise ValueError("device must not be the meta device")
    return None if device is None else with_index(device)


def materialize(
    module: Model, *, device: torch.device | str | int | None = None, unwritten: Unwritten = "error"
) -> Model:
    """Allocate and fill this rank's part of a deferred model, with no communication.

    Parameters
    ----------
    module : torch.nn.Module
        A model from `defer`, or any part of one, sharded or not. Tensors that are not deferred
        are left as they are.
    device : torch.device or str, optional
        Where the tensors go; by default the device that each reports, which is the CPU unless the
        model was built for another or moved. It does not affect their values.
    unwritten : "error" or "zeros"
        What to do about parameters that nothing wrote, wholly or in part. The error names them all,
        and comes before anything is allocated. Unwritten buffers are always zeros.

    Returns
    -------
    torch.nn.Module
        `module`.
    """
    check_module(module, "module")
    chosen = checked_device(device)
    with torch.inference_mode(False), _compat.plainly():
        members = restore_ties(module)
        check_complete(members, unwritten)
        storages: dict[Log, dict[int, Tensor]] = {}
        registered, wrappers = set(), []
        for held in members:
            for tensor in _compat.inner_tensors(held.tensor):
                if log := logs.log_of(tensor):
                    storages.setdefault(log, {})[id(tensor)] = tensor
                    if not held.is_attribute:  # a plain attribute keeps its device, as under `to`
                        registered.add(log)
                    if tensor is not held.tensor:
                        wrappers.append(held.tensor)
        try:
            for log in list(storages):
                tensors = list(storages.pop(log).values())
                _allocate(log, tensors, (log in registered and chosen) or tensors[0].device)
                registered.discard(log)
                log.build.was_materialized = True
                logs.note_made(tensors[0])
        finally:
            replay.forget()
            for wrapper in wrappers:
                follow_inner_device(wrapper)
    return module


def follow_inner_device(wrapper: Tensor) -> None:
    device = next(_compat.inner_tensors(wrapper)).device
    if wrapper.device != device:
        for inner in _compat.wrapped_tensors(wrapper):
            follow_inner_device(inner)
        shape, strides = wrapper.shape, wrapper.stride()
        logs.become(wrapper, _compat.hollow_tensor(shape, strides, wrapper.dtype, device, False))
