"""Every kind of ``rng`` gives its released weights, as do the schemes with a structure."""

import numpy as np
import pytest

import initfast

from .golden import assert_pinned, assert_pinned_to_rounding

RNGS = {
    "integer": lambda: 7,
    "large integer": lambda: 2**200 + 7,
    "NumPy integer": lambda: np.uint16(7),
    "list": lambda: [7, 8],
    "array": lambda: np.array([7, 8]),
    "SeedSequence": lambda: np.random.SeedSequence(7).spawn(2)[1],
    "Generator": lambda: np.random.default_rng(7),
    "RandomState": lambda: np.random.RandomState(7),
    "np.random": lambda: (np.random.seed(7), np.random)[1],  # noqa: NPY002
    "MT19937": lambda: np.random.MT19937(7),
    "PCG64DXSM": lambda: np.random.PCG64DXSM(7),
    "Philox": lambda: np.random.Philox(7),
    "SFC64": lambda: np.random.SFC64(7),
    "bits": lambda: initfast.Key.from_bits(2**127 + 7),
    "child": lambda: initfast.Key(7).child("größe").child(-3),
}
GROUPED = initfast.Layout(in_axis=2, out_axis=1, batch_axis=0, groups=2)


@pytest.mark.parametrize("name", RNGS)
def test_every_kind_of_rng(name):
    rng = RNGS[name]()
    assert_pinned(f"rng.{name}", [initfast.normal(size=300, rng=rng).tobytes() for _ in range(2)])


def test_initfast_random():
    rng = initfast.random.default_rng(7)
    initfast.random.seed(7)
    arrays = [
        *(rng.random(9), rng.standard_normal(9, np.float32), rng.uniform(-1, 3, 9)),
        *(rng.normal([1, 2, 3], 0.3), rng.uniform(0.1, [1, 2, 3]), np.array(rng.normal(1, 2))),
        *(initfast.random.randn(3, 3), initfast.random.rand(9), initfast.random.uniform(3, 1, 9)),
    ]
    assert_pinned("random", (array.tobytes() for array in arrays))


def test_signs_of_zero():
    arrays = [
        initfast.constant(2, -0.0),
        initfast.uniform(-0.0, -0.0, 2),
        initfast.normal(-0.0, 0, 2),
        initfast.truncated_normal(-0.0, 0, 2),
        initfast.xavier_uniform((2, 2), gain=-0.0),
        initfast.variance_scaling((2, 2), factor=0, distribution="truncated_normal"),
        initfast.identity(2, gain=-0.0),
        initfast.sparse((2, 2), sparsity=0.5, std=-0.0),
    ]
    assert_pinned("signs of zero", (array.tobytes() for array in arrays))


@pytest.mark.parametrize("name", ["orthogonal", "delta_orthogonal"])
@pytest.mark.parametrize("layout", ["out_in", "in_out", GROUPED], ids=["torch", "jax", "grouped"])
def test_orthogonal(name, layout, request):
    for shape in (2, 6, 3, 3), (110, 120, 130, 2):
        weight = getattr(initfast, name)(shape, layout=layout, gain=2, rng=7, dtype="float64")
        assert_pinned_to_rounding(f"{request.node.callspec.id}{shape}", weight)
