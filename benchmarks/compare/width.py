"""Every function on sizes and shapes that nothing was tuned to, beside the same job elsewhere."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

import initfast
import initfast.torch as init

from .core import FILLS, KEY, touched
from .table import Job, best_times, row

SHAPES = [
    (4, 4),
    (31, 37),
    (100_003, 3),
    (3, 100_003),
    (251, 257, 3, 3),
    (1021, 509, 1, 1),
    (4099, 4093),
]
DTYPES = ["float64", "float32", "bfloat16", "float16"]

# initfast's name and options; then the name and arguments in torch.nn.init.
SAME_JOB: list[tuple[str, dict[str, Any], str, tuple[Any, ...]]] = [
    ("uniform", {}, "uniform_", ()),
    ("normal", {}, "normal_", ()),
    ("truncated_normal", {}, "trunc_normal_", ()),
    ("xavier_uniform", {}, "xavier_uniform_", ()),
    ("he_normal", {}, "kaiming_normal_", ()),
    ("zeros", {}, "zeros_", ()),
    ("constant", {"value": 0.5}, "constant_", (0.5,)),
    ("identity", {}, "eye_", ()),
    ("dirac", {}, "dirac_", ()),
    ("orthogonal", {}, "orthogonal_", ()),
    ("sparse", {"sparsity": 0.5}, "sparse_", (0.5,)),
]


def with_numpy(name: str, shape: Any, dtype: str) -> dict[str, Job]:
    generator = np.random.default_rng(0)
    jobs: dict[str, Job] = {
        "uniform": lambda: generator.random(shape, dtype),  # type: ignore[call-overload]
        "normal": lambda: generator.standard_normal(shape, dtype),  # type: ignore[call-overload]
        "zeros": lambda: np.zeros(shape, dtype),
        "constant": lambda: np.full(shape, 0.5, dtype),
        "identity": lambda: np.eye(*shape, dtype=dtype),
    }
    return {"NumPy": jobs[name]} if name in jobs and dtype in DTYPES[:2] else {}


def rivalries(
    job: tuple[Any, ...], shape: Any, dtype: str
) -> Iterator[tuple[str, Job, dict[str, Job]]]:
    name, options, torch_name, arguments = job
    ours = partial(getattr(initfast, name), rng=KEY, **options)
    adapted, stock = (getattr(module, torch_name) for module in (init, torch.nn.init))
    tensor, array = torch.ones(shape, dtype=getattr(torch, dtype)), touched(shape, dtype)
    try:
        stock(tensor, *arguments)
    except (ValueError, NotImplementedError):
        return
    in_place = {"torch": lambda: stock(tensor, *arguments)}
    fresh = {"torch": lambda: stock(torch.empty_like(tensor), *arguments)}
    yield "out=", partial(ours, out=array), in_place
    yield (
        "new array",
        partial(ours, size=shape, dtype=dtype),
        fresh | with_numpy(name, shape, dtype),
    )
    yield "initfast.torch", lambda: adapted(tensor, *arguments), in_place


def width() -> None:
    """Each function's worst case in each interface, over awkward shapes and four dtypes"""
    for job in SAME_JOB:
        worst: dict[str, Any] = {}
        for shape in SHAPES[: -1 if job[0] in ("orthogonal", "truncated_normal") else None]:
            for dtype in DTYPES:
                for interface, ours, rivals in rivalries(job, shape, dtype):
                    times = best_times({"": ours, **rivals}, budget=0.03)
                    own = times.pop("")
                    case = min(times.values()) / own, f"{shape}, {dtype}", ours, rivals
                    worst[interface] = min(worst.get(interface, case), case, key=lambda c: c[0])
        for interface, (_, case, ours, rivals) in worst.items():
            row(f"{job[0]}, {interface}, {case}", ours, rivals)


def sizes() -> None:
    """float32 from 16 values to 4 GB, all threads: threads and streaming bring no cliff"""
    buffer = touched(2**30)
    for count in [16, 2**10, 2**14, *(int(2 ** (k / 2)) for k in range(34, 49)), 2**26, 2**30]:
        part, tensor = buffer[:count], torch.from_numpy(buffer[:count])
        rivals = {
            "torch": tensor.normal_,
            "one thread": partial(FILLS["normal"], out=part, threads=1),
        }
        row(f"normal, {count:,}", partial(FILLS["normal"], out=part), rivals, count)


SECTIONS = [width, sizes]
