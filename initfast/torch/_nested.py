"""Finds the tensors among an operation's arguments or results."""

from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor


def mapped(function: Callable[[Any], Any], kind: type, value: Any) -> Any:
    """Apply a function to each `kind` among an operator's arguments or results."""
    if isinstance(value, kind):
        return function(value)
    if type(value) in (list, tuple):
        return type(value)([mapped(function, kind, each) for each in value])
    if type(value) is dict:
        return {name: mapped(function, kind, each) for name, each in value.items()}
    return value


def tensors_in(value: Any) -> list[Tensor]:
    found: list[Tensor] = []
    mapped(found.append, Tensor, value)
    return found


def is_among(tensor: Tensor, others: Iterable[Tensor]) -> bool:
    """`in` would compare their values."""
    return any(tensor is other for other in others)
