"""Uses what one extra adds, as a new user would: ``python tools/use_extra.py torch``."""

import os
import sys
import tempfile
import zlib

import numpy as np

import initfast


def none() -> None:
    weight = initfast.xavier_uniform(out=np.empty((64, 32), np.float32), rng=0)
    assert zlib.crc32(weight) == 2080928118  # as in every release
    assert initfast.random.default_rng(0).normal([0, 1], 2).shape == (2,)
    assert initfast.diagnose([64] * 5, initfast.he_normal, "relu", rng=0).verdict == "healthy"


def ml_dtypes() -> None:
    assert initfast.he_normal((4, 4), dtype="bfloat16").itemsize == 2


def plot() -> None:
    os.environ["MPLBACKEND"] = "agg"
    assert initfast.diagnose([64] * 5, initfast.he_normal, "relu", rng=0).plot().axes


def torch() -> None:
    import torch

    import initfast.torch as init

    def build() -> torch.nn.Module:
        return torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU())

    with init.fast_init(seed=0):
        eager = build()
    model = init.defer(build, seed=0)
    assert init.describe(model)["0.weight"].distribution.startswith("uniform")
    assert torch.equal(init.materialize(model)[0].weight, eager[0].weight)
    init.initialize(model, {torch.nn.Linear: initfast.he_normal}, seed=0)
    expected = initfast.he_normal((64, 64), rng=initfast.Key(0).child("0.weight"))
    assert np.array_equal(model[0].weight.detach().numpy(), expected)
    batch = initfast.normal(out=torch.empty(32, 64), rng=0)
    assert init.diagnose(model, batch).verdict == "healthy"


def save() -> None:
    import torch
    from safetensors.torch import load_file

    import initfast.torch as init

    model = init.defer(lambda: torch.nn.Linear(64, 64), seed=0)
    with tempfile.TemporaryDirectory() as folder:
        init.save(model, folder)
        loaded = load_file(f"{folder}/model.safetensors")
        assert torch.equal(loaded["weight"], init.materialize(model).weight)


def cuda() -> None:
    from initfast._engine.cuda import compile, launch  # noqa: F401

    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:  # it needs no GPU
        assert compile.kernel_image((1, 1, 0), 90).startswith(b"\x7fELF")


def jax() -> None:
    import jax

    import initfast.jax

    init, key = initfast.jax.he_normal(), jax.random.key(0)
    assert (jax.jit(init, static_argnums=1)(key, (8, 8)) == init(key, (8, 8))).all()


def keras() -> None:
    os.environ["KERAS_BACKEND"] = "jax"
    import initfast.keras

    expected = initfast.normal(0, 0.05, 9, rng=initfast.Key.from_bits(7))
    assert np.array_equal(initfast.keras.RandomNormal(seed=7)((9,)), expected)


if __name__ == "__main__":
    globals()[sys.argv[1].replace("-", "_")]()
    print(f"{sys.argv[1]}: works, from {os.path.dirname(initfast.__file__)}")
