"""Build a model without its values, shard it, then fill only this rank's part."""

import gc
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, SupportsIndex, TypeVar

import torch
from torch import Tensor, nn

from .. import _arguments
from ._boxes import held_boxes, is_dtensor
from ._fast_init import fast_init
from ._recorder import Recorder, flush, pending_of, recording, storage_of
from ._records import Record

Model = TypeVar("Model", bound=nn.Module)

# A record is kept on its tensor, and on the module by name, as sharding replaces the tensor.
_RECORD, _RECORDS = "_initfast_record", "_initfast_records"


class _Deferred(NamedTuple):
    shape: torch.Size
    record: Record


def _own_tensors(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    yield from module.named_parameters(recurse=False, remove_duplicate=False)
    yield from module.named_buffers(recurse=False, remove_duplicate=False)


def _become(tensor: Any, data: Any) -> None:
    """Give a tensor other data, on any device. It stays the same object, so that ties hold."""
    hooks = {
        name: getattr(tensor, name) for name in ("_backward_hooks", "_post_accumulate_grad_hooks")
    }
    data.requires_grad_(tensor.requires_grad)
    if is_dtensor(tensor):
        tensor._local_tensor = data._local_tensor
    torch._C._swap_tensor_impl(tensor, data)
    for name, registered in hooks.items():
        if registered:
            setattr(tensor, name, registered)


def _record(tensor: Tensor) -> Record:
    if (pending := pending_of(tensor)) and (record := pending.record(tensor)):
        return record
    flush(tensor)
    return Record.of_values(tensor)


def _can_move(tensor: Tensor, recorder: Recorder) -> bool:
    if nn.parameter.is_lazy(tensor) or tensor.is_meta or tensor.is_quantized:
        return False
    # Tensors from outside `build`, such as a pretrained part, are not ours to empty.
    return storage_of(tensor) in recorder.created and tensor.is_leaf and tensor.grad is None


def _move_to_meta(model: nn.Module, recorder: Recorder) -> None:
    for module in model.modules():
        if isinstance(module, torch.jit.ScriptModule):  # it holds its tensors out of our reach
            continue
        for name, tensor in _own_tensors(module):
            if _can_move(tensor, recorder):
                setattr(tensor, _RECORD, _Deferred(tensor.shape, _record(tensor)))
                _become(tensor, torch.empty_like(tensor, device="meta"))
            if deferred := getattr(tensor, _RECORD, None):
                vars(module).setdefault(_RECORDS, {})[name] = deferred


def defer(build: Callable[[], Model], *, seed: SupportsIndex) -> Model:
    """Run model code, and return the model on the meta device with a record of its values.

    Large tensors are neither sampled nor touched. After any sharding, `materialize` gives each
    the very bits that ``with fast_init(seed=seed): build()`` gives in one process.

    Parameters
    ----------
    build : callable
        Returns the model.
    seed : int
        As in `fast_init`. Every rank must pass the same.

    Examples
    --------
    >>> model = initfast.torch.defer(lambda: torch.nn.Linear(512, 512), seed=0)
    >>> model.weight.is_meta
    True
    >>> initfast.torch.materialize(model).weight.is_meta
    False
    """
    if isinstance(build, nn.Module) or not callable(build):
        raise TypeError("build must be a function that returns the model, such as lambda: Model()")
    seed = _arguments.integer(seed, "seed")
    with recording() as recorder, fast_init(seed):
        model = build()
    if not isinstance(model, nn.Module):
        raise TypeError(f"build must return a torch.nn.Module, not {type(model).__name__}")
    with torch._C.DisableTorchFunction():
        _move_to_meta(model, recorder)
        # What still waits is held some other way, as by a plain attribute, and must be real.
        if any(map(pending_of, recorder.created)):
            gc.collect()
            flush(list(recorder.created))
    return model


def _rendered(tensor: Any, record: Record, device: torch.device) -> Tensor:
    sharded = is_dtensor(tensor)
    local = torch.empty_like(tensor._local_tensor if sharded else tensor, device=device)
    long_axes = [axis for axis, extent in enumerate(tensor.shape) if extent != 1]
    short_axes = [axis for axis, extent in enumerate(tensor.shape) if extent == 1]
    for index, start in held_boxes(tensor) if sharded else [((), (0,) * tensor.ndim)]:
        record.render(local[index].squeeze(short_axes), tuple(start[axis] for axis in long_axes))
    return type(tensor)(local, tensor._spec, requires_grad=False) if sharded else local


def _waiting_tensors(module: nn.Module) -> list[tuple[Tensor, Record]]:
    found: dict[Tensor, tuple[str, set[Record]]] = {}
    for path, owner in module.named_modules():
        for name, tensor in _own_tensors(owner):
            if tensor.is_meta:
                _, records = found.setdefault(tensor, (f"{path}.{name}".lstrip("."), set()))
                deferred = getattr(tensor, _RECORD, None) or vars(owner).get(_RECORDS, {}).get(name)
                if deferred and deferred.shape == tensor.shape:
                    records.add(deferred.record)
    if unknown := [name for name, records in found.values() if len(records) != 1]:
        raise ValueError(
            f"no record of how to fill {', '.join(unknown)}: a meta tensor must come from defer "
            "and keep its name and shape, and ties must be made inside build"
        )
    return [(tensor, records.pop()) for tensor, (_, records) in found.items()]


def materialize(module: Model, *, device: torch.device | str | int = "cpu") -> Model:
    """Allocate and fill this rank's part of a deferred model, with no communication.

    Parameters
    ----------
    module : torch.nn.Module
        A model from `defer`, or any part of one, sharded or not. Tensors that are no longer on
        the meta device are left as they are.
    device : torch.device or str
        Where the tensors go. It does not affect their values.

    Returns
    -------
    torch.nn.Module
        `module`.
    """
    device = torch.device(device)
    if device.type == "meta":
        raise ValueError("device must not be the meta device")
    jobs = _waiting_tensors(module)
    if not jobs and any(_RECORDS in vars(owner) for owner in module.modules()):
        warnings.warn(
            "materialize found nothing on the meta device; "
            "call it in place of to_empty, which leaves tensors uninitialized",
            stacklevel=2,
        )
    with torch.no_grad():
        for tensor, record in jobs:
            _become(tensor, _rendered(tensor, record, device))
            vars(tensor).pop(_RECORD, None)
    for owner in module.modules():
        vars(owner).pop(_RECORDS, None)
    return module
