"""The C library under other compilers, sanitizers and CPUs. Every warning is an error."""

import math
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings

import initfast
from initfast._engine import binding

from ..support import CASES, DTYPES, GUARD, ROOT, View, cases, keys, numpy_dtype, views

pytestmark = pytest.mark.toolchain

FLAGS = "-std=gnu11 -ffp-contract=off -pthread -Wall -Wextra -Wno-unused-parameter -Wshadow -Werror"
HOST = binding.backends()
ZIG = f"{sys.executable} -m ziglang cc -O0"
BUILDS = {  # compiler, what runs its programs, and the backends to try
    "gcc": ("gcc -O2", "", [*HOST, "gpu"]),
    "clang": ("clang -O2", "", HOST),
    "avx512": (
        "clang -O0 -w -fno-strict-aliasing -march=haswell -D__builtin_cpu_supports(x)=1",
        "",
        ["avx512"],
    ),
    "arm": ("aarch64-linux-gnu-gcc -O2 -static", "qemu-aarch64", ["neon", "portable"]),
    # All the kernels are compiled, but zig's run-time library may report no CPU features.
    "musl": (f"{ZIG} -target {platform.machine()}-linux-musl", "", ["portable"]),
    "address": (
        "clang -O0 -fsanitize=address,undefined -fno-sanitize-recover=all",
        "",
        [*HOST, "gpu"],
    ),
    # ThreadSanitizer cannot map its shadow memory under a recent kernel's address randomization.
    # A helper that has left is joined only when its place is next used.
    "thread": (
        "clang -O0 -fsanitize=thread",
        "setarch -R env TSAN_OPTIONS=halt_on_error=1:report_thread_leaks=0",
        HOST[:1],
    ),
}


class Harness:
    def __init__(self, process, backends):
        self.process, self.backends = process, backends

    def check(self, view, case, key, expected):
        parameters = [*case.parameters, 0.0, 0.0]
        if cut := case.options.get("cut"):
            ends = cut if isinstance(cut, tuple) else (-cut, cut)
            parameters[2:] = [parameters[0] + end * parameters[1] for end in ends]
        parameters[2:] = case.options.get("bounds", parameters[2:])
        steps = [math.prod(view.whole[axis + 1 :]) for axis in range(len(view.whole))]
        fields = [
            case.function,
            *(parameter.hex() for parameter in parameters),
            DTYPES.index(view.dtype.name),
            *(key.bits >> shift & 2**32 - 1 for shift in range(0, 128, 32)),
            *(view.nbytes, GUARD, view.offset),
            sum(part.start * step for part, step in zip(view.region, steps, strict=True)),
            *(int(not view.dtype.isnative), len(steps)),
            *(
                n % 2**64
                for axis in zip(view.shape, steps, view.strides, strict=True)
                for n in axis
            ),
        ]
        gpu_can = view.dtype.isnative and view.offset % view.dtype.itemsize == 0
        for backend in self.backends:
            if backend != "gpu" or gpu_can:
                self.process.stdin.write(" ".join(map(str, [backend, *fields, "\n"])).encode())
                self.process.stdin.flush()
                assert self.process.stdout.read(view.nbytes) == expected.tobytes(), backend


def build(compiler, folder, emulates_avx512=False):
    command = f"{compiler} {FLAGS}".split()

    def compile_one(source):
        subprocess.run([*command, f"-I{ROOT}/csrc", "-c", source], cwd=folder, check=True)

    sources = {path.name: path for path in [*ROOT.glob("csrc/*/*.c"), ROOT / "tests/c/harness.c"]}
    if emulates_avx512:
        sources["backend_avx512.c"] = ROOT / "tests/c/emulated_avx512.c"
    with ThreadPoolExecutor(initfast.get_num_threads()) as pool:
        list(pool.map(compile_one, sources.values()))
    subprocess.run([*command, *folder.glob("*.o"), "-lm", "-o", folder / "harness"], check=True)
    return folder / "harness"


@pytest.mark.parametrize("cpu", ["x86_64", "aarch64"])
def test_it_compiles_and_links_for_macos(cpu, tmp_path):
    mach_o = bytes.fromhex("cffaedfe")
    assert build(f"{ZIG} -target {cpu}-macos", tmp_path).read_bytes().startswith(mach_o)


@pytest.fixture(scope="module", params=BUILDS)
def harness(request, tmp_path_factory):
    compiler, runner, backends = BUILDS[request.param]
    program = build(compiler, tmp_path_factory.mktemp(request.param), request.param == "avx512")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*runner.split(), program], **pipes) as process:
        yield Harness(process, backends)
    assert process.returncode == 0


def flat_view(dtype, start, count):
    kind, region = numpy_dtype(dtype), (slice(start, start + count),)
    return View(kind, (2**60,), region, (count,), (kind.itemsize,), 16, count * kind.itemsize + 32)


@pytest.mark.parametrize("dtype", DTYPES)
def test_matches_reference_across_a_carry(harness, dtype):
    view, key = flat_view(dtype, 2**36 - 200, 500), initfast.Key(1)
    for case in CASES.values():
        memory, array = view.allocate()
        array[...] = case.reference(key, 2**36 - 200, 500, dtype)
        harness.check(view, case, key, memory)


@settings(max_examples=60)
@given(views() | views(host=False), cases, keys)
def test_any_view(harness, view, case, key):
    harness.check(view, case, key, view.expected(case, key))


@pytest.mark.parametrize("skipped", [4, 77])
def test_long_run_across_a_carry(harness, skipped):
    start, key, case = 2**36 - 2**21 + skipped, initfast.Key(3), CASES["symmetric"]
    view = flat_view("float32", start, 2**22 + 999)
    memory, array = view.allocate()
    case(view.whole, region=view.region, out=array, rng=key)
    harness.check(view, case, key, memory)


def test_threads_with_streaming_and_with_scratch(harness):
    key, case = initfast.Key(2), CASES["symmetric"]
    shape, kind = (2600, 2100), np.dtype(float)
    region, nbytes = tuple(slice(0, n) for n in shape), 8 * math.prod(shape) + 16
    for strides in (8 * shape[1], 8), (8, 8 * shape[0]):
        view = View(kind, shape, region, shape, strides, 8, nbytes)
        harness.check(view, case, key, view.expected(case, key))
