"""Every private name of JAX's that the adapter uses."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from .._private import private

_private = functools.partial(private, "jax")


def lower_with_devices(primitive: Any) -> None:
    """Have the devices known when this primitive is lowered, as `custom_partitioning` needs."""
    _private("jax._src.dispatch", "prim_requires_devices_during_lowering").add(primitive)


def host_callback(context: Any, callback: Callable[..., Any]) -> Callable[..., Any]:
    """Keep a callback in the module being lowered, and return a function that emits its call."""
    _private(context, "module_context.add_host_callback")(callback)
    index = np.uint64(len(_private(context, "module_context.host_callbacks")) - 1)

    def call(result: jax.ShapeDtypeStruct, *operands: Any) -> Any:
        return jax.ffi.ffi_call("xla_buffer_python_cpu_callback", result)(*operands, index=index)

    return call


def is_mapped_over_devices(context: Any) -> bool:
    return bool(getattr(_private(context, "module_context.axis_context"), "manual_axes", None))


def shards_along_each_axis(sharding: Any, ndim: int) -> list[int]:
    tiling = _private(sharding, "_to_xla_hlo_sharding")(ndim)
    return list(tiling.tile_assignment_dimensions()[:ndim]) if tiling.is_tiled() else [1] * ndim


def ordered_devices(sharding: Any) -> Any:
    return _private(sharding, "_device_assignment")
