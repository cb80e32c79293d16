"""Random torch programs give the same bits eagerly and deferred, whole and in any shard."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import initfast.torch as init

from .support import assert_identical

SHAPE = (6, 1, 9, 37)
DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.float64]


def spans(n, steps=(1,)):
    ends = st.tuples(st.integers(0, n), st.integers(0, n)).map(sorted)
    return st.just(slice(None)) | st.builds(
        lambda e, step: slice(*e, step), ends, st.sampled_from(steps)
    )


indices = st.tuples(*(spans(n, (1, 1, 2, 3)) | st.integers(0, n - 1) for n in SHAPE))
views = st.one_of(
    st.just(lambda t: t),
    indices.map(lambda index: lambda t: t[index]),
    indices.map(
        lambda index: (
            lambda t: (v := t[index]).permute(*range(v.ndim)[::-1]) if t[index].ndim else t
        )
    ),
    spans(1998).map(lambda span: lambda t: t.as_strided([1998], [1])[span]),
    spans(111).map(lambda span: lambda t: t.as_strided([18, 111], [111, 1])[:, span]),
    st.just(lambda t: t.diagonal(1, 0, 2)),
)
# Each writes a view `v`, and may read `u`, the same view of another tensor.
WRITES = {
    "normal": lambda v, u: v.normal_(),
    "uniform": lambda v, u: v.uniform_(-1, 1),
    "truncated": lambda v, u: nn.init.trunc_normal_(v),
    "fill": lambda v, u: v.fill_(0.3),
    "zero": lambda v, u: v.zero_(),
    "mul": lambda v, u: v.mul_(0.37),
    "add": lambda v, u: v.add_(0.013),
    "add with alpha": lambda v, u: torch.ops.aten.add_.Scalar(v, 0.3, 1.7),
    "div": lambda v, u: v.div_(3.3),
    "neg": lambda v, u: v.neg_(),
    "clamp": lambda v, u: v.clamp_(-0.5),
    "clamp at zero": lambda v, u: v.mul_(0).clamp_(0, 1),
    "copy": lambda v, u: v.copy_(u.clone()),
    "copy a draw": lambda v, u: v.copy_(torch.randn_like(v) / 7 - 0.1),
    "copy real values": lambda v, u: v.copy_(torch.tensor([0.1] * v.numel()).view(v.shape)),
    "broadcast": lambda v, u: v.copy_(u.sum()),
    "sine": lambda v, u: v.copy_(u.sin()),
    "add another": lambda v, u: v.add_(u.clone()),
    "mask": lambda v, u: v.masked_fill_(u > 0, 2),
    "read": lambda v, u: v.sub_(u.float().mean().nan_to_num().item()),
}
REPLACEMENTS = {
    "clone": lambda t: t.clone(),
    "deep copy": copy.deepcopy,
    "cast": lambda t: t.bfloat16().to(t.dtype),
    "scale": lambda t: 1.5 * t - 0.25,
    "channels last": lambda t: t.transpose(2, 3).contiguous().transpose(2, 3),
    "cat": lambda t: torch.cat([t[3:], t[:3]]),
}
pairs = st.tuples(st.integers(0, 1), st.integers(0, 1))
programs = st.lists(
    st.tuples(pairs, views, st.sampled_from(list(WRITES) * 2 + list(REPLACEMENTS))), max_size=7
)


def run(program, tensors):
    for (written, read), view, name in program:
        if name in WRITES:
            WRITES[name](view(tensors[written].data), view(tensors[read].data))
        else:
            tensors[written].data = REPLACEMENTS[name](tensors[read].data)
    return tensors


@settings(max_examples=600)
@given(programs, programs, st.sampled_from(DTYPES), st.tuples(*map(spans, SHAPE)))
def test_any_program(during, after, dtype, box):
    def build():
        return run(during, nn.ParameterList(torch.randn(SHAPE, dtype=dtype) for _ in range(2)))

    with init.fast_init(seed=0):
        expected = build()
    with init.fast_init(seed=1):
        run(after, expected)
    torch.manual_seed(1)
    model = run(after, init.defer(build, seed=0))
    shards = nn.ParameterList(tensor.detach()[box].clone() for tensor in model)
    for shard, tensor in zip(init.materialize(shards), expected, strict=True):
        assert_identical(shard, tensor[box])
    for whole, tensor in zip(init.materialize(model), expected, strict=True):
        assert_identical(whole, tensor)
        assert whole.stride() == tensor.stride()


@given(st.lists(views, max_size=5), st.booleans())
def test_a_tensor_is_unwritten_exactly_when_the_writes_miss_something(writes, cast):
    def build(make):
        tensor = make(SHAPE)
        for view in writes:
            view(tensor).fill_(1)
        return nn.ParameterList([tensor.half() if cast else tensor])

    model, expected = init.defer(lambda: build(torch.empty), seed=0), build(torch.zeros)[0]
    if not expected.all():
        with pytest.raises(ValueError, match="nothing has written"):
            init.materialize(model)
    accepted = "error" if expected.all() else "zeros"
    assert_identical(init.materialize(model, unwritten=accepted)[0], expected)
