"""Compiles the kernels with NVRTC, and keeps the results on disk."""

import contextlib
import functools
import hashlib
import os
from pathlib import Path
from typing import Any

try:
    from cuda.bindings import nvrtc
except ImportError as error:
    raise ImportError("filling CUDA memory needs initfast[cuda]") from error

SOURCES = Path(__file__).parent / "csrc"  # the build copies the headers here
# A contracted multiply and add would round differently from the CPU's.
_OPTIONS = ["--fmad=false", "--device-as-default-execution-space", "--std=c++17"]


def checked(result: tuple[Any, ...]) -> Any:
    """Return what a CUDA call produced, or raise its error."""
    if result[0]:
        raise RuntimeError(f"CUDA error: {result[0].name}")
    return result[-1]


def compile_source(source: str, architecture: int) -> bytes:
    program = checked(nvrtc.nvrtcCreateProgram(source.encode(), b"initfast", 0, [], []))
    try:
        options = [*_OPTIONS, f"--gpu-architecture=sm_{architecture}", f"--include-path={SOURCES}"]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [*map(os.fsencode, options)])
        if status:
            log = bytes(checked(nvrtc.nvrtcGetProgramLogSize(program)))
            checked(nvrtc.nvrtcGetProgramLog(program, log))
            raise RuntimeError(f"CUDA error: {status.name}\n{log[:-1].decode()}")
        cubin = bytes(checked(nvrtc.nvrtcGetCUBINSize(program)))
        checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return cubin
    finally:
        checked(nvrtc.nvrtcDestroyProgram(program))


@functools.cache
def _toolchain_digest() -> bytes:
    headers = b"".join(path.read_bytes() for path in sorted(SOURCES.rglob("*.h")))
    return hashlib.sha256(headers + repr((nvrtc.nvrtcVersion()[1:], _OPTIONS)).encode()).digest()


def kernel_image(variant: tuple[int, int, int], architecture: int) -> bytes:
    source = (
        '#define KIND {}\n#define FORMAT {}\n#define CLAMPS {}\n#include "gpu/kernel.h"\n'.format(
            *variant
        )
    )
    name = hashlib.sha256(_toolchain_digest() + f"{source}{architecture}".encode()).hexdigest()
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "initfast")
    # A file starts with its own checksum, as another rank may be halfway through writing it.
    with contextlib.suppress(OSError):
        stored = (folder / name).read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    image = compile_source(source, architecture)
    with contextlib.suppress(OSError):  # a read-only home costs only time
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(hashlib.sha256(image).digest() + image)
    return image
