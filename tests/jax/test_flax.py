"""Real Flax models."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.nn import initializers as stock
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import initfast.jax as ours

from ..support import import_flax
from .test_initializers import KEY, same
from .test_sharding import mesh_of

nn, nnx = import_flax()


class Block(nn.Module):
    module: object

    @nn.compact
    def __call__(self, x, _):
        init = self.module.lecun_normal()
        x = nn.MultiHeadDotProductAttention(4, kernel_init=init)(x)
        return nn.Conv(64, (3,), kernel_init=self.module.he_uniform())(x), None


class Network(nn.Module):
    module: object

    @nn.compact
    def __call__(self, tokens):
        x = nn.Embed(99, 64, embedding_init=self.module.normal(0.02))(tokens)
        stack = nn.scan(Block, variable_axes={"params": 0}, split_rngs={"params": True}, length=3)
        return nn.Dense(50, kernel_init=self.module.orthogonal())(stack(self.module)(x, None)[0])


def test_linen_model():
    tokens = jnp.zeros((1, 5), int)
    eager, expected = (Network(module).init(KEY, tokens) for module in (ours, stock))
    jax.tree.map(same, jax.jit(Network(ours).init)(KEY, tokens), eager)
    deviations = (
        [float(leaf.std()) for leaf in jax.tree.leaves(tree)] for tree in (eager, expected)
    )
    assert next(deviations) == pytest.approx(next(deviations), rel=0.04)


def test_nnx_model():
    def build():
        return nnx.Linear(300, 200, kernel_init=ours.glorot_normal(), rngs=nnx.Rngs(0))

    same(nnx.jit(build)().kernel[...], build().kernel[...])
    assert float(build().kernel[...].var()) == pytest.approx(2 / 500, rel=0.02)
    assert nnx.eval_shape(build).kernel.shape == (300, 200)


def test_flax_model_under_out_shardings(parts):
    model, x = nn.Dense(64, use_bias=False, kernel_init=ours.lecun_normal()), np.ones((1, 32))
    expected = model.init(KEY, x)
    parts.clear()
    sharding = NamedSharding(mesh_of(AxisType.Auto), P("x", "y"))
    jax.tree.map(same, jax.jit(model.init, out_shardings=sharding)(KEY, x), expected)
    assert parts == {(16, 16)}


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_nnx_model_under_a_mesh(axis_type, parts):
    def build(init):
        return nnx.Linear(32, 64, kernel_init=init, rngs=nnx.Rngs(0))

    expected = build(ours.he_normal()).kernel[...]
    parts.clear()
    with jax.set_mesh(mesh_of(axis_type)):
        layer = nnx.jit(lambda: build(nnx.with_partitioning(ours.he_normal(), ("x", "y"))))()
        assert parts == {(16, 16)}
        same(jax.jit(lambda: ours.normal()(KEY, ()))(), ours.normal()(KEY, ()))
    same(layer.kernel[...], expected)
