"""Every private name of JAX's that the adapter uses. They only make it quicker: without them, a
fill goes through the public `jax.pure_callback`, and gives the same values."""

import dataclasses
import importlib.util
from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def can_fill_in_place(context: Any) -> bool:
    module = getattr(context, "module_context", None)
    needed = [
        (module, ("add_host_callback", "host_callbacks", "axis_context", "replace")),
        (jax.sharding.Sharding, ("_to_xla_hlo_sharding", "_device_assignment")),
    ]
    has_names = all(hasattr(owner, name) for owner, names in needed for name in names)
    return (
        has_names
        and hasattr(context, "replace")
        and importlib.util.find_spec("jax.experimental.buffer_callback") is not None
    )


def host_callback(context: Any, callback: Callable[..., Any]) -> Callable[..., Any]:
    """Keep a callback in the module being lowered, and return a function that emits its call."""
    context.module_context.add_host_callback(callback)
    index = np.uint64(len(context.module_context.host_callbacks) - 1)

    def call(result: jax.ShapeDtypeStruct, *operands: Any) -> Any:
        return jax.ffi.ffi_call("xla_buffer_python_cpu_callback", result)(*operands, index=index)

    return call


def for_partitioning(context: Any) -> Any:
    """Return the context in which to lower a `custom_partitioning`, or None to do without.

    That needs devices, but uses only their number and order. To ask JAX for the real ones would
    forbid lowering for an abstract mesh.
    """
    axes = context.module_context.axis_context
    if getattr(axes, "manual_axes", None) or not hasattr(axes, "device_assignment"):
        return None
    devices = tuple(jax.devices("cpu")[: axes.num_devices])
    if not 1 < axes.num_devices == len(devices):
        return None
    axes = dataclasses.replace(axes, device_assignment=devices)
    return context.replace(module_context=context.module_context.replace(axis_context=axes))


def shards_along_each_axis(sharding: Any, ndim: int) -> list[int]:
    tiling = sharding._to_xla_hlo_sharding(ndim)
    return list(tiling.tile_assignment_dimensions()[:ndim]) if tiling.is_tiled() else [1] * ndim


def ordered_devices(sharding: Any) -> Any:
    return sharding._device_assignment
