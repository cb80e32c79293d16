"""oneMKL at its best, and a bare store loop. Both need x86-64 Linux and a C compiler."""

import ctypes
import functools
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

AVAILABLE = (platform.system(), platform.machine()) == ("Linux", "x86_64")
_GENERATORS = {"MCG59": 4 << 20, "MT19937": 8 << 20, "ARS5": 15 << 20, "Philox": 16 << 20}
_METHODS = {"uniform": {"": 0}, "normal": {" Box-Muller": 1, " ICDF": 2}}


@functools.cache
def _helpers() -> ctypes.CDLL:
    source = Path(__file__).with_suffix(".c")
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/yardsticks.so"
        subprocess.run(
            ["cc", "-O2", "-mavx", "-shared", "-fPIC", source, "-o", library], check=True
        )
        return ctypes.CDLL(library, ctypes.RTLD_GLOBAL)


def store_loop(buffer: Any, threads: int) -> dict[str, Callable[[], object]]:
    if not AVAILABLE:
        return {}
    loop, pool = _helpers().store_loop, ThreadPoolExecutor(threads)

    def store(part: Any) -> None:
        loop(ctypes.c_void_p(part.ctypes.data), ctypes.c_size_t(part.nbytes))

    return {"store loop": lambda: list(pool.map(store, np.array_split(buffer.ravel(), threads)))}


def mkl(distribution: str, buffer: Any) -> dict[str, Callable[[], object]]:
    """Return a one-thread float32 fill for each of oneMKL's fast generators and methods."""
    paths = sorted(Path(os.environ.get("MKLROOT", sys.prefix), "lib").glob("libmkl_rt.so*"))
    if not (AVAILABLE and paths):
        return {}
    _helpers()
    os.environ["MKL_THREADING_LAYER"] = "SEQUENTIAL"
    library = ctypes.CDLL(str(paths[0]), ctypes.RTLD_GLOBAL)
    draw = library.vsRngUniform if distribution == "uniform" else library.vsRngGaussian
    arguments = buffer.size, ctypes.c_void_p(buffer.ctypes.data), *map(ctypes.c_float, (-1, 0.02))
    fills: dict[str, Callable[[], object]] = {}
    for generator, number in _GENERATORS.items():
        stream = ctypes.c_void_p()
        if library.vslNewStream(ctypes.byref(stream), number, 1) != 0:
            raise RuntimeError(f"oneMKL has no {generator} generator")
        for method, code in _METHODS[distribution].items():
            fills[f"oneMKL {generator}{method}"] = functools.partial(draw, code, stream, *arguments)
    return fills
