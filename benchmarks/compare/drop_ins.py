"""initfast.random and initfast.keras beside the modules that they stand in for."""

from functools import partial

import numpy as np

import initfast.random

from .table import installed, row


def numpy_random() -> None:
    """initfast.random: new float64 arrays"""
    ours, theirs = initfast.random.default_rng(0), np.random.default_rng(0)
    for count in 1000, 10_000, 16_000_000:
        for name in "normal", "standard_normal", "uniform", "random":
            jobs = [partial(getattr(rng, name), size=count) for rng in (ours, theirs)]
            row(f"Generator.{name}, {count}", jobs[0], {"NumPy": jobs[1]}, turns=4)
        for name in "randn", "rand":
            jobs = [
                partial(getattr(module, name), count) for module in (initfast.random, np.random)
            ]
            row(f"{name}, {count}", jobs[0], {"NumPy": jobs[1]}, turns=4)


def keras_initializers() -> None:
    """Keras, on the backend that KERAS_BACKEND names: a new 4096 by 4096 kernel"""
    if keras := installed("keras"):

        def draw(module: object) -> None:
            kernel = module.HeNormal(0)((4096, 4096))
            getattr(kernel, "block_until_ready", int)()

        row(
            "HeNormal",
            partial(draw, initfast.keras),
            {"Keras": partial(draw, keras.initializers)},
            4096**2,
        )


SECTIONS = [numpy_random, keras_initializers]
