"""Checks that turn what callers pass into plain values, or an error that names the argument."""

import math
import operator
from collections.abc import Collection, Sequence
from typing import Any, SupportsIndex

Shape = tuple[int, ...]
ShapeLike = SupportsIndex | Sequence[SupportsIndex]

MAX_AXES = 64  # as in NumPy
MAX_ELEMENTS = 2**60  # a position's top four bits name its use


def _is_bool(value: object) -> bool:
    return isinstance(value, bool) or str(getattr(value, "dtype", "")).endswith("bool")


def has_axes(value: object) -> bool:
    return bool(getattr(value, "ndim", 0))


def integer(value: Any, name: str, minimum: int | None = None) -> int:
    if type(value) is not int:
        try:
            if _is_bool(value):
                raise TypeError
            value = operator.index(value)
        except TypeError:
            raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if minimum is not None and value < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {value}")
    return value  # type: ignore[no-any-return]


def extended_real(value: Any, name: str) -> float:
    """Return a float that may be infinite but is not NaN."""
    if type(value) is not float:
        if isinstance(value, tuple | list) or has_axes(value):
            raise TypeError(f"{name} must be one number; pass a shape as size=, an array as out=")
        is_complex = "complex" in str(getattr(value, "dtype", ""))
        if not hasattr(value, "__float__") or isinstance(value, str | bytes) or is_complex:
            raise TypeError(f"{name} must be a real number, not {value!r}")
        try:
            value = float(value)
        except OverflowError:
            raise ValueError(f"{name} is too large for a float") from None
    if value != value:
        raise ValueError(f"{name} must not be NaN")
    return value  # type: ignore[no-any-return]


def real(value: Any, name: str) -> float:
    number = extended_real(value, name)
    if math.isinf(number):
        raise ValueError(f"{name} must be finite, not {number}")
    return number


def non_negative(value: Any, name: str) -> float:
    number = real(value, name)
    if number < 0:
        raise ValueError(f"{name} must not be negative, but is {number}")
    return number


def pair(value: Any, name: str) -> tuple[Any, Any]:
    try:
        first, second = value
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a pair of numbers, not {value!r}") from None
    return first, second


def interval(ends: Any, name: str) -> tuple[float, float]:
    low, high = (extended_real(end, f"each end of {name}") for end in pair(ends, name))
    if low > high or low == math.inf or high == -math.inf:
        raise ValueError(f"{name} must run from low to high, not from {low} to {high}")
    return low, high


def choice(value: Any, name: str, known: Collection[str]) -> str:
    if isinstance(value, str) and value.lower() in known:
        return value.lower()
    error = ValueError if isinstance(value, str) else TypeError
    raise error(f"unknown {name} {value!r}; use one of {', '.join(map(repr, known))}")


def integers(value: Any, name: str, minimum: int | None = None) -> tuple[int, ...]:
    """Return a tuple, given one integer or several."""
    if type(value) is not tuple:
        several = isinstance(value, Sequence) or has_axes(value)
        value = value if several and not isinstance(value, str | bytes) else (value,)
    return tuple([integer(each, name, minimum) for each in value])


def shape(value: Any, name: str = "size") -> Shape:
    if type(value) is tuple:
        count = 1
        for extent in value:
            count *= extent if type(extent) is int and extent > 0 else 0
        if 0 < count <= MAX_ELEMENTS:
            return value
    if has_axes(value) and (value.ndim > 1 or "int" not in str(value.dtype)):
        raise TypeError(
            f"{name} must be a shape, not an array; to fill an array, pass it as out=, "
            "as in initfast.xavier_uniform(out=array)"
        )
    if (isinstance(value, Sequence) or has_axes(value)) and len(value) > MAX_AXES:
        raise ValueError(f"{name} must be a shape of at most {MAX_AXES} axes, but has {len(value)}")
    extents = integers(value, f"each extent of {name}", 0)
    if math.prod(filter(None, extents)) > MAX_ELEMENTS:
        raise ValueError(f"{name} {extents} has more than 2**60 elements")
    return extents


def check_matrix(whole: Shape, scheme: str) -> None:
    if len(whole) != 2:
        raise ValueError(f"{scheme} needs a size or out of two axes, not {whole}")
