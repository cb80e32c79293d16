"""Whole PyTorch models: building them, changing their initialization, and checking it."""

import contextlib
import os
import shutil
import statistics
import tempfile
from functools import partial
from pathlib import Path

import torch
from torch import nn

import initfast
import initfast.torch as init

from ..suite import architectures as zoo
from .pytorch import LLAMA, LLAMA_1B, builder, deferred, fast
from .table import best_times, installed, print_row, row


def _beside_stock(names: list[str]) -> None:
    ratios: dict[str, list[float]] = {"fast_init": [], "defer and materialize": []}
    for name in names:
        if build := zoo.builder(name):
            ours = dict(zip(ratios, (partial(fast, build), partial(deferred, build)), strict=True))
            times = best_times(ours | {"torch": build}, turns=3)
            for route in ratios:
                print_row(f"{name}, {route}", {"": times[route], "torch": times["torch"]}, None)
                ratios[route].append(times["torch"] / times[route])
    for route, found in ratios.items():
        if found:
            mean, worst = statistics.geometric_mean(found), min(found)
            print(f"| {route}: geometric mean, and worst | | | | {mean:.2f}x, {worst:.2f}x |")


def architectures() -> None:
    """Ordinary architectures at their default sizes"""
    _beside_stock(zoo.NAMES)


def held_out() -> None:
    """Architectures that no tuning has looked at"""
    _beside_stock(zoo.HELD_OUT)


def other_operations() -> None:
    """A thousand small operations that do not sample, inside fast_init"""
    x = torch.ones(4)

    def add(context: type = contextlib.nullcontext) -> None:
        with context():
            for _ in range(1000):
                x.add(x)

    row("add", partial(add, init.fast_init), {"torch": add})


def rules() -> None:
    """initialize, beside the same fills called directly"""

    def compare(case: str, model: nn.Module) -> None:
        weights = [layer.weight for layer in model.modules() if isinstance(layer, nn.Linear)]
        key = initfast.Key(0)
        for name, action, direct in [
            ("he_normal", initfast.he_normal, lambda w: initfast.he_normal(out=w, rng=key)),
            ("a function", init.normal_, init.normal_),
        ]:
            ours = partial(init.initialize, model, {nn.Linear: action}, seed=0)
            row(
                f"{case}, {name}",
                ours,
                {"direct": lambda f=direct: [f(w) for w in weights]},
                turns=3,
            )

    for count in 10_000, 100_000:
        compare(
            f"{count} tiny layers",
            fast(lambda n=count: nn.ModuleList(nn.Linear(4, 4, False) for _ in range(n))),
        )
    if installed("transformers"):
        compare(
            "Llama 1.2B", deferred(builder("llama", tie_word_embeddings=True, **LLAMA, **LLAMA_1B))
        )


def reports() -> None:
    """describe beside sum and std of each tensor, and diagnose beside a plain pass"""
    if not installed("transformers"):
        return
    batches = {
        "bert": torch.arange(512).view(4, 128),
        "resnet": torch.randn(4, 3, 224, 224),
        "mobilenet_v2": torch.randn(4, 3, 224, 224),
    }
    for name, batch in batches.items():
        model = fast(zoo.builder(name))
        tensors = [each for each in model.state_dict().values() if each.is_floating_point()]

        def plain_pass(model: nn.Module = model, batch: torch.Tensor = batch) -> None:
            model(batch)[0].sum().backward()
            model.zero_grad()

        row(
            f"describe, {name}",
            partial(init.describe, model),
            {"torch": lambda ts=tensors: [(t.sum(), t.std()) for t in ts]},
            turns=3,
        )
        row(
            f"diagnose, {name}",
            partial(init.diagnose, model, batch),
            {"torch": plain_pass},
            turns=3,
        )


def saving() -> None:
    """A deferred 2.5 GB Llama as 500 MB shards, beside plain writes of as many bytes"""
    if not installed("transformers"):
        return
    model = init.defer(builder("llama", tie_word_embeddings=True, **LLAMA, **LLAMA_1B), seed=0)
    block = initfast.normal(size=sum(each.nbytes for each in model.parameters()) // 20)
    with tempfile.TemporaryDirectory() as parent:
        folder = Path(parent, "checkpoint")

        def plain() -> None:
            for number in range(5):
                (folder / str(number)).write_bytes(block.data)

        def in_a_new_folder(job: partial[None]) -> None:
            folder.mkdir()
            job()
            os.sync()
            shutil.rmtree(folder)

        ours = partial(init.save, model, folder, max_shard_size="500MB")
        in_a_new_folder(ours)  # the first call imports libraries, and grows the page cache
        row(
            "save",
            partial(in_a_new_folder, ours),
            {"write": partial(in_a_new_folder, plain)},
            turns=4,
        )


SECTIONS = [architectures, held_out, other_operations, rules, reports, saving]
