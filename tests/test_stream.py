"""The kernels against the reference, and the stream against its past."""

import hashlib
import pickle
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

import initfast
from initfast import reference

from .support import CASES, DTYPES, INF, ROOT, Case, assert_same_bits, keys, numpy_dtype

KEY = initfast.Key(2024)
# Where the counter's first word carries, and where the largest tensor ends.
STARTS = [0, 2**32 - 150, 2**36 - 150, 3 * 2**36 - 150, 2**60 - 300]


def assert_matches_reference(case, key, start, count, dtype):
    values = case(2**60, region=np.s_[start : start + count], dtype=dtype, rng=key)
    assert_same_bits(values.astype(np.float64), case.reference(key, start, count, dtype))


@pytest.mark.parametrize(
    ("counter", "key", "output"),
    [  # the known answers that Random123 publishes
        ((0, 0, 0, 0), (0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
        ((2**32 - 1,) * 4, (2**32 - 1,) * 2, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
        (
            (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
            (0xA4093822, 0x299F31D0),
            (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
        ),
    ],
)
def test_philox_known_answers(counter, key, output):
    assert reference.philox(counter, key) == output


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", CASES)
def test_backend_matches_reference(backend, name, dtype):
    for start in STARTS:
        assert_matches_reference(CASES[name], KEY, start, 300, dtype)


magnitudes = st.builds(lambda m, e: m * 2.0**e, st.floats(1, 2), st.integers(-160, 120))
moderate = st.builds(lambda m, e: m * 2.0**e, st.floats(1, 2), st.integers(-20, 6))
sizes = moderate | moderate | magnitudes | st.just(0.0)
numbers = st.builds(lambda size, sign: size * sign + 0.0, sizes, st.sampled_from([1, -1]))
intervals = st.tuples(numbers, numbers).map(sorted).map(tuple)
open_intervals = st.builds(lambda x: (x, INF), numbers) | st.builds(lambda x: (-INF, x), numbers)
any_case = st.one_of(
    st.builds(lambda ends: Case("uniform", ends), intervals),
    st.builds(lambda size: Case("uniform", (0.0 - size, size)), sizes),
    st.builds(lambda *moments: Case("normal", moments), numbers, sizes),
    st.builds(
        lambda loc, scale, how, ends: Case("truncated_normal", (loc, scale), {how: ends}),
        numbers,
        sizes,
        st.sampled_from(["cut", "bounds"]),
        intervals | open_intervals,
    ),
)


@given(any_case, keys, st.integers(0, 2**60 - 40), st.sampled_from(DTYPES))
def test_any_parameters_match_reference(backend, case, key, start, dtype):
    try:
        values = case(1, dtype=dtype, rng=key)
    except ValueError:
        reject()
    assert np.isfinite(values.astype(np.float64)).all()
    assert_matches_reference(case, key, start, 40, dtype)


def test_every_length_is_a_prefix(backend):
    longest = initfast.normal(size=4000, rng=KEY)
    for count in [*range(1, 520), 1535, 1536, 1537, 1665, 3999]:
        assert_same_bits(initfast.normal(size=count, rng=KEY), longest[:count])


@pytest.mark.parametrize("dtype", DTYPES[2:])
def test_narrow_types_are_float32_rounded_once(backend, dtype):
    info = ml_dtypes.finfo(numpy_dtype(dtype))
    for scale in np.geomspace(float(info.smallest_subnormal) * 2, float(info.max) / 7, 12):
        exact = initfast.normal(0, scale, 100_000, rng=1)
        assert_same_bits(
            initfast.normal(0, scale, 100_000, rng=1, dtype=dtype), exact.astype(dtype)
        )


@pytest.mark.parametrize("dtype", DTYPES[2:])
def test_ties_round_to_even_between_all_neighbours(backend, dtype):
    kind = numpy_dtype(dtype)
    with np.errstate(invalid="ignore"):
        values = np.arange(1, 2 ** (8 * kind.itemsize - 1), dtype=f"u{kind.itemsize}").view(kind)
        values = values.astype(np.float64)
    values = values[np.isfinite(values)]
    ties = ((values[:-1] + values[1:]) / 2).astype(np.float32)[:: 1 if kind.itemsize == 1 else 7]
    inputs = np.concatenate([ties, -ties, np.nextafter(ties, 0), np.nextafter(ties, INF)])
    rounded = np.concatenate([initfast.constant(1, value, dtype=dtype) for value in inputs])
    assert_same_bits(rounded, inputs.astype(kind))


def test_float64_refines_float32(backend):
    fine, coarse = (initfast.normal(size=200_000, rng=KEY, dtype=dtype) for dtype in DTYPES[:2])
    assert_same_bits(fine.astype(np.float32), coarse)
    assert len(np.unique(fine)) == len(fine)
    fine, coarse = (initfast.uniform(-1, 1, 200_000, rng=KEY, dtype=dtype) for dtype in DTYPES[:2])
    assert 0.99 * 2**-24 < abs(fine - coarse).max() < 2**-24
    assert (fine * 2**48 % 2 == 1).all()


floats32 = st.floats(width=32, min_value=-(2.0**40), max_value=2.0**40)


@given(floats32, floats32, floats32)
def test_reference_fma_is_nearest(a, b, c):
    exact, result = Fraction(a) * Fraction(b) + Fraction(c), np.float32(reference.fma(a, b, c))
    for neighbour in np.nextafter(result, np.float32([-INF, INF])):
        assert abs(Fraction(float(result)) - exact) <= abs(Fraction(float(neighbour)) - exact)


def test_reference_fma_does_not_round_twice():
    # The product is just under half a unit of c, which a double would take for a tie.
    c = 1 + 2.0**-23
    assert reference.fma(2.0**-24 * (1 + 2.0**-23), 1 - 2.0**-23, c) == c


def golden_lines():
    fills = {
        **CASES,
        "sparse": lambda size, **options: initfast.sparse(size, sparsity=0.4, **options),
    }
    for name in "xavier_uniform", "he_normal", "fan_in_uniform", "msra":
        fills[name] = getattr(initfast, name)
    for name, fill in fills.items():
        for dtype in DTYPES:
            values = fill((257, 389), dtype=dtype, rng=initfast.Key(7).child("weight").child(3))
            yield f"{name} {dtype} {hashlib.sha256(values.tobytes()).hexdigest()[:32]}"


def test_golden_digests(backend):
    stored = ROOT / f"tests/golden/stream-{initfast.STREAM_VERSION}.txt"
    assert list(golden_lines()) == stored.read_text().splitlines()


def test_stored_pickle_gives_the_same_weights():
    key = pickle.loads((ROOT / "tests/golden/key-7.pickle").read_bytes())
    assert_same_bits(initfast.normal(size=100, rng=key), initfast.normal(size=100, rng=7))
    assert key.bits == reference.seed_key(7)
