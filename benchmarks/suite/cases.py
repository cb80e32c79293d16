"""Every public function through every interface, on shapes that nothing was tuned to.

The asv suite tracks these cases, and `benchmarks.compare` times them beside their peers.
"""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import initfast

Job = Callable[[], object]

KEY = initfast.Key(0)
DTYPES = ("float64", "float32", "bfloat16", "float16", "float8_e4m3fn", "float8_e5m2")
SHAPES = (
    (4, 4),
    (4, 4, 1),
    (31, 37),
    (100_003, 3),
    (3, 100_003),
    (257, 251, 3, 3),
    (1021, 509, 1, 1),
    (2053, 2039),
)
MEMORY = "touched", "fresh"
JAX_MODES = "eager", "jit"

# Each interface's functions, with any options that they need. Aliases are left out.
NUMPY: dict[str, dict[str, Any]] = {
    "uniform": {"low": -0.5, "high": 0.5},
    "normal": {"scale": 0.5},
    "truncated_normal": {},
    "small_normal": {},
    "variance_scaling": {"distribution": "truncated_normal"},
    "fan_in_uniform": {},
    "xavier_uniform": {},
    "xavier_normal": {},
    "lecun_uniform": {},
    "lecun_normal": {},
    "he_uniform": {},
    "he_normal": {},
    "msra": {},
    "zeros": {},
    "ones": {},
    "constant": {"value": 0.5},
    "identity": {},
    "dirac": {},
    "orthogonal": {},
    "delta_orthogonal": {},
    "sparse": {"sparsity": 0.5},
}
TORCH: dict[str, dict[str, Any]] = {
    "uniform_": {},
    "normal_": {},
    "trunc_normal_": {},
    "xavier_uniform_": {},
    "xavier_normal_": {},
    "kaiming_uniform_": {},
    "kaiming_normal_": {},
    "zeros_": {},
    "ones_": {},
    "constant_": {"val": 0.5},
    "eye_": {},
    "dirac_": {},
    "orthogonal_": {},
    "sparse_": {"sparsity": 0.5},
}
JAX: dict[str, dict[str, Any]] = {
    "uniform": {},
    "normal": {},
    "truncated_normal": {},
    "variance_scaling": {"scale": 1.0, "mode": "fan_geo_avg", "distribution": "normal"},
    "glorot_uniform": {},
    "glorot_normal": {},
    "lecun_uniform": {},
    "lecun_normal": {},
    "he_uniform": {},
    "he_normal": {},
    "orthogonal": {},
    "delta_orthogonal": {},
}
FUNCTIONS = {"numpy": NUMPY, "torch": TORCH, "jax": JAX}


def takes(function: str, shape: tuple[int, ...]) -> bool:
    if function.startswith(("identity", "eye", "sparse")):
        return len(shape) == 2
    return len(shape) > 2 or not function.startswith(("dirac", "delta"))


def four_gigabyte_shape(function: str) -> tuple[int, ...]:
    """Return a shape of 2^30 values that takes `function` seconds, not hours."""
    if function.startswith(("dirac", "delta")):
        return 2048, 2048, 16, 16
    return (2**25, 32) if function.startswith("orthogonal") else (2**15, 2**15)


def numpy_job(function: str, shape: Any, dtype: str, memory: str) -> Job:
    job = partial(getattr(initfast, function), rng=KEY, **NUMPY[function])
    if memory == "fresh":
        return partial(job, size=shape, dtype=dtype)
    return partial(job, out=initfast.ones(shape, dtype=dtype))


def on_tensor(fill: Callable[[Any], object], shape: Any, dtype: str, memory: str) -> Job:
    import torch

    kind = getattr(torch, dtype)
    if memory == "fresh":
        return lambda: fill(torch.empty(shape, dtype=kind))
    return partial(fill, torch.ones(shape, dtype=kind))


def torch_job(function: str, shape: Any, dtype: str, memory: str) -> Job:
    fill = getattr(importlib.import_module("initfast.torch"), function)
    return on_tensor(partial(fill, **TORCH[function]), shape, dtype, memory)


def jax_job(function: str, shape: Any, dtype: str, mode: str, module: str = "initfast.jax") -> Job:
    import jax

    jax.config.update("jax_enable_x64", dtype == "float64")
    init = getattr(importlib.import_module(module), function)(**JAX[function])
    init = partial(init, shape=shape[::-1], dtype=jax.numpy.dtype(dtype))  # JAX's order of axes
    init, key = jax.jit(init) if mode == "jit" else init, jax.random.key(0)
    return lambda: init(key).block_until_ready()


def four_gigabyte_job(interface: str, function: str) -> Job:
    job = {"numpy": numpy_job, "torch": torch_job, "jax": jax_job}[interface]
    way = "jit" if interface == "jax" else "fresh"
    return job(function, four_gigabyte_shape(function), "float32", way)


def small_shapes() -> list[tuple[int, int]]:
    """Return the shapes of 3000 small tensors, of which 150 differ."""
    return [(8 + layer % 50, 16 << layer % 3) for layer in range(3000)]
