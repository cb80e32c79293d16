"""From any tensor to its target: its memory, its shards, or the log of a deferred one."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._engine.render import render
from .._engine.target import Relay, Target, check_writable
from .._weights.arguments import Shape
from .._weights.boxes import Box
from .._weights.formats import FLOAT32, format_of
from .._weights.keys import WORDS
from .._weights.recipes import Recipe, key_in
from . import _compat, _shards
from ._lazy import by_name, logs
from ._lazy.geometry import Geometry
from ._lazy.logs import LOG
from ._memory import DTYPES, FORMAT_OF, TensorTarget
from ._shards import Part, UnsafeTensorError

_STRIDED = torch.strided
_ORDINARY = {Tensor, torch.nn.Parameter}


class _TensorRelay(Relay):
    __slots__ = ()

    def __init__(self, tensor: Tensor) -> None:
        self.array, self.shape = tensor, tuple(tensor.shape)
        self.format = FORMAT_OF.get(tensor.dtype, FLOAT32)

    def view(self, index: tuple[Any, ...], order: Shape | None = None) -> Target:
        return type(self)(self.array.detach()[index])


class Void(_TensorRelay):
    """A tensor that has no values: an empty, meta or fake one. It takes no key either."""

    __slots__ = ()

    def receive(self, recipe: Recipe, box: Box, threads: int | None) -> None:
        pass


class _Deferred(_TensorRelay):
    __slots__ = ()

    def receive(self, recipe: Recipe, box: Box, threads: int | None) -> None:
        logs.write_recipe(self.array, recipe, box, DTYPES[self.format])


class _Sharded(_TensorRelay):
    """Each part knows its indices in the whole, so no rank needs another's values."""

    __slots__ = ("parts", "replicas")

    def __init__(
        self, tensor: Tensor, shape: Shape, parts: Sequence[Part], replicas: Sequence[Any] = ()
    ) -> None:
        self.array, self.shape, self.replicas = tensor, shape, replicas
        self.format = FORMAT_OF.get(tensor.dtype.to_real(), FLOAT32)
        self.parts = [(box, target_of(values)) for box, values in parts]
        if tensor.is_complex():
            self.shape = (*shape, 2)
            self.parts = [(Box((*box.start, 0), part.shape), part) for box, part in self.parts]

    def view(self, index: tuple[Any, ...], order: Shape | None = None) -> Target:
        raise TypeError("region cannot be given with a sharded tensor, which knows its own part")

    def receive(self, recipe: Recipe, box: Box, threads: int | None) -> None:
        if self.replicas and (key := key_in(recipe)):
            words, device_type = WORDS.pack(*key._words), self.array.device.type
            if not _shards.is_same_on_every_rank(words, self.replicas, device_type):
                raise RuntimeError(
                    "the ranks that replicate this DTensor would fill it with different values. "
                    "Seed every rank alike, with torch.manual_seed(seed) or fast_init(seed=seed), "
                    "and make the same random calls on each; seed by rank only afterwards."
                )
        _compat.increment_versions((self.array,))
        for part_box, part in self.parts:
            render(recipe, part_box, part, threads)


def sliced_base(tensor: Tensor) -> Tensor | None:
    """Return the DTensor of which this is a view in name only: torch gathers a copy to slice it."""
    base, _ = _compat.view_chain(tensor)
    if base is tensor or not _compat.is_dtensor(base):
        return None
    own, bases = (next(_compat.inner_tensors(each)).untyped_storage() for each in (tensor, base))
    return None if own is bases else base


def _hidden_parts(tensor: Tensor) -> list[Part]:
    if not tensor.numel():
        partition = _compat.zero_partition(tensor)
        return [] if partition is None else _shards.zero_parts(partition)
    if type(tensor) in _ORDINARY or not _compat.is_dtensor(tensor) or _compat.is_traced():
        return []
    base = sliced_base(tensor)
    return [] if base is None else _shards.sliced_parts(tensor, base)


def hidden_parts(tensor: Tensor) -> list[Tensor]:
    """Return the memory that a tensor stands for, but that torch's writes to it do not reach."""
    return [part.values for part in _hidden_parts(tensor)]


def held_parts(tensor: Tensor) -> list[Part]:
    """Return the boxes of any tensor that this rank holds."""
    if _compat.is_dtensor(tensor):
        return _shards.dtensor_parts(tensor)
    if is_sharded(tensor):
        return _hidden_parts(tensor)
    return [Part(Box.all_of(tuple(tensor.shape)), tensor.detach())]


def is_sharded(tensor: Tensor) -> bool:
    return _compat.is_dtensor(tensor) or whole_shape(tensor) != tensor.shape


def whole_shape(tensor: Tensor) -> Shape:
    partition = None if tensor.numel() else _compat.zero_partition(tensor)
    return tuple(tensor.shape) if partition is None else partition.shape


def _unusual_target(tensor: Tensor) -> Target | None:
    """Return the target unless the tensor's values are real numbers in its own storage."""
    dtype = tensor.dtype
    if not (dtype.is_floating_point or dtype.is_complex):
        format_of(dtype, "out's dtype")  # raises
    if _compat.is_sharded_tensor(tensor):
        raise TypeError("out must not be a ShardedTensor")
    shape = whole_shape(tensor)
    if tensor.is_meta or not math.prod(shape):
        return Void(tensor)
    if _compat.is_dtensor(tensor):
        base = sliced_base(tensor)
        replicas = _shards.replica_groups(tensor if base is None else base)
        parts = _shards.dtensor_parts(tensor) + _hidden_parts(tensor)
        return _Sharded(tensor, shape, parts, replicas)
    if shape != tensor.shape:
        return _Sharded(tensor, shape, _hidden_parts(tensor))
    if dtype.is_complex and not tensor.is_conj():
        return target_of(torch.view_as_real(tensor.detach()))
    if dtype.is_complex:
        raise TypeError("out must not be a conjugated view")
    if not _compat.is_wrapper(tensor):
        return None
    if tensor.untyped_storage().device.type == "meta":  # a fake tensor
        return Void(tensor)
    return _Deferred(tensor) if logs.is_waiting(tensor) else TensorTarget(tensor, direct=False)


def _check_memory(tensor: Tensor, nbytes: int) -> None:
    geometry = Geometry.of(tensor)
    check_writable(geometry.shape, geometry.strides, 1)
    if geometry.reach > nbytes:
        raise UnsafeTensorError("the tensor's storage has been freed")


def target_of(tensor: Tensor) -> Target:
    """Return the target for any float tensor; a complex one gains an axis of two."""
    if tensor.layout is not _STRIDED or tensor.is_nested:
        raise TypeError("out must be a dense tensor")
    if tensor.is_inference() and not torch.is_inference_mode_enabled():
        raise ValueError("out is an inference tensor, and so read-only outside inference mode")
    is_usual = type(tensor) in _ORDINARY and tensor.dtype in FORMAT_OF and tensor.is_cpu
    if not (is_usual and (nbytes := tensor.nbytes)):
        if unusual := _unusual_target(tensor):
            return unusual
        nbytes = tensor.nbytes
    storage = tensor.untyped_storage()
    if nbytes != storage.nbytes() or not tensor.is_contiguous():
        _check_memory(tensor, storage.nbytes())
    if LOG in storage.__dict__:
        return _Deferred(tensor)
    if not tensor.data_ptr():  # as with torch's efficient zeros
        raise ValueError("out is read-only")
    return TensorTarget(tensor, not tensor.is_neg())


def target_of_out(out: Tensor) -> Target:
    """The core's hook, for a tensor given as ``out=``."""
    format_of(out.dtype, "out's dtype")
    with _compat.no_torch_function():
        target = target_of(out)
        by_name.note_write(out)
    if isinstance(target, TensorTarget) and _compat.is_traced():
        target.direct = False
    return target
