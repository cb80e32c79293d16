"""The NumPy interface beside its peers, and its special cases beside its plain one."""

import os
from functools import partial
from typing import Any

import numpy as np

import initfast

from ..suite.cases import KEY
from . import yardsticks
from .table import Job, installed, row

SIDE = 8192
COUNT = SIDE * SIDE  # 256 MB of float32
FILLS = {
    "uniform": partial(initfast.uniform, -0.05, 0.05, rng=KEY),
    "normal": partial(initfast.normal, 0.0, 0.02, rng=KEY),
}


def touched(shape: Any = (SIDE, SIDE), dtype: str = "float32") -> Any:
    return initfast.ones(shape, dtype=dtype)


def peers(name: str, buffer: Any) -> dict[str, Job]:
    generator = np.random.default_rng(0)
    draw = generator.random if name == "uniform" else generator.standard_normal
    jobs: dict[str, Job] = {
        "NumPy": lambda: np.multiply(draw(out=buffer, dtype=buffer.dtype), 0.02, out=buffer)
    }
    if torch := installed("torch"):
        jobs["torch"] = partial(getattr(torch.from_numpy(buffer), f"{name}_"), -0.05, 0.05)
    if randompack := installed("randompack"):
        packed = randompack.Rng()
        jobs["randompack"] = partial(
            packed.unif if name == "uniform" else packed.normal, out=buffer
        )
    if buffer.dtype == np.float32:
        jobs |= yardsticks.mkl(name, buffer)
        if jax := installed("jax"):
            jitted = jax.jit(partial(getattr(jax.random, name), shape=buffer.shape), backend="cpu")
            jobs["JAX (all cores)"] = lambda: jitted(jax.random.key(0)).block_until_ready()
    return jobs


def one_thread() -> None:
    """256 MB of touched memory, one thread"""
    for buffer in touched(COUNT), touched(COUNT // 2, "float64"):
        for name, fill in FILLS.items():
            ours = partial(fill, out=buffer, threads=1)
            row(f"{name}, {buffer.dtype}", ours, peers(name, buffer), buffer.size)


def threads() -> None:
    """Threads, on 128 MB of touched float32 for each core"""
    cores = len(os.sched_getaffinity(0))
    buffer = touched(max(COUNT, cores << 25))
    for count in (2**k for k in range(1, cores.bit_length())):
        for name, fill in FILLS.items():
            rivals = {"one thread": partial(fill, out=buffer, threads=1)}
            rivals |= yardsticks.store_loop(buffer, count)
            ours = partial(fill, out=buffer, threads=count)
            row(f"{name}, {count} threads", ours, rivals, buffer.size)
    for constant in initfast.zeros, initfast.ones:
        ours, rivals = partial(constant, out=buffer), yardsticks.store_loop(buffer, cores)
        row(f"{constant.__name__}, all threads", ours, rivals, buffer.size)


def new_array() -> None:
    """A new 256 MB float32 array, first touch included, all threads"""
    generator = np.random.default_rng(0)
    rivals = {
        "NumPy": lambda: generator.standard_normal((SIDE, SIDE), np.float32) * np.float32(0.02),
        "np.ones": partial(np.ones, (SIDE, SIDE), np.float32),
    }
    row("he_normal", partial(initfast.he_normal, (SIDE, SIDE), rng=KEY), rivals, COUNT)


def small() -> None:
    """One call on a 16 by 16 array"""
    buffer, generator = touched((16, 16)), np.random.default_rng(0)
    rivals: dict[str, Job] = {"NumPy": lambda: generator.uniform(-0.4, 0.4, (16, 16))}
    if torch := installed("torch"):
        tensor = torch.from_numpy(buffer)
        rivals["torch"] = lambda: torch.nn.init.xavier_uniform_(tensor)
    row(
        "xavier_uniform(out=, rng=key)",
        lambda: initfast.xavier_uniform(out=buffer, rng=KEY),
        rivals,
    )


def formats() -> None:
    """Narrow types and truncation, 2^26 values, one thread"""
    plain = touched()
    for dtype in "bfloat16", "float16", "float8_e4m3fn":
        buffer = touched(dtype=dtype)
        for name, fill in FILLS.items():
            rivals = {"float32": partial(fill, out=plain, threads=1)}
            row(f"{name}, {dtype}", partial(fill, out=buffer, threads=1), rivals, COUNT)
    rivals = {"normal": partial(FILLS["normal"], out=plain, threads=1)}
    for cut in 2, (-1, 3), (30, np.inf):
        ours = partial(initfast.truncated_normal, out=plain, cut=cut, rng=KEY, threads=1)
        row(f"truncated_normal, cut={cut}", ours, rivals, COUNT)


def layouts() -> None:
    """Shards and strided destinations, float32, one thread"""
    plain = touched(COUNT + SIDE)
    tall = plain[:COUNT].reshape(-1, 1024)
    cases = {
        "row shard": (tall, (4 * len(tall), 1024), np.s_[1001 : 1001 + len(tall)]),
        "column shard, 1024 wide": (tall, (len(tall), 8192), np.s_[:, 1024:2048]),
        "the same, off the tiles": (tall, (len(tall), 5003), np.s_[:, 77:1101]),
        "transposed": (plain[:COUNT].reshape(SIDE, SIDE).T, None, None),
        "transposed, odd sizes": (plain[: 7001 * 9001].reshape(7001, 9001).T, None, None),
        "channels-last, 3x3": (touched((2048, 3, 3, 2048)).transpose(0, 3, 1, 2), None, None),
        "64 columns of 128": (touched((COUNT // 64, 128))[:, :64], None, None),
        "3 columns of 4": (plain[:COUNT].reshape(-1, 4)[:, :3], None, None),
    }
    for case, (view, size, region) in cases.items():
        for name, fill in FILLS.items():
            ours = partial(fill, size, out=view, region=region, threads=1)
            rivals = {"contiguous": partial(fill, out=plain[: view.size], threads=1)}
            row(f"{case}, {name}", ours, rivals, view.size)


def structured() -> None:
    """Orthogonal and sparse matrices, float32, all threads"""
    if not (torch := installed("torch")):
        return
    for shape in (2048, 2048), (4096, 1024):
        buffer = touched(shape)
        rivals = {"torch": partial(torch.nn.init.orthogonal_, torch.from_numpy(buffer))}
        row(f"orthogonal {shape}", partial(initfast.orthogonal, out=buffer, rng=KEY), rivals)
    buffer = touched((4096, 4096))
    for share in 0.1, 0.9:
        rivals = {"torch": partial(torch.nn.init.sparse_, torch.from_numpy(buffer), share)}
        ours = partial(initfast.sparse, out=buffer, sparsity=share, rng=KEY)
        row(f"sparse {buffer.shape}, sparsity {share}", ours, rivals)


SECTIONS = [one_thread, threads, new_array, small, formats, layouts, structured]
