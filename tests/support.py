"""Cases and strategies that several test files share."""

import math
import subprocess
import sys
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import strategies as st

import initfast
from initfast import reference

ROOT = Path(__file__).parent.parent
DTYPES = ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
GUARD = 0xA5
INF = math.inf
LOOPBACK = {
    "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
    "OMP_NUM_THREADS": "1",
}
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
# A prelude for run_python: the most memory that the process has held, in bytes. Linux only.
PEAK = """
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
"""


@dataclass
class Case:
    function: str
    parameters: tuple
    options: dict = field(default_factory=dict)

    def __call__(self, size=None, **options):
        return getattr(initfast, self.function)(*self.parameters, size, **self.options, **options)

    def reference(self, key, start, count, dtype):
        function = getattr(reference, self.function)
        return np.array(function(key, start, count, *self.parameters, dtype, **self.options))


# One for each path through set-up and the kernels.
CASES = {
    "uniform": Case("uniform", (0.0, 1.0)),
    "symmetric": Case("uniform", (-0.3, 0.3)),
    "normal": Case("normal", (0.25, 1.5)),
    "centre": Case("truncated_normal", (0.0, 0.5), {"cut": 2.0}),
    "lopsided": Case("truncated_normal", (0.5, 2.0), {"cut": (-1.0, 2.5)}),
    "straddling": Case("truncated_normal", (0.0, 1.0), {"cut": (-1.0, INF)}),
    "far": Case("truncated_normal", (-30.0, 1.0), {"bounds": (0.0, INF)}),
    "below": Case("truncated_normal", (0.0, 1.0), {"bounds": (-6.0, -1.5)}),
    "flat": Case("truncated_normal", (0.0, 1e6), {"bounds": (-1.0, 2.0)}),
    "unreached": Case("truncated_normal", (0.0, 0.1), {"bounds": (-2.0, 2.0)}),
    "constant": Case("uniform", (-0.7, -0.7)),
}


def numpy_dtype(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def assert_same_bits(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    bits = f"u{actual.itemsize}"
    np.testing.assert_array_equal(actual.view(bits), expected.view(bits))


def import_flax():
    """Flax uses JAX's private names, so for a while it cannot be imported beside a new JAX."""
    return [pytest.importorskip(f"flax.{api}", exc_type=ImportError) for api in ("linen", "nnx")]


def run_python(code, prelude="", **options):
    command = [sys.executable, "-c", prelude + textwrap.dedent(code)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == 0, f"exit status {result.returncode}\n{result.stderr}"
    return result.stdout


@dataclass
class View:
    """A strided view, inside a guarded buffer, of a region of a larger tensor."""

    dtype: np.dtype
    whole: tuple
    region: tuple
    shape: tuple
    strides: tuple
    offset: int
    nbytes: int

    def allocate(self):
        memory = np.full(self.nbytes, GUARD, np.uint8)
        return memory, np.ndarray(self.shape, self.dtype, memory, self.offset, self.strides)

    def expected(self, case, key):
        """Return the buffer's bytes after a fill, taking the values from a contiguous one."""
        memory, array = self.allocate()
        array[...] = case(self.whole, dtype=self.dtype.name, rng=key, threads=1)[self.region]
        return memory


@st.composite
def views(draw, host=True, reversible=True):
    dtype = numpy_dtype(draw(st.sampled_from(DTYPES)))
    if host and dtype.kind == "f" and draw(st.integers(0, 5)) == 0:
        dtype = dtype.newbyteorder()
    whole, room = [], draw(st.sampled_from([3000, 50_000, 1_200_000]))
    for _ in range(draw(st.sampled_from([0, 1, 1, 2, 2, 2, 2, 3, 3, 4]))):
        extents = st.integers(1, 20) | st.sampled_from([127, 128, 129, 256, 300, 1024, 1500, 70001])
        whole.append(min(draw(extents), room))
        room //= whole[-1]
    whole = tuple(draw(st.permutations(whole)))
    region = []
    for extent in whole:
        start = draw(st.integers(0, extent - 1)) if draw(st.booleans()) else 0
        stop = draw(st.integers(start + 1, extent)) if draw(st.booleans()) else extent
        region.append(slice(start, stop))
    shape = tuple(part.stop - part.start for part in region)

    order = range(len(shape))[::-1]
    strides, span = [0] * len(shape), dtype.itemsize
    offset = 64 + draw(st.integers(0, 63)) * (1 if host else dtype.itemsize)
    for axis in draw(st.permutations(order)) if draw(st.booleans()) else order:
        strides[axis] = span * draw(st.sampled_from([1, 1, 1, 1, 2, -1 if reversible else 1]))
        offset -= min(0, strides[axis] * (shape[axis] - 1))
        span = abs(strides[axis]) * (shape[axis] + draw(st.sampled_from([0, 0, 0, 3])))
    nbytes = span + 640
    return View(dtype, whole, tuple(region), shape, tuple(strides), offset, nbytes)


cases = st.sampled_from(list(CASES.values()))
keys = st.integers(0, 2**128 - 1).map(initfast.Key.from_bits)
