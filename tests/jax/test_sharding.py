"""On eight simulated devices."""

import functools

import jax
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import initfast.jax as ours

from ..support import PEAK, linux, run_python
from .test_initializers import KEY, same

SHAPE = (16, 24, 40)
SPECS = [P("x"), P(None, None, "y"), P("y", None, "x"), P(None, ("y", "x")), P()]
INITS = [ours.he_normal(), ours.orthogonal()]


def mesh_of(axis_type):
    return jax.make_mesh((2, 4), ("x", "y"), (axis_type,) * 2, devices=jax.devices("cpu"))


@pytest.mark.parametrize("init", INITS)
@pytest.mark.parametrize("spec", SPECS, ids=str)
@pytest.mark.parametrize("route", ["argument", "argument under jit", "spec", "jit", "explicit jit"])
def test_each_device_fills_its_own_part(init, spec, route, parts):
    expected = init(KEY, SHAPE)
    sharding = NamedSharding(mesh_of(AxisType.Auto if route == "jit" else AxisType.Explicit), spec)
    parts.clear()
    if route.startswith("argument"):
        draw = functools.partial(init, shape=SHAPE, out_sharding=sharding)
        sharded = (draw if route == "argument" else jax.jit(draw))(KEY)
    elif route == "spec":
        with jax.set_mesh(sharding.mesh):
            sharded = init(KEY, SHAPE, out_sharding=spec)
    else:
        sharded = jax.jit(init, static_argnums=1, out_shardings=sharding)(KEY, SHAPE)
    same(sharded, expected)
    assert sharded.sharding.is_equivalent_to(sharding, 3)
    assert parts == {sharding.shard_shape(SHAPE)}


def test_uneven_shards_and_stacked_keys(parts):
    mesh, keys = mesh_of(AxisType.Auto), jax.random.split(KEY, 6)
    draw = jax.vmap(functools.partial(ours.he_uniform(), shape=(5, 9)))
    expected = draw(keys)
    parts.clear()

    @jax.jit
    def constrained(keys):
        return jax.lax.with_sharding_constraint(draw(keys), NamedSharding(mesh, P("x", "y")))

    same(constrained(keys), expected)
    assert parts == {(3, 2, 9)}


def test_inside_shard_map_and_with_sharded_keys():
    mesh, keys = mesh_of(AxisType.Auto), jax.random.split(KEY, 8)
    draw, spec = jax.vmap(functools.partial(ours.normal(), shape=(9,))), P(("x", "y"))
    mapped = jax.shard_map(draw, mesh=mesh, in_specs=spec, out_specs=spec)
    sharded_keys = jax.device_put(keys, NamedSharding(mesh, spec))
    for result in mapped(keys), jax.jit(mapped)(keys), draw(sharded_keys):
        same(result, draw(keys))


def test_partly_mapped_mesh():
    draw, keys = jax.vmap(functools.partial(ours.normal(), shape=(9,))), jax.random.split(KEY, 8)
    specs = {"in_specs": P("x"), "out_specs": P("x"), "axis_names": {"x"}}
    same(jax.jit(jax.shard_map(draw, mesh=mesh_of(AxisType.Auto), **specs))(keys), draw(keys))


@linux
@pytest.mark.parametrize("wrap", ["init", "jit(init)", "jit(init, out_shardings=sharding)"])
def test_peak_memory_is_the_array(wrap):
    growth = run_python(
        f"""
        import functools, jax, initfast.jax
        jax.config.update("jax_num_cpu_devices", 8)
        jit, mesh = jax.jit, jax.make_mesh((8,), "x", (jax.sharding.AxisType.Auto,))
        sharding = jax.NamedSharding(mesh, jax.P(None, "x"))
        for side in 8, 8192:
            before, init = peak(), functools.partial(initfast.jax.he_normal(), shape=(side, side))
            array = {wrap}(jax.random.key(0)).block_until_ready()
        print(peak() - before - array.nbytes)
    """,
        PEAK,
    )
    assert int(growth) < 64 * 2**20
