"""The PyTorch and JAX interfaces. Each is imported only by its own benchmarks."""

import importlib
from functools import partial

SHAPES = ((16, 16), (100_003, 3), (4099, 4093))


class TorchFunctions:
    params = (("kaiming_uniform_", "normal_", "trunc_normal_"), SHAPES, ("float32", "bfloat16"))
    param_names = ("function", "shape", "dtype")

    def setup(self, function, shape, dtype):
        import torch

        self.fill = getattr(importlib.import_module("initfast.torch"), function)
        self.tensor = torch.ones(shape, dtype=getattr(torch, dtype))

    def time_fill(self, function, shape, dtype):
        self.fill(self.tensor)


class TorchModels:
    params = (16, 2048)
    param_names = ("width",)

    def setup(self, width):
        from torch import nn

        self.adapter = importlib.import_module("initfast.torch")
        self.build = lambda: nn.Sequential(*(nn.Linear(width, width) for _ in range(32)))

    def time_fast_init(self, width):
        with self.adapter.fast_init(seed=0):
            self.build()

    def time_defer_and_materialize(self, width):
        self.adapter.materialize(self.adapter.defer(self.build, seed=0))

    def peakmem_defer(self, width):
        self.adapter.defer(self.build, seed=0)

    def peakmem_fast_init(self, width):
        self.time_fast_init(width)


class Jax:
    params = (("eager", "jit"), SHAPES)
    param_names = ("mode", "shape")

    def setup(self, mode, shape):
        import jax

        init = partial(importlib.import_module("initfast.jax").he_normal(), shape=shape)
        self.init, self.key = jax.jit(init) if mode == "jit" else init, jax.random.key(0)
        self.init(self.key).block_until_ready()

    def time_he_normal(self, mode, shape):
        self.init(self.key).block_until_ready()
