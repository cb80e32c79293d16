"""Whole PyTorch models."""

import importlib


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
