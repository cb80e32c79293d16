import functools

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import initfast
from initfast import Layout, reference

from .support import DTYPES, assert_same_bits, numpy_dtype


def assert_orthonormal(matrix, tolerance=3e-6):
    matrix = matrix.astype(np.float64)
    gram = matrix @ matrix.T if len(matrix) <= matrix.shape[1] else matrix.T @ matrix
    assert abs(gram - np.eye(len(gram))).max() < tolerance


@pytest.mark.parametrize(
    "shape",
    [(1, 1), (1, 9), (9, 1), (33, 33), (70, 300), (300, 70), (257, 600), (1600, 1540), (2**25, 1)],
)
def test_orthogonal(shape):
    assert_orthonormal(initfast.orthogonal(shape, rng=0))
    assert_orthonormal(initfast.orthogonal(shape, rng=0, layout="in_out", gain=4) / 4)


@pytest.mark.parametrize("dtype", DTYPES)
def test_orthogonal_to_each_types_precision(dtype):
    weight = initfast.orthogonal((64, 1, 5, 5), dtype=dtype, rng=0)
    epsilon = float(ml_dtypes.finfo(numpy_dtype(dtype)).eps)
    assert_orthonormal(weight.reshape(64, 25), epsilon * (10 if weight.itemsize > 2 else 0.5))
    single = initfast.orthogonal((64, 1, 5, 5), rng=0)
    np.testing.assert_allclose(weight.astype(float), single, atol=max(epsilon, 1e-6))


@pytest.mark.parametrize("shape", [(1, 1), (7, 90), (90, 70), (80, 80)])
def test_blocked_and_unblocked_reflections_agree(shape, monkeypatch):
    unblocked = initfast.orthogonal(shape, rng=0, gain=2, dtype="float64")
    monkeypatch.setattr(initfast._engine.orthogonal, "_UNBLOCKED_WORK", 0)
    blocked = initfast.orthogonal(shape, rng=0, gain=2, dtype="float64")
    np.testing.assert_allclose(blocked, unblocked, atol=1e-13)


def test_orthogonal_layouts():
    assert_orthonormal(initfast.orthogonal((3, 3, 4, 8), layout="in_out", rng=0).reshape(36, 8))
    grouped = initfast.orthogonal((12, 4, 1), layout=Layout(in_axis=1, out_axis=0, groups=3), rng=0)
    stacked = initfast.orthogonal((5, 3, 7), layout=Layout(in_axis=0, out_axis=2, batch_axis=1))
    for stack in grouped.reshape(3, 4, 4), stacked.swapaxes(0, 1):
        assert not np.allclose(stack[0], stack[1])
        for matrix in stack:
            assert_orthonormal(matrix)


def test_delta_orthogonal():
    for shape, layout, centre in [
        ((8, 4, 3, 4), "out_in", np.s_[:, :, 1, 1]),
        ((5, 4, 8), "in_out", np.s_[2]),
    ]:
        weight = initfast.delta_orthogonal(out=np.ones(shape, np.float32), layout=layout, rng=0)
        assert_orthonormal(weight[centre])
        weight[centre] = 0
        assert not weight.any()


@pytest.mark.parametrize("dtype", DTYPES)
def test_identity_and_dirac(dtype):
    kind = numpy_dtype(dtype)
    assert_same_bits(initfast.identity(3, dtype=dtype), np.eye(3).astype(kind))
    assert_same_bits(
        initfast.identity(out=np.ones((2, 5), kind), gain=2), (2 * np.eye(2, 5)).astype(kind)
    )
    expected = np.zeros((6, 2, 3, 4), kind)
    expected[[0, 1, 3, 4], [0, 1, 0, 1], 1, 2] = 1
    assert_same_bits(initfast.dirac(expected.shape, groups=2, dtype=dtype), expected)
    expected = expected.transpose(2, 3, 1, 0)
    assert_same_bits(
        initfast.dirac(expected.shape, groups=2, dtype=dtype, layout="in_out"), expected
    )


def test_identity_region_of_a_matrix_too_large_to_exist():
    part = initfast.identity(2**30, region=np.s_[2**29 : 2**29 + 3, 2**29 - 1 : 2**29 + 3])
    np.testing.assert_array_equal(part, np.eye(3, 4, 1))


@pytest.mark.parametrize("dtype", DTYPES)
def test_sparse(dtype):
    weight = initfast.sparse((500, 500), sparsity=0.9, rng=0, dtype=dtype)
    assert_same_bits(weight, initfast.sparse((500, 500), sparsity=0.9, rng=0, dtype=dtype))
    weight = weight.astype(np.float64)
    assert ((weight == 0).sum(axis=0) == 450).all()
    assert weight[weight != 0].std() == pytest.approx(0.01, rel=0.02)
    small = initfast.sparse((20, 30), sparsity=0.3, rng=1, dtype=dtype).astype(np.float64)
    assert_same_bits(small.ravel(), np.array(reference.sparse(1, 20, 30, 6, dtype=dtype)))


@pytest.mark.parametrize(
    ("shape", "sparsity", "zeros"),
    [
        ((100, 3), 0.07, 7),
        ((10, 3), 0.11, 2),
        ((10, 3), np.float32(0.1), 1),
        ((9, 3), 0, 0),
        ((9, 3), 1, 9),
        ((30, 9000), 0.5, 15),
    ],
)
def test_sparse_counts(shape, sparsity, zeros):
    assert ((initfast.sparse(shape, sparsity=sparsity) == 0).sum(axis=0) == zeros).all()


GROUPED = Layout(in_axis=2, out_axis=1, batch_axis=0, groups=2)
STRUCTURED = [
    (initfast.orthogonal, (9, 5, 3)),
    (initfast.delta_orthogonal, (6, 4, 3, 2)),
    (functools.partial(initfast.delta_orthogonal, layout=GROUPED), (2, 6, 3, 3)),
    (initfast.identity, (7, 9)),
    (initfast.dirac, (6, 4, 3)),
    (functools.partial(initfast.dirac, layout=GROUPED), (2, 6, 4, 3)),
    (functools.partial(initfast.sparse, sparsity=0.6), (700, 130)),
    (functools.partial(initfast.sparse, sparsity=0.6), (20, 9000)),
]


@given(st.sampled_from(STRUCTURED), st.sampled_from(DTYPES), st.data())
def test_region_is_a_slice_of_the_whole(scheme_and_shape, dtype, data):
    scheme, shape = scheme_and_shape
    ends = [sorted(data.draw(st.tuples(*[st.integers(0, n)] * 2))) for n in shape]
    region = tuple(slice(*pair) if data.draw(st.booleans()) else slice(None) for pair in ends)
    expected = scheme(shape, dtype=dtype, rng=0)[region]
    out = np.ones(expected.shape, expected.dtype, order="F")
    assert_same_bits(scheme(shape, region=region, out=out, rng=0), expected)
