"""The adapter's formulas against torch's own, to the last bit."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import initfast.torch as init
from initfast._weights.schemes import TORCH_GAINS

from .support import assert_identical

shapes = st.lists(st.integers(1, 23), min_size=2, max_size=4)
numbers = st.floats(0, 9) | st.integers(0, 5)
gains = numbers | numbers.map(np.float32) | numbers.map(torch.tensor)
kaiming = st.tuples(
    numbers | st.none(),
    st.sampled_from(["fan_in", "fan_out", "FAN_OUT"]),
    st.sampled_from(list(TORCH_GAINS)) | st.just("leaky_relu"),
)


@pytest.mark.parametrize("kind", ["uniform_", "normal_"])
@given(
    st.tuples(st.just("xavier_"), st.tuples(gains)) | st.tuples(st.just("kaiming_"), kaiming),
    shapes,
)
def test_parameters_are_those_that_torch_passes_on(kind, call, shape):
    family, options = call
    ours, theirs = (torch.empty(shape, dtype=torch.float64) for _ in range(2))
    with init.fast_init(seed=0):
        getattr(init, family + kind)(ours, *options)
    with init.fast_init(seed=0):  # torch's formula, and then our kernel
        getattr(torch.nn.init, family + kind)(theirs, *options)
    assert_identical(ours, theirs)
