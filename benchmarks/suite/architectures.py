"""Ordinary architectures at their default sizes, from transformers, timm and diffusers."""

import importlib
import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any

TRANSFORMERS = [
    "bert",
    "gpt2",
    "t5",
    "whisper",
    "wav2vec2",
    "clip",
    "vit",
    "swin",
    "resnet",
    "convnext",
    "mobilenet_v2",
    "efficientnet",
    "regnet",
    "mobilevit",
    "mobilebert",
    "albert",
]
TIMM = [
    "resnet18",
    "mobilenetv3_small_100",
    "efficientnet_b0",
    "densenet121",
    "vit_small_patch16_224",
]
DIFFUSERS = ["AutoencoderKL", "UNet2DModel"]
NAMES = [*TRANSFORMERS, *TIMM, *DIFFUSERS]
# No tuning looks at these, so they show whether the figures carry over.
HELD_OUT = [
    "electra",
    "deberta-v2",
    "bart",
    "hubert",
    "segformer",
    "levit",
    "mobilenet_v1",
    "poolformer",
]


def builder(name: str) -> Callable[[], Any] | None:
    """Return the function that builds an architecture, or None if its library is missing."""
    needs = (
        ["timm", "torchvision"]
        if name in TIMM
        else ["diffusers" if name in DIFFUSERS else "transformers"]
    )
    if not all(map(importlib.util.find_spec, needs)):
        return None
    library = importlib.import_module(needs[0])
    if name in TIMM:
        return partial(library.create_model, name)
    if name in DIFFUSERS:
        return getattr(library, name)
    config = library.AutoConfig.for_model(name)
    return partial(library.MODEL_MAPPING[type(config)], config)


class Architectures:
    params = NAMES
    param_names = ("name",)

    def setup(self, name):
        self.adapter = importlib.import_module("initfast.torch")
        if (build := builder(name)) is None:
            raise NotImplementedError  # which asv takes as a skip
        self.build = build

    def time_fast_init(self, name):
        with self.adapter.fast_init(seed=0):
            self.build()

    def time_defer_and_materialize(self, name):
        self.adapter.materialize(self.adapter.defer(self.build, seed=0))
