import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import initfast
from initfast import Layout

from .support import run_python

NAN, INF = math.nan, math.inf


def read_only():
    array = np.zeros((4, 6), np.float32)
    array.flags.writeable = False
    return array


SHARED = [
    ({"size": (6, 4)}, ValueError, r"size is \(6, 4\), but out"),
    ({"size": (4, -6)}, ValueError, "size"),
    ({"size": (4.0, 6)}, TypeError, "size"),
    ({"size": (True, 6)}, TypeError, "size"),
    ({"size": range(1, 10**9)}, ValueError, "size .* at most 64 axes"),
    ({"size": "ab"}, TypeError, "size"),
    ({"size": (2**40, 2**40), "out": None}, ValueError, r"size .* 2\*\*60"),
    ({"size": np.zeros((4, 6)), "out": None}, TypeError, r"out=array"),
    ({"out": None}, TypeError, "pass size"),
    ({"dtype": "float64"}, ValueError, "dtype is float64, but out"),
    ({"dtype": "int32"}, TypeError, "dtype must be one of .*bfloat16"),
    ({"dtype": "nonsense"}, TypeError, "dtype"),
    ({"out": read_only()}, ValueError, "out is read-only"),
    ({"out": memoryview(bytes(8)).cast("f")}, ValueError, "out is read-only"),
    ({"out": np.zeros((4, 6), int)}, TypeError, "out's dtype"),
    ({"out": np.zeros((4, 6), complex)}, TypeError, "out's dtype"),
    ({"out": bytearray(8)}, TypeError, "out's dtype"),
    ({"out": [[0.0]]}, TypeError, "out must be"),
    ({"out": as_strided(np.zeros(6), (4, 6), (0, 8))}, ValueError, "out overlaps"),
    ({"region": np.s_[:4]}, TypeError, "region needs size"),
    ({"size": (8, 6), "region": np.s_[::2]}, ValueError, "region.*step"),
    ({"size": (8, 6), "region": np.s_[6:10]}, ValueError, "region.*out of range"),
    ({"size": (8, 6), "region": np.s_[6:2]}, ValueError, "region ends"),
    ({"size": (8, 6), "region": np.s_[8]}, ValueError, "region"),
    ({"size": (8, 6), "region": np.s_[:3]}, ValueError, "region's shape"),
    ({"size": (8, 6), "region": np.s_[:4, :, :]}, ValueError, "region has 3 axes"),
    ({"size": (8, 6), "region": [0, 1, 2, 3]}, TypeError, "region"),
    ({"size": (8, 6), "region": np.s_[0.0:4]}, TypeError, "region"),
    ({"threads": 0}, ValueError, "threads"),
    ({"threads": 1.5}, TypeError, "threads"),
]
SCHEMES = {
    "uniform": {},
    "he_normal": {},
    "orthogonal": {},
    "sparse": {"sparsity": 0.5},
    "zeros": {},
}
OWN = [
    ("uniform", {"low": 1, "high": 0}, ValueError, "low"),
    ("uniform", {"high": INF}, ValueError, "high"),
    ("uniform", {"high": 10**400}, ValueError, "high"),
    ("uniform", {"low": np.zeros((2, 2))}, TypeError, "low .* out="),
    ("uniform", {"low": "0"}, TypeError, "low"),
    ("uniform", {"high": 1e39}, ValueError, "overflows dtype float32"),
    ("uniform", {"high": 1e-50}, ValueError, "mostly zeros"),
    ("normal", {"loc": NAN}, ValueError, "loc"),
    ("normal", {"loc": np.complex64(1)}, TypeError, "loc"),
    ("normal", {"scale": -1}, ValueError, "scale"),
    ("normal", {"scale": INF}, ValueError, "scale"),
    ("normal", {"scale": 1e38}, ValueError, "overflows"),
    ("normal", {"rng": -1}, ValueError, "rng"),
    ("normal", {"rng": 1.5}, TypeError, "rng"),
    ("normal", {"rng": "seed"}, TypeError, "rng"),
    ("normal", {"rng": True}, TypeError, "rng"),
    ("truncated_normal", {"cut": 0}, ValueError, "cut"),
    ("truncated_normal", {"cut": (2, 1)}, ValueError, "cut"),
    ("truncated_normal", {"cut": (1, 2, 3)}, TypeError, "cut"),
    ("truncated_normal", {"bounds": (NAN, 1)}, ValueError, "bounds"),
    ("truncated_normal", {"bounds": (INF, INF)}, ValueError, "bounds"),
    ("truncated_normal", {"bounds": 2}, TypeError, "bounds"),
    ("truncated_normal", {"bounds": (0, 1), "cut": 2}, TypeError, "cut or bounds"),
    ("truncated_normal", {"bounds": (1e39, INF)}, ValueError, "overflows"),
    ("constant", {}, TypeError, "value"),
    ("constant", {"value": NAN}, ValueError, "value"),
    ("constant", {"value": 1e-50}, ValueError, "zeros"),
    ("variance_scaling", {"mode": "fan"}, ValueError, "mode.*'fan_in', 'fan_out'"),
    ("variance_scaling", {"distribution": "cauchy"}, ValueError, "distribution.*'uniform'"),
    ("variance_scaling", {"factor": -1}, ValueError, "factor"),
    ("variance_scaling", {"gain": 1e308, "factor": 1e308}, ValueError, "overflows"),
    ("he_normal", {"negative_slope": NAN}, ValueError, "negative_slope"),
    ("he_normal", {"gain": -1.0}, ValueError, "gain"),
    ("he_normal", {"fans": (0, 1)}, ValueError, "fans"),
    ("he_normal", {"fans": 3}, TypeError, "fans"),
    ("he_normal", {"fans": (1, 1), "layout": "in_out"}, TypeError, "fans or layout"),
    ("he_normal", {"layout": "oi"}, ValueError, "layout.*'out_in', 'in_out'"),
    ("he_normal", {"layout": [0, 1]}, TypeError, "layout"),
    ("he_normal", {"out": np.zeros(3)}, ValueError, "too few axes"),
    ("he_normal", {"out": np.zeros(())}, ValueError, "too few axes"),
    ("he_normal", {"layout": Layout(in_axis=0, out_axis=-2)}, ValueError, "twice"),
    ("he_normal", {"layout": Layout(in_axis=1, out_axis=0, groups=3)}, ValueError, "groups"),
    ("orthogonal", {"gain": NAN}, ValueError, "gain"),
    ("orthogonal", {"out": np.zeros(3)}, ValueError, "too few axes"),
    ("delta_orthogonal", {}, ValueError, "kernel"),
    ("dirac", {}, ValueError, "kernel"),
    ("identity", {"out": np.zeros((2, 2, 2))}, ValueError, "two axes"),
    ("identity", {"gain": 1e39}, ValueError, "overflows"),
    ("sparse", {"sparsity": 1.5}, ValueError, "sparsity"),
    ("sparse", {"sparsity": 0.5, "std": -1}, ValueError, "std"),
]
EVERY = [(name, own | bad, *rest) for name, own in SCHEMES.items() for bad, *rest in SHARED] + OWN


@pytest.mark.parametrize(("name", "options", "error", "message"), EVERY)
def test_refused_before_anything_changes(name, options, error, message):
    out, generator = np.full((4, 6), 7, np.float32), np.random.default_rng(0)
    with pytest.raises(error, match=message):
        getattr(initfast, name)(**{"out": out, "rng": generator, **options})
    assert (out == 7).all()
    assert generator.random() == np.random.default_rng(0).random()


@pytest.mark.parametrize(
    ("dtype", "fits", "too_small", "too_large"),
    [("float8_e4m3fn", (2e-3, 70), 1e-4, 80), ("float16", (1e-7, 1e4), 4e-8, 1.1e4)],
)
def test_distribution_that_the_type_cannot_hold(dtype, fits, too_small, too_large):
    for scale in fits:
        values = initfast.normal(0, scale, 10_000, dtype=dtype, rng=0).astype(float)
        assert np.isfinite(values).all()
        assert np.mean(values == 0) < 0.5
    for scale, message in (too_small, "mostly zeros"), (too_large, "overflows"):
        with pytest.raises(ValueError, match=f"{message}.*{dtype}"):
            initfast.normal(0, scale, 10, dtype=dtype)


def test_unknown_activations_list_the_known():
    for function in initfast.gain, initfast.for_activation:
        with pytest.raises(ValueError, match=r"'softplus'.*'tanh'"):
            function("softplus")


def test_absurd_requests_are_refused_under_a_memory_cap():
    output = run_python("""
        import resource, numpy as np, initfast
        from numpy.lib.stride_tricks import as_strided
        resource.setrlimit(resource.RLIMIT_AS, (2**32, 2**32))
        one = np.zeros(1, np.float32)
        for options in [
            {"size": (2**25, 2**25)},
            {"size": (2**63, 2**63)},
            {"size": (0, 2**62)},
            {"out": as_strided(one, (2**29, 2**29), (0, 0))},
            {"out": as_strided(one, (2**25, 2**25), (4 * 1000003, 4 * 999983))},
            {"out": as_strided(one, (4, 4), (2**61, 4))},
        ]:
            for scheme in initfast.he_normal, initfast.orthogonal:
                try:
                    scheme(**options)
                except (ValueError, MemoryError):
                    print("refused")
    """)
    assert output.split() == ["refused"] * 12
