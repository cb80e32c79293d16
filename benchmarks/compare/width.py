"""Every case of the asv suite beside the same job elsewhere, in search of each function's worst."""

import contextlib
import functools
import itertools
import math
import statistics
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch

import initfast
import initfast.torch

from ..suite import cases
from ..suite.cases import DTYPES, KEY, MEMORY, SHAPES, Job
from .core import FILLS, touched
from .table import best_times, installed, print_row, row

Rivalry = tuple[Job, dict[str, Job]]
TINY = 2048  # values; below this, a call's overhead decides


def nearest_in_torch(function: str) -> str:
    if function in cases.TORCH:
        return function
    if function.startswith(("trunc", "variance")):
        return "trunc_normal_"
    scheme, _, ending = function.rpartition("_")
    if scheme in ("xavier", "glorot", "fan_in", "lecun", "he"):
        return f"{'xavier' if scheme in ('xavier', 'glorot') else 'kaiming'}_{ending}_"
    return {"msra": "xavier_normal_", "identity": "eye_"}.get(function, f"{ending}_")


def with_torch(function: str, shape: Any, dtype: str, memory: str, centre: bool = False) -> Job:
    """Return torch's job, through float32 where torch lacks the dtype."""
    stock = partial(getattr(torch.nn.init, function), **cases.TORCH[function])

    def through_float32(tensor: Any) -> None:
        tensor.copy_(stock(torch.empty(tensor.shape)))

    def at_centre(tensor: Any) -> None:
        fill(tensor.zero_()[:, :, *(extent // 2 for extent in shape[2:])])

    fill: Any = through_float32
    with contextlib.suppress(NotImplementedError, RuntimeError):
        stock(torch.ones([2] * len(shape), dtype=getattr(torch, dtype)))
        fill = stock
    return cases.on_tensor(at_centre if centre else fill, shape, dtype, memory)


def numpy_constant(function: str, shape: Any, dtype: str, out: Any) -> Job:
    if function == "identity":
        if out is None:
            return partial(np.eye, *shape, dtype=dtype)
        return lambda: (out.fill(0), np.fill_diagonal(out, 1))
    if out is not None:
        return partial(out.fill, function != "zeros")
    if function == "zeros":
        return partial(np.zeros, shape, dtype)
    return partial(np.full, shape, 0.5, dtype)


def with_numpy(function: str, shape: Any, dtype: str, memory: str) -> dict[str, Job]:
    """Return what a NumPy user would write for the job, where that is a line or two."""
    out = touched(shape, dtype) if memory == "touched" else None
    if function in ("zeros", "ones", "constant", "identity"):
        return {"NumPy": numpy_constant(function, shape, dtype, out)}
    nearest, generator = nearest_in_torch(function), np.random.default_rng(0)
    plain = nearest.endswith(("uniform_", "normal_")) and "trunc" not in nearest
    if not (plain and dtype in DTYPES[:2]):
        return {}
    draw: Any = generator.random if "uniform" in nearest else generator.standard_normal

    def scaled() -> None:
        values = draw(shape, dtype, out=out)
        values *= 0.5

    return {"NumPy": scaled}


def numpy_rivalry(function: str, *case: Any) -> Rivalry:
    nearest = nearest_in_torch(function)
    rivals = {"torch": with_torch(nearest, *case, centre=function == "delta_orthogonal")}
    return cases.numpy_job(function, *case), rivals | with_numpy(function, *case)


def torch_rivalry(*case: Any) -> Rivalry:
    return cases.torch_job(*case), {"torch": with_torch(*case)}


def jax_rivalry(function: str, shape: Any, dtype: str, mode: str) -> Rivalry:
    # JAX factorizes only 32 and 64 bits.
    theirs = "float32" if "orthogonal" in function and dtype not in DTYPES[:2] else dtype
    stock = cases.jax_job(function, shape, theirs, mode, "jax.nn.initializers")
    return cases.jax_job(function, shape, dtype, mode), {"JAX": stock}


def speed_ratio(ours: Job, rivals: dict[str, Job]) -> float:
    times = best_times({"": ours, **rivals}, turns=1, turn_seconds=0.012)
    own = times.pop("")
    return min(times.values()) / own


def sweep(rivalry: Callable[..., Rivalry], functions: Iterable[str], ways: Iterable[str]) -> None:
    """Print each function's worst case among tiny arrays and among the rest, timed again."""
    ratios = []
    for function in functions:
        found = {}
        for case in itertools.product(SHAPES, DTYPES, ways):
            if cases.takes(function, case[0]):
                found[case] = speed_ratio(*rivalry(function, *case))
        ratios += found.values()
        for tiny in True, False:
            group = [case for case in found if (math.prod(case[0]) < TINY) == tiny]
            worst = min(group, key=found.__getitem__)
            # Long turns, since an idle BLAS spins for a tenth of a second.
            name = ", ".join(map(str, (function, *worst)))
            row(name, *rivalry(function, *worst), turns=3, turn_seconds=0.2)
    print(f"| median of {len(ratios)} cases | | | | {statistics.median(ratios):.2f}x |")


def width_numpy() -> None:
    """The NumPy interface: worst cases over awkward shapes, every dtype, touched and fresh"""
    sweep(numpy_rivalry, cases.NUMPY, MEMORY)


def width_torch() -> None:
    """The same for initfast.torch"""
    sweep(torch_rivalry, cases.TORCH, MEMORY)


def width_jax() -> None:
    """The same for initfast.jax, eager and under jit"""
    sweep(jax_rivalry, cases.JAX, cases.JAX_MODES)


def many_small() -> None:
    """3000 new tensors of 128 to 3648 values, He normal"""
    shapes, generator = cases.small_shapes(), np.random.default_rng(0)

    def with_tensors(module: Any) -> Job:
        return lambda: [module.kaiming_normal_(torch.empty(shape)) for shape in shapes]

    def by_hand() -> object:
        return [generator.standard_normal(s, np.float32) * (2 / s[1]) ** 0.5 for s in shapes]

    def keyed() -> object:
        return [initfast.he_normal(shape, rng=KEY.child(i)) for i, shape in enumerate(shapes)]

    stock = {"torch": with_tensors(torch.nn.init)}
    rivals = {"NumPy": by_hand, **stock}
    row("rng=generator", lambda: [initfast.he_normal(s, rng=generator) for s in shapes], rivals)
    row("rng=key.child(i)", keyed, rivals)
    row("initfast.torch", with_tensors(initfast.torch), stock)
    if jax := installed("jax"):
        keys = list(jax.random.split(jax.random.key(0), len(shapes)))
        ours, theirs = (
            lambda init=init: jax.block_until_ready(list(map(init, keys, shapes)))
            for init in (installed("initfast.jax").he_normal(), jax.nn.initializers.he_normal())
        )
        ours()  # JAX compiles for each shape, at its first call
        theirs()
        row("initfast.jax, eager", ours, {"JAX": theirs})


def sizes() -> None:
    """float32 from 16 values to 4 GB, all threads: threads and streaming bring no cliff"""
    buffer = touched(2**30)
    counts = [16, 2**10, *(int(2 ** (k / 2)) for k in range(28, 53)), 2**30]
    for name, fill, stock in (
        ("normal", FILLS["normal"], "normal_"),
        ("ones", initfast.ones, "ones_"),
    ):
        for count in counts:
            part = buffer[:count]
            rivals = {
                "torch": partial(getattr(torch.nn.init, stock), torch.from_numpy(part)),
                "one thread": partial(fill, out=part, threads=1),
            }
            row(f"{name}, {count:,}", partial(fill, out=part), rivals, count, turns=4)


def time_alone(job: Job) -> float:
    """Time a job whose memory leaves no room for a rival's."""
    return best_times({"": job}, turns=2)[""]


def four_gigabytes() -> None:
    """Every function on 2^30 new float32 values, beside torch's; for truncation, its normal_"""

    @functools.cache  # many functions share one, and each takes seconds
    def stock_time(function: str, shape: Any, centre: bool) -> float:
        return time_alone(with_torch(function, shape, "float32", "fresh", centre))

    for interface in filter(installed, cases.FUNCTIONS):
        for function in cases.FUNCTIONS[interface]:
            shape = cases.four_gigabyte_shape(function)
            stock = nearest_in_torch(function).replace("trunc_", "")
            times = {"": time_alone(cases.four_gigabyte_job(interface, function))}
            times[f"torch {stock}"] = stock_time(stock, shape, function == "delta_orthogonal")
            print_row(f"{interface}, {function}, {shape}", times, 2**30)


def four_gigabyte_dtypes() -> None:
    """Each kernel on 4 GB of each dtype, beside torch's rate on a sixteenth of that"""
    functions = "uniform", "normal", "truncated_normal", "ones"
    for function, dtype, memory in itertools.product(functions, DTYPES, MEMORY):
        count = 2**32 // getattr(torch, dtype).itemsize
        stock = nearest_in_torch(function).replace("trunc_", "")
        times = {
            "": time_alone(cases.numpy_job(function, (count,), dtype, memory)),
            f"torch {stock}": 16 * time_alone(with_torch(stock, (count // 16,), dtype, memory)),
        }
        print_row(f"{function}, {dtype}, {memory}", times, count)


SECTIONS = [width_numpy, width_torch, *[width_jax] * bool(installed("jax"))]
SECTIONS += [many_small, sizes, four_gigabytes, four_gigabyte_dtypes]
