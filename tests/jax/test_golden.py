"""Released keys give the released weights."""

import jax
import numpy as np
import pytest

import initfast
import initfast.jax as ours

from ..golden import assert_pinned, assert_pinned_to_rounding

CALLS = {
    "uniform": [(), (3,)],
    "normal": [(), (0.5,), (-2,)],
    "truncated_normal": [(), (0.5, None, -1, 3)],
    "variance_scaling": [(3, "fan_geo_avg", "normal", (0, 1), 3, 2), (0.1, "fan_out", "uniform")],
    **{
        f"{family}_{kind}": [(), (0, 1)]
        for family in ("glorot", "lecun", "he")
        for kind in ("uniform", "normal")
    },
}


@pytest.mark.parametrize("name", CALLS)
def test_functions(name):
    arrays = [
        getattr(ours, name)(*arguments)(jax.random.key(7), (3, 5, 21, 38), dtype)
        for arguments in CALLS[name]
        for dtype in ("float32", "float16", "bfloat16")
    ]
    assert_pinned(f"jax.{name}", (np.asarray(array).tobytes() for array in arrays))


def test_every_kind_of_key():
    keys = [
        jax.random.PRNGKey(7),
        jax.random.wrap_key_data(np.array([1, 2], np.uint32)),
        jax.random.wrap_key_data(np.array([1, 2, 3, 4], np.uint32), impl="rbg"),
        initfast.Key(7),
    ]
    assert_pinned("jax.keys", (np.asarray(ours.normal()(key, (300,))).tobytes() for key in keys))


@pytest.mark.parametrize("name", ["orthogonal", "delta_orthogonal"])
def test_orthogonal(name):
    assert_pinned_to_rounding(f"jax.{name}", getattr(ours, name)(1.5)(jax.random.key(7), (3, 4, 6)))
