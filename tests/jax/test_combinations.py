"""Whatever stock initializers survive, ours survive, with the values that they give eagerly."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from jax import lax
from jax.nn import initializers as stock
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import initfast.jax as ours
from initfast.jax import _compat

from .test_initializers import KEY, same
from .test_sharding import mesh_of

SHAPE = (8, 16)
AUTO, EXPLICIT = mesh_of(AxisType.Auto), mesh_of(AxisType.Explicit)


def sharded_vmap(f):
    stacked = jax.jit(jax.vmap(f), out_shardings=NamedSharding(AUTO, P("x", "y")))
    return lambda key: stacked(jnp.stack([key] * 2))[1]


def batched_cond(f):
    def chosen(key, wanted):
        return lax.cond(wanted, f, lambda key: -f(key), key)

    return lambda key: jax.vmap(chosen, (None, 0))(key, jnp.array([False, True]))[1]


def batched_while(f):
    def last(key, steps):
        return lax.while_loop(lambda s: s[0] < steps, lambda s: (s[0] + 1, f(key)), (0, -f(key)))[1]

    return lambda key: jax.vmap(last, (None, 0))(key, jnp.arange(2))[1]


# Each turns a function of a key into one with the same result.
TRANSFORMATIONS = {
    "jit": jax.jit,
    "out_shardings": lambda f: jax.jit(f, out_shardings=NamedSharding(AUTO, P("x", "y"))),
    "vmap": lambda f: lambda key: jax.vmap(f)(jnp.stack([key] * 3))[2],
    "sharded vmap": sharded_vmap,
    "batched cond": batched_cond,
    "batched while": batched_while,
    "scan": lambda f: lambda key: lax.map(f, key[None])[0],
    "checkpoint": jax.checkpoint,
    "grad": lambda f: (
        lambda key: jax.grad(lambda x: (x * f(key)).sum())(jnp.ones(SHAPE, "float32"))
    ),
    "shard_map": lambda f: jax.shard_map(f, mesh=AUTO, in_specs=P(), out_specs=P()),
}


@contextlib.contextmanager
def flag(name, value):
    before = getattr(jax.config, name)
    jax.config.update(name, value)
    try:
        yield
    finally:
        jax.config.update(name, before)


SETTINGS = {
    "GSPMD": lambda: flag("jax_use_shardy_partitioner", False),
    "no jit": jax.disable_jit,
    "strict dtypes": lambda: jax.numpy_dtype_promotion("strict"),
    "strict ranks": lambda: jax.numpy_rank_promotion("raise"),
    "x64": jax.enable_x64,
    "NaN checks": jax.debug_nans,
    "leak checks": jax.checking_leaks,
    "auto mesh": lambda: jax.set_mesh(AUTO),
    "explicit mesh": lambda: jax.set_mesh(EXPLICIT),
}
SHARDINGS = {
    "none": None,
    "spec": P("x"),
    "named": NamedSharding(EXPLICIT, P(None, "y")),
    "abstract": NamedSharding(EXPLICIT.abstract_mesh, P("y")),
    "reduced": P("x", reduced={"y"}),
}


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from(list(TRANSFORMATIONS)), max_size=2),
    st.lists(st.sampled_from(list(SETTINGS)), max_size=3, unique=True),
    st.sampled_from(["none"] * 3 + list(SHARDINGS)),
)
@example(["batched cond"], [], "none")
@example(["out_shardings"], ["GSPMD"], "none")
@example(["sharded vmap"], ["strict dtypes"], "none")
@example([], ["no jit", "explicit mesh"], "spec")
@example([], ["no jit", "auto mesh"], "none")
@example(["jit"], ["explicit mesh"], "reduced")
@example(["vmap", "jit"], ["GSPMD", "explicit mesh"], "reduced")
def test_any_combination(transformations, chosen, sharding):
    def result(module):
        init = module.he_uniform()
        f = functools.partial(init, shape=SHAPE, dtype="float32", out_sharding=SHARDINGS[sharding])
        for name in transformations:
            f = TRANSFORMATIONS[name](f)
        with contextlib.ExitStack() as stack:
            for name in chosen:
                stack.enter_context(SETTINGS[name]())
            return jax.block_until_ready(f(KEY))

    try:
        theirs = result(stock)
    except Exception:
        assume(False)
    same(actual := result(ours), ours.he_uniform()(KEY, SHAPE))
    if sharding != "none":
        assert jax.typeof(actual) == jax.typeof(theirs)


@pytest.mark.parametrize("spec", [None, P("x")])
def test_lowering_for_an_abstract_mesh_with_more_devices_than_exist(spec):
    mesh = jax.sharding.AbstractMesh((4, 16), ("x", "y"), (AxisType.Explicit,) * 2)
    draw = jax.jit(functools.partial(ours.normal(), shape=SHAPE, out_sharding=spec))
    with jax.sharding.use_abstract_mesh(mesh):
        assert draw.trace(KEY).lower(lowering_platforms=("cpu",)).out_info.shape == SHAPE


def test_without_the_private_interfaces(monkeypatch):
    expected, draw = ours.normal()(KEY, SHAPE), functools.partial(ours.normal(), shape=SHAPE)

    def has(owner, name):  # JAX itself needs the name, so it is hidden from the adapter alone
        return name != "_device_assignment" and hasattr(owner, name)

    monkeypatch.setattr(_compat, "hasattr", has, raising=False)
    monkeypatch.setattr(_compat, "host_callback", None)
    for name in "jit", "out_shardings", "sharded vmap":
        same(TRANSFORMATIONS[name](draw)(KEY), expected)
    assert np.array_equal(draw(KEY, out_sharding=SHARDINGS["named"]), expected)
