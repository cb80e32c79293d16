"""What `build` does is recorded faithfully."""

import copy
import functools
import io
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import accelerate
import numpy as np
import pytest
import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

import initfast
import initfast.torch as init
from initfast.torch import defer, fast_init, is_deferred, materialize

from ..support import run_python
from .support import (
    MODELS,
    NanoGPT,
    assert_as_eager,
    assert_identical,
    assert_same_model,
    eager,
    tensors_of,
    two_layers,
)


@pytest.mark.parametrize("name", MODELS)
def test_real_models(name, drawn):
    state = torch.get_rng_state()
    model = defer(MODELS[name], seed=0)
    assert all(map(is_deferred, tensors_of(model).values()))
    assert not drawn
    assert materialize(model) is model
    assert not is_deferred(model)
    assert torch.equal(torch.get_rng_state(), state)
    expected = eager(MODELS[name])
    assert_same_model(model, expected)
    assert len(list(model.parameters())) == len(list(expected.parameters()))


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
    with pytest.raises(RuntimeError, match="holds no values"):
        defer(holding(lambda w: torch.save(w.untyped_storage(), io.BytesIO())), seed=0)


def test_no_tensor_is_left_over_a_storage_without_memory():
    output = run_python("""
        import torch, initfast.torch as init
        def build():
            return torch.nn.Linear(5, 4)
        with init.fast_init(seed=0):
            expected = build().weight * 2
        for make in torch.FloatTensor, torch.Tensor, torch.empty(0).new:
            model = init.defer(build, seed=0)
            make(model.weight.untyped_storage()).mul_(2)
            print(torch.equal(init.materialize(model).weight, expected))
        print(torch.FloatTensor(torch.ones(1).untyped_storage()).item())
        try:
            init.defer(build, seed=0).weight.untyped_storage().share_memory_()
        except RuntimeError as error:
            print("share the tensor" in str(error))
    """)
    assert output.split() == ["True", "True", "True", "1.0", "True"]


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


def test_a_pool_that_was_already_running():
    def build():
        layers = [nn.Linear(6, 6) for _ in range(4)]
        list(pool.map(lambda layer: layer.weight.data.mul_(2), layers))
        return nn.Sequential(*layers)

    with ThreadPoolExecutor(2) as pool:
        pool.submit(int).result()
        assert_as_eager(build)


def test_sampling_on_another_thread_is_initfasts():
    def build(run):
        layer = nn.Linear(6, 6)
        run(nn.init.trunc_normal_, layer.weight), run(nn.init.uniform_, layer.bias)
        return layer

    with ThreadPoolExecutor(1) as pool:
        model = defer(lambda: build(lambda *call: pool.submit(*call).result()), seed=0)
    assert_same_model(materialize(model), eager(lambda: build(lambda f, x: f(x))))


def test_overwritten_fills_never_run(drawn):
    def build():
        layer = nn.Linear(10, 12, bias=False)
        nn.init.normal_(layer.weight)
        for part in layer.weight.chunk(3):
            nn.init.xavier_uniform_(part)
        return layer

    materialize(defer(build, seed=0))
    assert drawn == [40, 40, 40]


def test_lazily_conjugated_and_negated_tensors():
    def build():
        return nn.ParameterList([z := torch.randn(4, dtype=torch.cfloat).conj(), z.imag])

    for ours, expected in zip(materialize(defer(build, seed=0)), eager(build), strict=True):
        assert torch.equal(ours, expected)


@pytest.mark.parametrize(
    "wrap",
    [
        nn.utils.parametrizations.weight_norm,
        nn.utils.parametrizations.spectral_norm,
        nn.utils.spectral_norm,
    ],
)
def test_reparametrized_layers(wrap):
    model = materialize(defer(lambda: wrap(nn.Conv1d(4, 6, 3)), seed=0))
    expected = eager(lambda: wrap(nn.Conv1d(4, 6, 3)))
    assert_same_model(model, expected)
    assert_identical(model(torch.ones(4, 5)), expected(torch.ones(4, 5)))


def test_a_materialized_model_is_an_ordinary_one():
    def build():
        model = nn.LSTM(4, 6)
        model.plain_attribute = torch.randn(6, 6)
        model.weight_ih_l0.tag = "kept"
        model.bias_ih_l0.register_hook(torch.zeros_like)
        model.bias_hh_l0.requires_grad_(False)
        return model

    model, expected = materialize(defer(build, seed=0)), eager(build)
    for each in model, expected:
        (each(torch.ones(3, 4))[0] @ each.plain_attribute).sum().backward()
    assert_identical(model.weight_ih_l0.grad, expected.weight_ih_l0.grad)
    assert not model.bias_ih_l0.grad.any()
    assert (model.weight_ih_l0.tag, model.bias_hh_l0.grad) == ("kept", None)
    assert b"initfast" not in pickle.dumps(materialize(defer(NanoGPT, seed=0)))


def test_buffers_stay_the_same_objects():
    def build():
        model = nn.BatchNorm1d(4)
        model.statistics = {"mean": model.running_mean}
        return model

    model = materialize(defer(build, seed=0))
    assert model.statistics["mean"] is model.running_mean


def test_stage_from_torchs_pipeline_splitter():
    from torch.distributed.pipelining import SplitPoint, pipeline

    example, split = (torch.ones(2, 6),), {"1": SplitPoint.BEGINNING}
    stage = pipeline(defer(two_layers, seed=0), example, split_spec=split).get_stage_module(1)
    assert_identical(tensors_of(materialize(stage))["1.weight"], eager(two_layers)[1].weight)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_scripted_submodule():
    def build():
        return nn.Sequential(nn.Linear(6, 6), torch.jit.script(nn.Linear(6, 6)))

    model = defer(build, seed=0)
    with pytest.raises(RuntimeError, match="materialize before"):
        torch.jit.save(model[1], io.BytesIO())
    assert_same_model(materialize(model), eager(build))


def test_ties_hold():
    model = materialize(defer(NanoGPT, seed=0))
    assert model.head.weight is model.embedding.weight
    assert not model.head.weight[5].any()


def test_pipeline_stages_are_parts_of_the_whole():
    whole, expected = defer(NanoGPT, seed=0), tensors_of(eager(NanoGPT))
    first, second = copy.deepcopy(whole), copy.deepcopy(whole)
    first.head = first.blocks[1] = second.embedding = second.blocks[0] = None
    for stage in first, second:
        for name, tensor in tensors_of(materialize(stage)).items():
            assert_identical(tensor, expected[name], name)
    assert_identical(materialize(whole.blocks[1])[2].weight, expected["blocks.1.2.weight"])
    assert is_deferred(whole.blocks[0][2].weight)


def test_wrappers_and_a_later_cast_change_nothing():
    model, expected = defer(NanoGPT, seed=0), eager(NanoGPT).to(torch.bfloat16)
    model.blocks[0] = checkpoint_wrapper(model.blocks[0])
    materialize(torch.compile(model.to(torch.bfloat16), backend="eager"))
    model.blocks[0] = model.blocks[0]._checkpoint_wrapped_module
    assert_same_model(model, expected)


def test_loaded_tensors_are_never_written(drawn):
    def build():
        return nn.Sequential(nn.Linear(4, 5, bias=False), nn.Linear(5, 6, bias=False))

    model, loaded = defer(build, seed=0), torch.ones(5, 4)
    model.load_state_dict({"0.weight": loaded}, strict=False, assign=True)
    materialize(model)
    assert drawn == [30]
    assert model[0].weight.data_ptr() == loaded.data_ptr()
    assert (loaded == 1).all()
    assert_identical(model[1].weight, eager(build)[1].weight)


def test_modules_from_outside_the_build_keep_their_values():
    pretrained = nn.Linear(3, 3)
    values = pretrained.weight.detach().clone()
    model = defer(lambda: nn.Sequential(pretrained, copy.deepcopy(pretrained)), seed=0)
    assert_identical(pretrained.weight, values)
    assert_identical(materialize(model)[1].weight, values)


def test_meta_tensor_without_a_record_is_named_before_anything_is_allocated():
    model = defer(NanoGPT, seed=0)
    model.blocks[1][0].extra = nn.Parameter(torch.empty(3, device="meta"))
    model.positions = nn.Parameter(torch.empty(1, 60, 64, device="meta"))
    with pytest.raises(ValueError, match=r"positions, blocks\.1\.0\.extra"):
        materialize(model)
    assert is_deferred(model.embedding)


def cached_table():
    table = functools.cache(lambda: torch.ones(300, 300).tril() * 3)

    def build():
        layer = nn.Linear(300, 300)
        layer.weight.data.mul_(table())
        layer.register_buffer("scaled", table()[1:] + 1)
        return layer

    return table, build, torch.ones(300, 300).tril() * 3


def test_a_cached_table_is_ordinary_afterwards():
    table, build, expected = cached_table()
    model = defer(build, seed=0)
    assert table().data_ptr()
    assert_identical(table(), expected)
    ordinary = eager(build)
    assert not is_deferred(ordinary)
    assert_same_model(materialize(model), ordinary)


def test_a_cached_table_survives_a_failed_build():
    table, build, expected = cached_table()
    with pytest.raises(ZeroDivisionError):
        defer(lambda: (build(), 1 / 0), seed=0)
    assert not is_deferred(table())
    assert_identical(table(), expected)
    assert not is_deferred(eager(build))
    assert_as_eager(build)
    assert_identical(table().mul_(2), expected * 2)


def test_a_cached_table_that_is_also_a_buffer():
    table, _, expected = cached_table()

    def build():
        layer = nn.Module()
        layer.register_buffer("table", table())
        layer.register_buffer("scaled", table() * 2)
        return layer

    model, ordinary = defer(build, seed=0), build()
    assert not is_deferred(ordinary.scaled)
    assert_identical(ordinary.scaled, expected * 2)
    assert_identical(materialize(model).table, expected)


def test_a_defer_inside_another():
    def build():
        inner = defer(NanoGPT, seed=1)
        inner.embedding.weight.data[7] = 2
        return nn.Sequential(nn.Linear(3, 3), inner, materialize(defer(two_layers, seed=2)))

    model = assert_as_eager(build)
    assert not model[1].embedding.weight[5].any()
    with fast_init(seed=1):
        assert_identical(model[1].positions, NanoGPT().positions)


def test_two_defers_at_once():
    start = threading.Thread.start
    with ThreadPoolExecutor(4) as pool:
        models = list(pool.map(lambda seed: materialize(defer(NanoGPT, seed=seed)), range(8)))
    for seed, model in enumerate(models):
        assert_same_model(model, eager(NanoGPT, seed))
    assert threading.Thread.start is start


@pytest.mark.parametrize(
    "emptying",
    [
        lambda: torch.device("meta"),
        accelerate.init_empty_weights,
        lambda: accelerate.init_empty_weights(include_buffers=True),
    ],
)
def test_inside_a_context_that_empties_models(emptying):
    with emptying():
        model = defer(NanoGPT, seed=0)
        assert nn.Linear(2, 2).weight.is_meta
    assert_same_model(materialize(model), eager(NanoGPT))
    assert model.head.weight is model.embedding.weight


def test_parameters_over_one_storage_stay_shared():
    def build():
        fused = torch.randn(8, 4)
        return nn.ParameterList([fused[:6], fused[2:], fused.T])

    model = assert_as_eager(build)
    model[0].data[2] = 7
    assert (model[1][0] == 7).all() and (model[2][:, 2] == 7).all()


def test_shared_memory():
    assert assert_as_eager(lambda: two_layers().share_memory())[0].weight.is_shared()


def test_a_parameter_subclass_keeps_its_type():
    class Marked(nn.Parameter):
        pass

    model = assert_as_eager(lambda: nn.ParameterList([Marked(torch.randn(4))]))
    assert type(model[0]) is Marked


def test_lazy_modules():
    def build():
        model = nn.Sequential(nn.LazyLinear(4), nn.LazyBatchNorm1d())
        model(torch.randn(5, 3))
        return model

    assert_as_eager(build)
    assert materialize(defer(lambda: nn.LazyLinear(4), seed=0))(torch.ones(3)).shape == (4,)


def test_compiling_in_a_program_that_has_not_imported_the_compiler():
    output = run_python("""
        import sys, torch, initfast.torch as init
        def build():
            assert "torch._dynamo" not in sys.modules
            return torch.nn.ParameterList([torch.compile(lambda w: w * 0.02)(torch.randn(900))])
        print(round(init.materialize(init.defer(build, seed=0))[0].std().item(), 2))
    """)
    assert output.strip() == "0.02"


def test_bad_arguments():
    with pytest.raises(TypeError, match="build must be a function"):
        defer(nn.Linear(2, 2), seed=0)
    with pytest.raises(TypeError, match="build must return"):
        defer(lambda: None, seed=0)
    with pytest.raises(TypeError, match="seed"):
        defer(NanoGPT, seed=None)
    with pytest.raises(ValueError, match="unwritten"):
        materialize(defer(NanoGPT, seed=0), unwritten="ones")
    with pytest.raises(ValueError, match="meta"):
        materialize(defer(NanoGPT, seed=0), device="meta")
