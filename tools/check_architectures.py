"""Defer every transformers architecture at its default size, and compare it with the eager one.

    python tools/check_architectures.py [model_type ...]

Each runs in a forked process, in deterministic mode, with 4 GB of address space to spare. A large
one is compared with fewer layers and experts. What `describe` finds in either form is printed.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["HF_HUB_OFFLINE"] = "1"  # some default configurations name a backbone to download

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

import initfast.torch as init

Build = Callable[[], torch.nn.Module]
SPARE_BYTES, MOST_SECONDS, MOST_BYTES = 4 << 30, 5, 256e6
MOST_PARAMETERS = 8e8
FEW_PARAMETERS = 1e8  # more are compared with fewer layers and experts
SHRUNK = {
    "num_hidden_layers": 2,
    "num_layers": 2,
    "num_experts": 8,
    "num_local_experts": 8,
    "n_routed_experts": 8,
}


def status_bytes(field: str) -> int:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024


def builder(model_type: str, shrink: bool = False) -> Build:
    name = MODEL_MAPPING_NAMES[model_type]
    kind = getattr(transformers, name if isinstance(name, str) else name[0])
    config = transformers.AutoConfig.for_model(model_type)

    def shrunk(config: Any) -> None:
        for field, value in vars(config).items():
            if isinstance(value, transformers.PreTrainedConfig):
                shrunk(value)
            elif field in SHRUNK and isinstance(value, int):
                vars(config)[field] = min(value, SHRUNK[field])

    if shrink:
        shrunk(config)
    return lambda: kind(config)


def size_on_meta(build: Build) -> int | None:
    try:
        with torch.device("meta"):
            return sum(parameter.numel() for parameter in build().parameters())
    except Exception:
        return None


def bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().flatten().clone().view(torch.uint8)


def tensors(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    return dict(model.named_parameters()) | dict(model.named_buffers())


def report(model_type: str, state: str, model: torch.nn.Module) -> None:
    for kind, names, _ in init.describe(model).findings[:3]:
        print(f"{model_type}: finding, {state}: {kind} {' '.join(names[:2])} ({len(names)})")


def compared(model_type: str, build: Build) -> str:
    """Compare every tensor, and a shard of each. Deterministic mode makes unwritten memory NaN."""
    with init.fast_init(seed=0):
        expected = tensors(eager := build())
    report(model_type, "real", eager)
    model = init.defer(build, seed=0)
    unwritten = [name for name, t in expected.items() if t.is_floating_point() and t.isnan().any()]
    thirds = {
        name: t.detach().chunk(3)[-1].clone() for name, t in model.named_parameters() if t.ndim
    }
    shards = init.materialize(torch.nn.ParameterList(thirds.values()), unwritten="zeros")
    if any(name in dict(model.named_parameters()) for name in unwritten):
        try:
            init.materialize(model)
            return f"FAILED: no error for the unwritten {unwritten[0]}"
        except ValueError:
            init.materialize(model, unwritten="zeros")
    pairs = [
        (name, tensor, expected[name]) for name, tensor in tensors(init.materialize(model)).items()
    ]
    pairs += [
        (name, shard, expected[name].chunk(3)[-1])
        for name, shard in zip(thirds, shards, strict=True)
    ]
    for name, ours, theirs in pairs:
        if name not in unwritten and not torch.equal(bits(ours), bits(theirs)):
            return f"FAILED: {name} differs"
    return f"equal, but for the unwritten {unwritten[0]}" if unwritten else "equal"


def check(model_type: str) -> None:
    try:
        build = builder(model_type)
    except Exception:
        build = None
    if build is None or (count := size_on_meta(build)) is None:
        print(f"{model_type}: skipped, as it does not build from its default configuration")
        return
    torch.use_deterministic_algorithms(True)
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (status_bytes("VmSize") + SPARE_BYTES, limits[1]))
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    resident, start = status_bytes("VmRSS"), time.perf_counter()
    model = init.defer(build, seed=0)
    seconds, grown = time.perf_counter() - start, status_bytes("VmHWM") - resident
    resource.setrlimit(resource.RLIMIT_AS, limits)
    report(model_type, "deferred", model)

    if count > FEW_PARAMETERS and size_on_meta(shrunk := builder(model_type, shrink=True)):
        build = shrunk
    fits = (size_on_meta(build) or 2 * MOST_PARAMETERS) <= MOST_PARAMETERS
    result = compared(model_type, build) if fits else "too large to compare"
    if seconds > MOST_SECONDS or grown > MOST_BYTES:
        result += "; FAILED: too dear"
    print(f"{model_type}: {count / 1e9:.3g}B, {seconds:.2f} s, {grown / 1e6:.0f} MB, {result}")
    sys.exit("FAILED" in result)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_types", nargs="*", default=list(MODEL_MAPPING_NAMES))
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.BertModel  # noqa: B018 (imported once, before the forks)
    failed = []
    for model_type in parser.parse_args().model_types:
        process = multiprocessing.get_context("fork").Process(target=check, args=[model_type])
        process.start()
        process.join()
        failed += [model_type] if process.exitcode else []
    sys.exit(f"failed: {' '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
