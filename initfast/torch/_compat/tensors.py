"""Tensors: their storage, views and wrappers."""

import contextlib
from collections.abc import Callable, Iterator

from torch import Tensor

from .lookup import imported_class, torch_c, torch_private

has_storage: Callable[[Tensor], bool] = torch_c("_has_storage")
increment_versions: Callable[[tuple[Tensor, ...]], None] = torch_c("_increment_version")
set_data = torch_c("TensorBase.data.__set__")  # which bypasses our own hook on `data`


def is_wrapper(tensor: Tensor) -> bool:
    """Return whether a tensor's values are anywhere but in its own storage."""
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def is_dtensor(tensor: object) -> bool:
    return isinstance(tensor, imported_class("torch.distributed.tensor", "DTensor"))


def is_sharded_tensor(tensor: object) -> bool:
    kind = imported_class("torch.distributed._shard.sharded_tensor", "ShardedTensor")
    return isinstance(tensor, kind)


def local_tensor(dtensor: Tensor) -> Tensor:
    """Return this rank's part: the very object, where `to_local` returns a view of it."""
    return torch_private(dtensor, "_local_tensor")  # type: ignore[no-any-return]


def wrapped_tensors(tensor: Tensor) -> list[Tensor]:
    flatten = getattr(tensor, "__tensor_flatten__", None) if is_wrapper(tensor) else None
    members = (getattr(tensor, name) for name in flatten()[0]) if flatten else ()
    return [member for member in members if isinstance(member, Tensor)]


def inner_tensors(tensor: Tensor) -> Iterator[Tensor]:
    """Yield the tensors that hold a tensor's values: itself, or those that it wraps."""
    if not is_wrapper(tensor):
        yield tensor
        return
    for wrapped in wrapped_tensors(tensor):
        yield from inner_tensors(wrapped)


def stored_tensors(*tensors: Tensor) -> Iterator[Tensor]:
    """Yield their inner tensors that have a storage, which a sparse one does not."""
    for tensor in tensors:
        yield from filter(has_storage, inner_tensors(tensor))


def lazy_signs(tensor: Tensor) -> tuple[bool, bool]:
    return tensor.is_conj(), tensor.is_neg()


def set_lazy_signs(tensor: Tensor, is_conj: bool, is_neg: bool) -> None:
    torch_c("_set_conj")(tensor, is_conj)
    torch_c("_set_neg")(tensor, is_neg)


ORIGIN = "_initfast_origin"  # on the `.data` of a sharded tensor, which torch links to nothing


def view_chain(tensor: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Return the tensor that this one is a view of, and the views that lead from it to this one."""
    views: list[Tensor] = []
    while True:
        if (base := torch_private(tensor, "_base")) is not None:
            views.insert(0, tensor)
        elif (base := vars(tensor).get(ORIGIN)) is None:
            return tensor, views
        tensor = base


def same_view_of(view: Tensor, other_base: Tensor) -> Tensor:
    """Apply to `other_base` the operations that made `view` from its base."""
    return torch_private(view, "_view_func_unsafe")(other_base)  # type: ignore[no-any-return]


def is_lazily_zero(tensor: Tensor) -> bool:
    return torch_private(tensor, "_is_zerotensor")()  # type: ignore[no-any-return]


@contextlib.contextmanager
def without_gradient_hooks(parameter: Tensor) -> Iterator[None]:
    """An optimizer that steps during the backward pass does so from one of these."""
    with contextlib.ExitStack() as undo:
        for name in "_backward_hooks", "_post_accumulate_grad_hooks":
            if (hooks := torch_private(parameter, name)) is not None:
                undo.callback(hooks.update, dict(hooks))
                hooks.clear()
        yield
