"""The one validator of ``size``, ``out``, ``dtype`` and ``region``."""

import functools
import importlib
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._engine.target import ArrayTarget, Target
from .._weights import arguments
from .._weights.arguments import Shape
from .._weights.boxes import Box, parse_region
from .._weights.formats import FLOAT32, format_of

# Array types that bring their own target: the framework, its class, and the module that has
# `target_of_out`. It is imported only once such an array arrives.
_FRAMEWORKS = [
    ("torch", "Tensor", "initfast.torch._targets"),
    ("cupy", "ndarray", "initfast._targets.cupy"),
]
_adapter = functools.cache(importlib.import_module)


class _NewZeros(ArrayTarget):
    __slots__ = ()
    is_zeros = True


def _host_view(out: Any) -> NDArray[Any]:
    if isinstance(out, np.ndarray):
        return out.view(np.ndarray)
    try:
        return np.asarray(memoryview(out))
    except (TypeError, ValueError, BufferError):
        if not hasattr(out, "__dlpack__"):
            raise TypeError(
                f"out must be a writable array, tensor or buffer, not {type(out).__name__}"
            ) from None
    try:
        return np.from_dlpack(out)
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"out cannot be written through DLPack: {error}") from None


def _target_of(out: Any) -> Target:
    for framework, array_class, adapter in _FRAMEWORKS:
        if isinstance(out, getattr(sys.modules.get(framework), array_class, ())):
            return _adapter(adapter).target_of_out(out)  # type: ignore[no-any-return]
    return ArrayTarget(_host_view(out))


def destination(
    size: Any, out: Any, dtype: Any, region: Any, zeroed: bool = False
) -> tuple[Any, Target, Shape, Box | None]:
    """Return the caller's result, its target, the whole tensor's shape, and the box if it is part.

    A new array that is `zeroed` comes from `numpy.zeros`, whose pages cost nothing until used.
    """
    if size is None:
        if region is not None:
            raise TypeError("region needs size, the shape of the whole tensor")
        if out is None:
            raise TypeError(
                "pass size, as in initfast.normal(size=(4, 8)), "
                "or out, as in initfast.xavier_uniform(out=array)"
            )
    else:
        shape = whole = arguments.shape(size)
        if region is not None:
            box, shape, restore_axes = parse_region(region, whole)

    target: Target
    if out is None:
        format = FLOAT32 if dtype is None else format_of(dtype)
        swapped = dtype.startswith(">") if type(dtype) is str else not getattr(dtype, "isnative", 1)
        out = (np.zeros if zeroed else np.empty)(shape, dtype if swapped else format.numpy_dtype)
        target = _NewZeros(out) if zeroed else ArrayTarget(out)
    else:
        target = ArrayTarget(out) if type(out) is np.ndarray else _target_of(out)
        if dtype is not None and format_of(dtype) is not target.format:
            raise ValueError(
                f"dtype is {format_of(dtype).name}, but out's dtype is {target.format.name}"
            )
        if size is not None and shape != target.shape:
            wanted = "size" if region is None else "region's shape"
            raise ValueError(f"{wanted} is {shape}, but out's shape is {target.shape}")
    if region is None:
        return out, target, target.shape, None
    return out, target.view(restore_axes), whole, box
