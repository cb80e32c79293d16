"""A JAX operation that runs a fill on the host, each device's part by itself."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.custom_partitioning import custom_partitioning
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec
from numpy.typing import NDArray

from .._engine.binding import prefer_huge_pages
from .._engine.render import render
from .._engine.target import ArrayTarget, aligned_array
from .._weights.arguments import Shape
from .._weights.boxes import Box
from .._weights.keys import WORDS, key_from_words
from .._weights.recipes import Recipe
from . import _compat


class Unkeyed(NamedTuple):
    """A recipe that lacks its key, which is known only when the compiled function runs."""

    make: Callable[..., Recipe]  # called with the arguments, and then the key
    arguments: tuple[Any, ...]


# Its operands are a stack of keys, of up to four words each, and where in the recipe's whole
# tensor the result starts. It gives one array of shape `shape` for each key.
_fill = Primitive("initfast_fill")


def _run(out: NDArray[Any], keys: Any, start: Any, recipe: Unkeyed) -> None:
    keys = np.asarray(keys)
    shard = Box(tuple(np.asarray(start).tolist()), out.shape[keys.ndim - 1 :])
    for index in np.ndindex(keys.shape[:-1]):
        key = key_from_words(WORDS.unpack(keys[index].tobytes().ljust(WORDS.size, b"\0")))
        keyed = recipe.make(*recipe.arguments, key)
        # XLA pads uneven shards, so that they may reach past the tensor's end.
        inside = shard.overlap(Box.all_of(keyed.shape))
        render(keyed, inside, ArrayTarget(out[(*index, *map(slice, inside.shape), ...)]))


def _on_host(keys: Any, start: Any, *, recipe: Unkeyed, shape: Shape, dtype: Any) -> Any:
    out = aligned_array((*keys.shape[:-1], *shape), dtype)
    _run(out, keys, start, recipe)
    return out


def _eager(keys: Any, start: Any, **parameters: Any) -> Any:
    placed = keys.sharding if getattr(keys, "committed", False) else None
    if placed and len(placed.device_set) > 1:
        with jax.disable_jit(False):
            return jax.jit(functools.partial(_fill.bind, **parameters))(keys, start)
    return jax.device_put(_on_host(keys, start, **parameters), placed, may_alias=True)


def _partitions(spec: Any) -> tuple[Any, ...]:
    return tuple(spec.update(reduced=set(), unreduced=set()))


def _abstract(keys: Any, start: Any, *, shape: Shape, dtype: Any, **_: Any) -> Any:
    spec = PartitionSpec(*_partitions(keys.sharding.spec)[: keys.ndim - 1], *[None] * len(shape))
    sharding = keys.sharding.update(spec=spec)
    return keys.update(shape=(*keys.shape[:-1], *shape), dtype=dtype, sharding=sharding)


def _batched(operands: Any, axes: Any, **parameters: Any) -> tuple[Any, int | None]:
    keys, start = operands
    if axes[1] is not None:  # a cond with a batched predicate repeats every operand
        start = start.max(axes[1], initial=0)
    if axes[0] is None:
        return _fill.bind(keys, start, **parameters), None
    return _fill.bind(jnp.moveaxis(keys, axes[0], 0), start, **parameters), 0


def _shard_start(spec: Any, local: Shape) -> Any:
    """Return where this device's shard starts, inside a region that is mapped over devices."""
    names = (*_partitions(spec), *[None] * len(local))
    starts = [
        jax.lax.axis_index(name).astype(np.uint32) * np.uint32(extent) if name else 0
        for name, extent in zip(names, local, strict=False)
    ]
    return jnp.array(starts, np.uint32)


def _lower_for_cpu(context: Any, *operands: Any, recipe: Unkeyed, shape: Shape, dtype: Any) -> Any:
    if not _compat.can_fill_in_place(context):
        return _lower_through_host(context, *operands, recipe=recipe, shape=shape, dtype=dtype)

    def callback(_: Any, keys: Any, start: Any, out: Any) -> tuple[()]:
        prefer_huge_pages(np.asarray(out).ctypes.data, np.asarray(out).nbytes)
        _run(np.asarray(out), keys, start, recipe)
        return ()

    # This is jax.experimental.buffer_callback, taken apart: a partitioned operation is lowered in
    # a module of its own, which cannot hold callbacks, so the outer module holds this one.
    call = _compat.host_callback(context, callback)

    def in_place(keys: Any, start: Any, local: Shape = shape) -> Any:
        result = jax.ShapeDtypeStruct((*keys.shape[:-1], *local), dtype)
        return call(result, keys, start)

    if (partitioning := _compat.for_partitioning(context)) is None:
        return mlir.lower_fun(in_place, multiple_results=False)(context, *operands)
    operation = _partitioned(in_place, context.avals_in[0].ndim - 1, shape)
    return mlir.lower_fun(operation, multiple_results=False)(partitioning, *operands)


def _partitioned(in_place: Callable[..., Any], stacked: int, shape: Shape) -> Any:
    """Let the compiler shard the result as it likes, with each device filling its own part."""

    def partition(_: Any, operands: Any, result: Any) -> tuple[Any, ...]:
        sharding = result.sharding
        ways = _compat.shards_along_each_axis(sharding, len(result.shape))
        local = tuple(-(-extent // n) for extent, n in zip(result.shape, ways, strict=True))
        padded = tuple(extent * n for extent, n in zip(local, ways, strict=True))
        parts = sharding.devices_indices_map(padded)
        mesh = Mesh(np.array(_compat.ordered_devices(sharding)), "device")
        corners = [[part.start or 0 for part in parts[device]] for device in mesh.devices]

        def own_part(keys: Any, start: Any) -> Any:
            # Under the caller's mesh, JAX would add sharding annotations that nothing removes.
            with jax.sharding.use_abstract_mesh(AbstractMesh((), ())):
                corner = jnp.array(corners, np.uint32)[jax.lax.axis_index("device")]
                for axis in range(stacked):
                    keys = keys.take(
                        corner[axis] + np.arange(local[axis], dtype=np.uint32), axis, mode="clip"
                    )
                return in_place(keys, start + corner[stacked:], local[stacked:])

        return mesh, own_part, sharding, (NamedSharding(mesh, PartitionSpec()),) * 2

    stack, axes = (
        " ".join(f"{x}{i}" for i in range(n)) for x, n in [("s", stacked), ("a", len(shape))]
    )
    replicated = NamedSharding(Mesh(jax.devices("cpu")[:1], "device"), PartitionSpec())
    operation: Any = custom_partitioning(lambda keys, start: in_place(keys, start))
    operation.def_partition(
        partition,
        infer_sharding_from_operands=lambda *_: replicated,  # which only GSPMD asks for
        decode_shardings=False,
        sharding_rule=f"{stack} word, axis -> {stack} {axes}",
        need_replication_factors=("word", "axis"),
    )
    return operation


def _through_host(keys: Any, start: Any, **parameters: Any) -> Any:
    result = jax.ShapeDtypeStruct((*keys.shape[:-1], *parameters["shape"]), parameters["dtype"])
    return jax.pure_callback(functools.partial(_on_host, **parameters), result, keys, start)


_lower_through_host = mlir.lower_fun(_through_host, multiple_results=False)

_fill.def_impl(_eager)
_fill.def_abstract_eval(_abstract)
batching.primitive_batchers[_fill] = _batched
mlir.register_lowering(_fill, _lower_through_host, cacheable=False)
mlir.register_lowering(_fill, _lower_for_cpu, platform="cpu", cacheable=False)


def fill(recipe: Unkeyed, key: Any, shape: Shape, dtype: Any, sharding: Any) -> Any:
    """Return the array of a recipe, given a key of up to four uint32 words."""
    bind = functools.partial(_fill.bind, recipe=recipe, dtype=dtype)
    if sharding is None:
        return bind(key, np.zeros(len(shape), np.uint32), shape=shape)
    if isinstance(sharding, PartitionSpec):
        sharding = NamedSharding(jax.sharding.get_abstract_mesh(), sharding)
    local = sharding.shard_shape(shape)

    def own_part(key: Any) -> Any:
        return bind(key, _shard_start(sharding.spec, local), shape=local)

    mapped = jax.shard_map(
        own_part,
        mesh=sharding.mesh,
        in_specs=PartitionSpec(),
        out_specs=sharding.spec.update(reduced=set()),  # which GSPMD cannot map
        check_vma=False,
    )
    with jax.disable_jit(False):
        values = jax.jit(mapped)(key)
        return jax.sharding.reshard(values, sharding) if sharding.spec.reduced else values
