"""The values against exact mathematics and against their distributions. Every seed is fixed."""

import itertools

import mpmath
import numpy as np
import pytest
from scipy import special, stats

import initfast
from initfast import reference

from .support import INF

P_FLOOR = 1e-4


def assert_uniform(values, bins=1024):
    counts = np.bincount((values * bins).astype(int), minlength=bins)
    assert P_FLOOR < stats.chisquare(counts).pvalue < 1 - P_FLOOR


def assert_count(observed, expected):
    assert abs(observed - expected) < 4 * expected**0.5


@pytest.fixture(scope="module")
def normals():
    return initfast.normal(size=2**25, rng=1).astype(np.float64)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_goodness_of_fit(dtype):
    uniform = initfast.uniform(size=2**22, rng=0, dtype=dtype).astype(np.float64)
    normal = special.ndtr(initfast.normal(size=2**22, rng=0, dtype=dtype).astype(np.float64))
    for values in uniform, normal, uniform * 2**12 % 1:
        assert_uniform(values)
        assert stats.kstest(values[:200_000], "uniform").pvalue > P_FLOOR


def test_normal_moments(normals):
    power = np.ones_like(normals)
    for mean, variance in (0, 1), (1, 2), (0, 15), (3, 96):
        power *= normals
        assert abs(power.mean() - mean) < 4 * (variance / len(normals)) ** 0.5


def test_normal_tails_and_centre(normals):
    for edge in 1, 2, 3, 4, 4.5:
        for side in normals, -normals:
            assert_count(np.count_nonzero(side > edge), len(normals) * special.ndtr(-edge))
    for edge in 1e-3, 1e-4, 1e-5:
        assert_count(
            np.count_nonzero(abs(normals) < edge), len(normals) * special.erf(edge / 2**0.5)
        )
    assert np.count_nonzero(normals) == len(normals)


@pytest.mark.parametrize("function", [initfast.uniform, initfast.normal])
def test_places_in_a_tile_are_uncorrelated(function):
    tiles = function(size=(2**15, 256), rng=2).astype(np.float64)
    tiles -= tiles.mean()
    for values in tiles, tiles**2:
        scores = np.corrcoef(values.T)[np.triu_indices(256, 1)] * len(tiles) ** 0.5
        assert abs(scores).max() < 5.2
        assert stats.kstest(scores, "norm").pvalue > P_FLOOR


def assert_independent(first, second):
    assert_uniform((np.floor(first * 32) + second) / 32)


@pytest.mark.parametrize("lag", [1, 8, 16, 24, 32, 128])
def test_pairs_are_independent(normals, lag):
    for values in (
        special.ndtr(normals[: 3 * 2**20]),
        initfast.uniform(size=3 * 2**20, rng=3, dtype=float),
    ):
        first, second = values.reshape(-1, 2, lag).swapaxes(0, 1).reshape(2, -1)
        assert_independent(first, second)
        assert_independent(first * 2**13 % 1, second)


def test_keys_and_uses_are_independent():
    def draw(key):
        return initfast.uniform(size=2**19, rng=key, dtype="float64")

    root = initfast.Key(4)
    flipped = [initfast.Key.from_bits(root.bits ^ 1 << bit) for bit in (0, 32, 64, 96, 127)]
    streams = [draw(key) for key in (root, 5, root.child(0), root.child(1), *flipped)]
    streams.append(special.ndtr(initfast.normal(size=2**19, rng=root, dtype="float64")))
    cut = initfast.truncated_normal(size=2**19, rng=root, dtype="float64")
    streams.append(stats.truncnorm.cdf(cut, -2, 2))
    for first, second in itertools.combinations(streams, 2):
        assert_independent(first, second)


def test_box_muller_accuracy():
    values = initfast.normal(size=2**14, rng=6)
    inputs = [reference.box_muller_inputs(initfast.Key(6).bits, i) for i in range(len(values))]
    u, angle, sign = np.array(inputs).T
    turned = np.pi / 2 * (angle - np.arange(len(values)) // 8 % 2)
    assert abs(values - sign * np.sqrt(-2 * np.log(u)) * np.cos(turned)).max() < 1e-5


INTERVALS = [
    *[(-2, 2), (-2.59, 2.59), (-2.59, 0), (0, 2.59), (-1e-3, 2e-3), (-0.1, 2.5), (-1e-6, 1e-6)],
    *[(-3, 3), (-1, 3), (-6, 6), (0, INF), (-INF, 0), (-INF, 1), (-6.3, INF), (-1e-9, 5)],
    *[(0.5, 0.5001), (1e-4, 3e-4), (1, 2), (2, INF), (5.5, 1e6), (8, 8.001), (-INF, -4), (-9, -8)],
    *[(30, INF), (30, 30.01), (30, 30 + 1e-7), (-INF, -100), (1e4, INF)],
]


def exact_quantile(a, b, u):
    """Return the quantile that the stream aims at: one-sided intervals count from the near end."""
    if b < 0:
        return -exact_quantile(-b, -a, u)
    with mpmath.workdps(60):
        near, far = mpmath.ncdf(-a), mpmath.ncdf(-b)
        target = mpmath.log(near - mpmath.mpf(u) * (near - far))
        z = mpmath.mpf(-special.ndtri_exp(float(target)))
        for _ in range(3):
            z += (mpmath.log(mpmath.ncdf(-z)) - target) * mpmath.ncdf(-z) / mpmath.npdf(z)
        return float(z)


@pytest.mark.parametrize(("a", "b"), INTERVALS)
def test_truncated_accuracy(a, b):
    key = initfast.Key(8)
    values = initfast.truncated_normal(size=2**22, bounds=(a, b), rng=key, dtype="float64")
    assert a < values.min()
    assert values.max() < b
    # Narrow and far intervals are held to their own spread, which is stricter.
    tolerance = min(1e-5, 1e-4 * values.std())
    extremes = [*np.argpartition(values, 8)[:8], *np.argpartition(values, -8)[-8:]]
    for index in map(int, [*range(60), *extremes]):
        s = reference.standard_uniform(key.bits, reference.USE_TRUNCATED, index)
        if not (a <= 0 <= b and max(-a, b) <= reference.CENTRE_REACH):
            s += reference.standard_uniform(key.bits, reference.USE_TAIL, index) * 2**-24
        assert abs(values[index] - exact_quantile(a, b, (1 + s) / 2)) < tolerance


@pytest.mark.parametrize(("a", "b"), [(-2, 2), (-1, 3), (0, INF), (-INF, -4), (30, INF), (1, 1.01)])
def test_truncated_goodness_of_fit(a, b):
    values = initfast.truncated_normal(3, 0.5, 2**19, cut=(a, b), rng=9, dtype="float64")
    assert_uniform(stats.truncnorm.cdf(values, a, b, 3, 0.5), bins=256)


def test_sparse_zeros_fall_anywhere_alike():
    zeros = initfast.sparse((6, 150_000), sparsity=0.5, rng=10) == 0
    patterns, counts = np.unique(np.packbits(zeros, axis=0), return_counts=True)
    assert len(patterns) == 20
    assert stats.chisquare(counts).pvalue > P_FLOOR


@pytest.mark.parametrize("shape", [(3, 3), (2, 5), (5, 2), (40, 40)])
def test_orthogonal_is_haar_distributed(shape):
    layout = initfast.Layout(batch_axis=0, out_axis=1, in_axis=2)
    stack = initfast.orthogonal((3000, *shape), layout=layout, rng=11).astype(np.float64)
    entry = stats.beta(*[(max(shape) - 1) / 2] * 2, loc=-1, scale=2)
    for row, column in (0, 0), (-1, -1), (0, -1), (1, 0):
        assert stats.kstest(stack[:, row, column], entry.cdf).pvalue > P_FLOOR
    if shape[0] == shape[1]:
        assert_count(np.count_nonzero(np.linalg.det(stack) > 0), 1500)
        assert abs(np.trace(stack, axis1=1, axis2=2).var() - 1) < 0.1
