"""Process-wide settings: the instruction set and the number of threads. Neither affects values."""

import contextlib
import functools
import math
import os
import platform
from pathlib import Path
from typing import SupportsIndex

import numpy as np

from .._weights import arguments
from . import binding

__version__ = "0.2.0"
STREAM_VERSION = 1

_backend = ""
_threads: int | None = None
_limit: int | None = None  # from threadpoolctl


def use_backend(name: str) -> None:
    global _backend
    if name not in binding.backends():
        raise ValueError(
            f"INITFAST_BACKEND is {name!r}, but this CPU runs only {', '.join(binding.backends())}"
        )
    binding.use_backend(name)
    _backend = name


def backend() -> str:
    """Return the instruction set in use: "avx512", "avx2", "neon" or "portable".

    It is the fastest that the CPU runs, unless INITFAST_BACKEND named another at import.
    """
    return _backend


@functools.cache
def cgroup_quota(root: Path = Path("/")) -> float:
    """Return the CPUs' worth of time that this process's control groups allow."""
    quota = math.inf
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers:  # version 2
                files = ["cpu.max"]
            elif "cpu" in controllers.split(","):
                files = ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]
            else:
                continue
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                    paths = (root / "sys/fs/cgroup" / name for name in files)
                    text = " ".join((p.parent / folder / p.name).read_text() for p in paths)
                    time, period = map(int, text.split())
                    quota = min(quota, time / period) if time > 0 else quota
    return quota


def get_num_threads() -> int:
    """Return the most threads that a fill uses when it is not given ``threads=``.

    The first of these decides: `set_num_threads`, INITFAST_NUM_THREADS, OMP_NUM_THREADS, and the
    CPUs that the process's affinity and cgroup quota allow.
    """
    return _limit or _configured_threads()


def _configured_threads() -> int:
    if _threads is not None:
        return _threads
    if own := binding.setting(b"INITFAST_NUM_THREADS"):
        if not own.isdecimal() or int(own) < 1:
            raise ValueError(f"INITFAST_NUM_THREADS must be a positive integer, not {own!r}")
        return int(own)
    outermost = binding.setting(b"OMP_NUM_THREADS").split(",")[0].strip()
    if outermost.isdecimal() and int(outermost):
        return int(outermost)
    return math.ceil(min(binding.usable_cpus(), cgroup_quota()))


def set_num_threads(n: SupportsIndex | None) -> None:
    """Set the most threads that a fill uses; None restores the default.

    Examples
    --------
    >>> initfast.set_num_threads(4)
    >>> initfast.get_num_threads()
    4
    >>> initfast.set_num_threads(None)
    """
    global _threads, _limit
    _threads, _limit = None if n is None else arguments.integer(n, "n", 1), None


def checked_threads(threads: SupportsIndex | None) -> int | None:
    return None if threads is None else arguments.integer(threads, "threads", 1)


def show_config() -> None:
    """Print the versions, instruction sets and thread count in use."""
    print(f"initfast {__version__}, stream version {STREAM_VERSION}")
    print(f"Python {platform.python_version()}, NumPy {np.__version__}, {platform.machine()}")
    print(f"backend: {backend()} (this CPU runs {', '.join(binding.backends())})")
    print(f"threads: {get_num_threads()}")


if "INITFAST_NUM_THREADS" in os.environ:
    get_num_threads()  # a bad one should not wait for the first large fill
binding.default_threads = get_num_threads
use_backend(os.environ.get("INITFAST_BACKEND") or binding.backends()[0])

with contextlib.suppress(ImportError):
    from threadpoolctl import LibController, register  # from version 3.2

    class _Controller(LibController):  # type: ignore[misc]
        user_api = internal_api = "initfast"
        filename_prefixes = ("binding.",)
        check_symbols = ("initfast_backend_name",)
        unlimited = 0  # the count that it last reported with no limit in force

        def get_num_threads(self) -> int:
            if _limit is None:
                self.unlimited = get_num_threads()
            return get_num_threads()

        def set_num_threads(self, n: int) -> None:
            # A block ends by setting every library's earlier count, which must not pin ours.
            global _limit
            _limit = None if n == self.unlimited else arguments.integer(n, "n", 1)

        def get_version(self) -> str:
            return __version__

    register(_Controller)
