"""Each kind of operation in a `build` is recorded faithfully, or raises."""

import contextlib
import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import numpy as np
import pytest
import torch
from torch import nn

import initfast
import initfast.torch as init
from initfast.torch import defer, is_deferred, materialize

from ..support import run_python
from .support import (
    assert_same_model,
    eager,
)


def holding(code):
    """Return a build whose parameter is what `code` makes of a drawn 12 by 10 matrix."""

    def build():
        weight = torch.empty(12, 10).normal_()
        result = code(weight)
        return nn.ParameterList([weight if result is None else result, torch.rand(3)])

    return build


def statement(code):
    return lambda weight: (code(weight), None)[1]


RECORDED = {
    "padding row": statement(lambda w: w[3].zero_()),
    "assigned row": statement(lambda w: w.__setitem__(3, 0.5)),
    "fused parts": statement(lambda w: [nn.init.xavier_uniform_(part) for part in w.chunk(3)]),
    "columns": statement(lambda w: w[:, 2:7].uniform_()),
    "transposed": statement(lambda w: w.T[1:].uniform_()),
    "reshaped": statement(lambda w: w.view(3, 4, 10)[1].view(-1).uniform_()),
    "arithmetic": statement(
        lambda w: w.mul_(0.3).add_(1).div_(7)[2:].sub_(0.1).neg_().clamp_(-1, 0)
    ),
    "tensor scalar": statement(lambda w: w.mul_(torch.tensor(0.3))),
    "out of place": lambda w: (0.02 * w + 1) / 3,
    "casts": lambda w: (w.bfloat16() * 0.3).double().add_(0.1).half(),
    "transposed copy": lambda w: w.T.contiguous(),
    "copy of a draw": statement(lambda w: w[:4].copy_(torch.rand(4, 10) * 2)),
    "broadcast copy": statement(lambda w: w[:4].copy_(torch.arange(10))),
    "source changes later": lambda w: (w.clone(), w.zero_())[0],
    "deep copy": lambda w: copy.deepcopy(nn.Parameter(w)),
    "constants": lambda w: torch.zeros_like(w).add_(1) * 3,
    "full": lambda w: torch.full((4, 1, 5), 0.3),
    "truncated": lambda w: nn.init.trunc_normal_(w, std=0.5),
    "own functions": statement(lambda w: (init.uniform_(w[1]), initfast.normal(out=w[2], rng=0))),
}


def through_numpy_alias(weight):
    alias = weight.numpy()
    weight.uniform_()
    alias[0] = alias[1] * 2


def saved_and_loaded(weight):
    torch.save(weight, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


def in_inference_mode(weight):
    with torch.inference_mode():
        flat = weight.T.reshape(-1)
    return flat.clone()


def on_worker_threads(weight):
    with ThreadPoolExecutor(1) as pool:
        doubled = pool.submit(weight.mul, 2).result()
        return pool.submit(torch.rand(12, 10).add_, doubled).result()


def on_a_pool(weight):
    with ThreadPool(2) as pool:
        pool.map(lambda row: weight[row].mul_(row), range(12))


def through_storage(weight):
    return torch.empty(0).set_(weight.untyped_storage(), 10, (5, 10)) * 2


def batch_norm_in_training(weight):
    norm = nn.BatchNorm1d(10)
    norm(weight)
    return norm.running_var + norm.running_mean * norm.num_batches_tracked


def under_autocast(weight):
    with torch.autocast("cpu"):
        return nn.Linear(10, 4)(weight).detach().float()


def after_a_backward_pass(weight):
    layer = nn.Linear(10, 4)
    layer(weight).square().sum().backward()
    torch.optim.Adam(layer.parameters()).step()
    return layer.weight


def in_another_default_dtype(weight):
    torch.set_default_dtype(torch.bfloat16)
    try:
        return (torch.arange(2**15) / 7)[:120].view(12, 10) * weight
    finally:
        torch.set_default_dtype(torch.float32)


def interleaved(weight):
    table = torch.empty(11, 10)
    table[0::2], table[1::2] = weight[:6].sin(), weight[:5].cos()
    return table


def by_index(weight):
    table = torch.empty(4, 10)
    table[[0, 3]], table[[2, 1]] = weight[:2], 0.5
    return table


REPLAYED = {
    "orthogonal": nn.init.orthogonal_,
    "own orthogonal": init.orthogonal_,
    "own sparse": lambda w: init.sparse_(w, 0.5),
    "eye": lambda w: nn.init.eye_(w),
    "dirac": lambda w: init.dirac_(w.view(6, 4, 5)),
    "region": lambda w: initfast.normal(size=(24, 10), region=np.s_[12:], out=w, rng=0),
    "region of a row": statement(
        lambda w: initfast.normal(size=(5, 30), region=np.s_[3, 7:17], out=w[1], rng=0)
    ),
    "plain deep copy": copy.deepcopy,
    "every other row": statement(lambda w: w[::2].zero_()),
    "interleaved": interleaved,
    "diagonal": statement(lambda w: w.fill_diagonal_(1)),
    "across rows": statement(lambda w: w.view(-1)[5:25].uniform_()),
    "indexed": statement(lambda w: w.__setitem__([1, 5], 0)),
    "masked": statement(lambda w: w.masked_fill_(w > 0, 2)),
    "part of a draw": lambda w: w[2:5],
    "concatenated": lambda w: torch.cat([w, w * 2]),
    "copied onto itself": statement(lambda w: w[:6].copy_(w[6:])),
    "times itself": lambda w: w.mul_(w),
    "scaled by its own element": statement(lambda w: w[1:].mul_(w[0, 0])),
    "reinterpreted": statement(lambda w: w.view(torch.int32).add_(1)),
    "other float view": statement(lambda w: w.view(torch.float16)[:, :4].uniform_()),
    "complex": lambda w: torch.randn(4, 5, dtype=torch.complex64) * 2,
    "expanded": lambda w: w[:1].expand(4, 10) * 2,
    "windows": lambda w: w.unfold(1, 4, 2).sum(2),
    "alpha": statement(lambda w: w.add_(1, alpha=3)),
    "several results": lambda w: w.sort(1).values + w.max(0).indices,
    "out": lambda w: torch.tanh(w, out=torch.empty(12, 10)),
    "inference mode": in_inference_mode,
    "on a pool": on_a_pool,
    "through its storage": through_storage,
    "legacy constructors": lambda w: (
        w.new(12, 10).fill_(2) * torch.Tensor(10).uniform_() * w.new_tensor(3)
    ),
    "singular vectors": lambda w: (v := torch.linalg.svd(w).Vh, v.reshape(-1)[:5].zero_())[0],
    "unaligned product": lambda w: torch.randn(99, 129)[1:, 1:] @ torch.randn(129)[1:],
    "set to itself": lambda w: w.set_(w),
    "autocast": under_autocast,
    "default dtype": in_another_default_dtype,
    "compiled": lambda w: torch.compile(lambda x: x * 0.02)(w),
    "by index": by_index,
    "threads": on_worker_threads,
}
READ = {
    "read back": lambda w: w / w.abs().max().item(),
    "elements": lambda w: torch.tensor([w[0, 0], w[1, 1]]),
    "legacy constructor": lambda w: torch.Tensor([w[0, 0], w[1, 1]]),
    "list": lambda w: torch.tensor(w.tolist()),
    "text": lambda w: torch.tensor([float(ord(c)) for c in repr(w)]),
    "numpy": lambda w: torch.from_numpy(np.tanh(np.asarray(w))),
    "numpy alias": through_numpy_alias,
    "written by numpy alone": lambda w: (t := torch.empty(9), t.numpy().fill(3))[0],
    "dlpack": lambda w: torch.tensor(np.from_dlpack(w)),
    "saved": saved_and_loaded,
    "pickled": lambda w: pickle.loads(pickle.dumps(w)),
    "resized": lambda w: w.resize_(5, 5),
    "out that is resized": lambda w: torch.tanh(w, out=torch.empty(0)),
    "applied": lambda w: w.apply_(abs),
    "selected by a mask": lambda w: w[w > 0],
    "torch's other samplers": lambda w: w.bernoulli_() + torch.randperm(10) + torch.normal(w, 1),
    "torch's sparse": lambda w: nn.init.sparse_(w, 0.5),
    "sparse product": lambda w: torch.eye(12).to_sparse() @ w,
    "sparse values": lambda w: torch.sparse_coo_tensor(
        [[0, 2]], w[:2], check_invariants=True
    ).to_dense(),
    "conjugated": lambda w: torch.view_as_complex(w.view(12, 5, 2)).conj().clone().imag,
    "batch norm": batch_norm_in_training,
    "foreach on one storage": statement(lambda w: torch._foreach_mul_([w[:8], w[4:], w.data], 2)),
    "quantized": lambda w: torch.quantize_per_tensor(w, 0.1, 0, torch.qint8).dequantize(),
    "split by a tensor": lambda w: torch.tensor_split(w, torch.ones(2).long())[2],
    "a NaN of its own": lambda w: (
        torch.empty(4).exponential_().index_fill_(0, torch.tensor(1), torch.nan)
    ),
    "backward pass": after_a_backward_pass,
}


@pytest.mark.parametrize("name", RECORDED | REPLAYED)
def test_recorded_writes_sample_nothing_until_asked(name, drawn):
    build = holding((RECORDED | REPLAYED)[name])
    model = defer(build, seed=0)
    assert not drawn
    assert_same_model(materialize(model), eager(build))


@pytest.mark.parametrize("name", READ)
def test_values_that_are_read_are_computed(name):
    model = defer(holding(READ[name]), seed=0)
    assert is_deferred(model[0])
    assert_same_model(materialize(model), eager(holding(READ[name])))


def test_raw_pointers_raise():
    const = "const_data_ptr" if hasattr(torch.Tensor, "const_data_ptr") else "data_ptr"
    for reach in torch.utils.dlpack.to_dlpack, torch.Tensor.data_ptr, lambda w: getattr(w, const)():
        with pytest.raises(RuntimeError, match="data pointer"):
            defer(holding(reach), seed=0)
    with pytest.raises(RuntimeError, match="cannot enlarge"):
        defer(holding(lambda w: torch.empty(0).set_(w.untyped_storage(), 1, (120,))), seed=0)
    with pytest.raises(RuntimeError, match="holds no values"):
        defer(holding(lambda w: torch.save(w.untyped_storage(), io.BytesIO())), seed=0)


def test_no_tensor_is_left_over_a_storage_without_memory():
    output = run_python("""
        import torch, initfast.torch as init
        def build():
            return torch.nn.Linear(5, 4)
        with init.fast_init(seed=0):
            expected = build().weight * 2
        def raw(storage):
            return torch.ops.aten.set_(torch.empty(0), storage, 0, (20,), (1,))
        for make in torch.FloatTensor, torch.Tensor, torch.empty(0).new, raw:
            model = init.defer(build, seed=0)
            make(model.weight.untyped_storage()).mul_(2)
            print(torch.equal(init.materialize(model).weight, expected))
        print(torch.FloatTensor(torch.ones(1).untyped_storage()).item())
        try:
            init.defer(build, seed=0).weight.untyped_storage().share_memory_()
        except RuntimeError as error:
            print("share the tensor" in str(error))
    """)
    assert output.split() == ["True", "True", "True", "True", "1.0", "True"]


def test_a_replay_has_the_settings_of_its_recording():
    def build():
        layer = nn.Linear(1500, 1500)
        layer.weight.data /= layer.weight.data.sum()
        return layer

    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(3)
        expected, model = eager(build), defer(build, seed=0)
        torch.set_num_threads(1)
        assert not torch.equal(eager(build).weight, expected.weight)
        assert_same_model(materialize(model), expected)
        assert torch.get_num_threads() == 1
    finally:
        torch.set_num_threads(threads)


@contextlib.contextmanager
def flushing_denormals(flushes):
    torch.set_flush_denormal(flushes)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


DENORMAL = {
    "scaled": lambda w: w.mul_(1e-20).mul_(1e-20),
    "scaled anew": lambda w: w * 1e-20 * 1e-20,
    "filled": lambda w: w.fill_(1e-40),
    "cast": lambda w: (w.double() * 1e-40).float(),
    "copied": lambda w: w.copy_(w.double() * 1e-40),
    "computed": lambda w: (w * 1e-20).square(),
}


@pytest.mark.parametrize("flushes", [False, True])
@pytest.mark.parametrize("name", DENORMAL)
def test_denormals_are_flushed_as_they_were_in_the_build(name, flushes):
    build = holding(DENORMAL[name])
    with flushing_denormals(flushes):
        expected, model = eager(build), defer(build, seed=0)
    with flushing_denormals(not flushes):
        materialize(model)
        assert (torch.tensor(1e-20).square().item() == 0) is not flushes
    assert bool(expected[0].any()) is not flushes
    assert_same_model(model, expected)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (lambda w: w.half().fill_(1e9), "without overflow"),
        (lambda w: w.copy_(torch.ones(3)), r"\(10\) must match .*\(3\)"),
        (lambda w: w @ w, "cannot be multiplied"),
        (lambda w: w[:1].expand(4, 10).mul_(2), "more than one element"),
        (lambda w: nn.Parameter(w).normal_(), "a leaf Variable"),
        (lambda w: w.normal_(0, -1), "std >= 0"),
        (lambda w: torch.empty(-1, 2), "negative dimension"),
    ],
)
def test_errors_come_from_the_operation_itself(code, message):
    with pytest.raises(RuntimeError, match=message):
        eager(holding(code))
    with pytest.raises(RuntimeError, match=message):
        defer(holding(code), seed=0)
