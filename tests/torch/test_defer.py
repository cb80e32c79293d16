import copy
import io
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

import initfast
import initfast.torch as init
from initfast.torch import _recorder, _records, defer, fast_init, materialize

from ..support import PEAK, run_python
from .support import MODELS, NanoGPT, assert_identical, assert_same_model, tensors_of


@pytest.fixture(autouse=True)
def treat_every_tensor_as_large(monkeypatch):
    monkeypatch.setattr(_recorder, "LARGE_BYTES", 1)


@pytest.fixture
def fills(monkeypatch):
    """The sizes of the recorded fills that have been run."""
    sizes, original = [], _records.Fill.__call__

    def counted(self, part, whole, start):
        sizes.append(part.numel())
        original(self, part, whole, start)

    monkeypatch.setattr(_records.Fill, "__call__", counted)
    return sizes


def eager(build):
    with fast_init(seed=0):
        return build()


@pytest.mark.parametrize("large", [1, 1 << 14])
@pytest.mark.parametrize("name", MODELS)
def test_real_models(name, large, monkeypatch):
    monkeypatch.setattr(_recorder, "LARGE_BYTES", large)
    state = torch.get_rng_state()
    model = defer(MODELS[name], seed=0)
    assert all(tensor.is_meta for tensor in tensors_of(model).values())
    assert materialize(model) is model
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


COMPUTED = {
    "threads": on_worker_threads,
    "orthogonal": nn.init.orthogonal_,
    "own orthogonal": init.orthogonal_,
    "own sparse": lambda w: init.sparse_(w, 0.5),
    "region": lambda w: initfast.normal(size=(24, 10), region=np.s_[12:], out=w, rng=0),
    "read back": lambda w: w / w.abs().max().item(),
    "elements": lambda w: torch.tensor([w[0, 0], w[1, 1]]),
    "legacy constructor": lambda w: torch.Tensor([w[0, 0], w[1, 1]]),
    "list": lambda w: torch.tensor(w.tolist()),
    "text": lambda w: torch.tensor([float(ord(c)) for c in repr(w)]),
    "numpy": lambda w: torch.from_numpy(np.tanh(np.asarray(w))),
    "numpy alias": through_numpy_alias,
    "dlpack": lambda w: torch.tensor(np.from_dlpack(w)),
    "saved": saved_and_loaded,
    "pickled": lambda w: pickle.loads(pickle.dumps(w)),
    "deep copy": copy.deepcopy,
    "every other row": statement(lambda w: w[::2].zero_()),
    "diagonal": statement(lambda w: w.fill_diagonal_(1)),
    "across rows": statement(lambda w: w.view(-1)[5:25].uniform_()),
    "indexed": statement(lambda w: w.__setitem__([1, 5], 0)),
    "part of a draw": lambda w: w[2:5],
    "concatenated": lambda w: torch.cat([w, w * 2]),
    "copied onto itself": statement(lambda w: w[:6].copy_(w[6:])),
    "scaled by its own element": statement(lambda w: w[1:].mul_(w[0, 0])),
    "reinterpreted": statement(lambda w: w.view(torch.int32).add_(1)),
    "other float view": statement(lambda w: w.view(torch.float16)[:, :4].uniform_()),
    "complex": lambda w: torch.randn(4, 5, dtype=torch.complex64) * 2,
    "resized": lambda w: w.resize_(5, 5),
    "expanded": lambda w: w[:1].expand(4, 10) * 2,
    "alpha": statement(lambda w: w.add_(1, alpha=3)),
    "inference mode": in_inference_mode,
}


@pytest.mark.parametrize("name", RECORDED)
def test_recorded_writes_sample_nothing_until_asked(name, fills):
    model = defer(holding(RECORDED[name]), seed=0)
    assert not fills
    assert_same_model(materialize(model), eager(holding(RECORDED[name])))


@pytest.mark.parametrize("name", COMPUTED)
def test_anything_else_is_computed(name):
    torch.full((12, 10), 7.0)  # so that reused memory cannot hold the right values by chance
    model = defer(holding(COMPUTED[name]), seed=0)
    assert model[0].is_meta
    assert_same_model(materialize(model), eager(holding(COMPUTED[name])))


def spans(n):
    ends = st.tuples(st.integers(0, n), st.integers(0, n)).map(sorted)
    return st.just(slice(None)) | ends.map(lambda pair: slice(*pair))


SHAPE = (5, 1, 9, 37)
WRITES = [
    lambda v: v.normal_(),
    lambda v: v.uniform_(),
    lambda v: v.fill_(0.3),
    lambda v: v.mul_(0.37),
    lambda v: v.add_(0.013),
    lambda v: v.div_(3.3),
    lambda v: v.clamp_(-0.5),
    lambda v: v.copy_(torch.randn(v.shape) / 7 - 0.1),
]
indices = st.tuples(*(spans(n) | st.integers(0, n - 1) for n in SHAPE))


@given(
    st.lists(st.tuples(indices, st.booleans(), st.sampled_from(WRITES)), max_size=6),
    st.sampled_from([torch.float32, torch.bfloat16, torch.float16, torch.float64]),
    st.tuples(*map(spans, SHAPE)),
)
def test_any_box_of_any_program(program, dtype, box):
    def build():
        weight = torch.randn(SHAPE, dtype=dtype)
        for index, reverse, write in program:
            view = weight[index]
            write(view.permute(*range(view.ndim)[::-1]) if reverse and view.ndim else view)
        return nn.ParameterList([weight])

    model, expected = defer(build, seed=0), eager(build)[0].detach()[:, 0]
    box = box[:1] + box[2:]
    part = torch.empty_like(expected[box])
    model._initfast_records["0"].record.render(part, tuple(span.start or 0 for span in box))
    assert_identical(part, expected[box])


def test_overwritten_fills_never_run(fills):
    def build():
        layer = nn.Linear(10, 12, bias=False)
        nn.init.normal_(layer.weight)
        for part in layer.weight.chunk(3):
            nn.init.xavier_uniform_(part)
        return layer

    materialize(defer(build, seed=0))
    assert fills == [40, 40, 40]


@pytest.mark.parametrize("wrap", [nn.utils.parametrizations.weight_norm, nn.utils.spectral_norm])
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


def two_layers():
    return nn.Sequential(nn.Linear(6, 6), nn.Linear(6, 6))


def test_a_record_follows_its_tensor():
    model = defer(two_layers, seed=0)
    model[0].weight = model[1].weight
    with pytest.raises(ValueError, match=r"0\.weight.*ties must be made inside build"):
        materialize(copy.deepcopy(model))
    assert_identical(materialize(model)[0].weight, eager(two_layers)[1].weight)


def test_stage_from_torchs_pipeline_splitter():
    from torch.distributed.pipelining import SplitPoint, pipeline

    example, split = (torch.ones(2, 6, device="meta"),), {"1": SplitPoint.BEGINNING}
    stage = pipeline(defer(two_layers, seed=0), example, split_spec=split).get_stage_module(1)
    assert_identical(tensors_of(materialize(stage))["1.weight"], eager(two_layers)[1].weight)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_scripted_submodule():
    def build():
        return nn.Sequential(nn.Linear(6, 6), torch.jit.script(nn.Linear(6, 6)))

    assert_same_model(materialize(defer(build, seed=0)), eager(build))


def test_to_empty_beforehand_draws_a_warning():
    with pytest.warns(UserWarning, match="to_empty"):
        materialize(defer(two_layers, seed=0).to_empty(device="cpu"))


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
    assert whole.blocks[0][2].weight.is_meta


def test_wrappers_and_a_later_cast_change_nothing():
    model, expected = defer(NanoGPT, seed=0), eager(NanoGPT).to(torch.bfloat16)
    model.blocks[0] = checkpoint_wrapper(model.blocks[0])
    materialize(torch.compile(model.to(torch.bfloat16), backend="eager"))
    model.blocks[0] = model.blocks[0]._checkpoint_wrapped_module
    assert_same_model(model, expected)


def test_loaded_tensors_are_never_written(fills):
    def build():
        return nn.Sequential(nn.Linear(4, 5, bias=False), nn.Linear(5, 6, bias=False))

    model, loaded = defer(build, seed=0), torch.ones(5, 4)
    model.load_state_dict({"0.weight": loaded}, strict=False, assign=True)
    materialize(model)
    assert fills == [30]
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
    assert all(parameter.is_meta for parameter in model.parameters())


def test_a_failed_build_leaves_nothing_waiting():
    kept = []
    with pytest.raises(ZeroDivisionError):
        defer(lambda: (kept.append(torch.randn(99)), 1 / 0), seed=0)
    assert_identical(
        initfast.normal(out=kept[0], rng=0), initfast.normal(out=torch.ones(99), rng=0)
    )


def test_bad_arguments():
    with pytest.raises(TypeError, match="build must be a function"):
        defer(nn.Linear(2, 2), seed=0)
    with pytest.raises(TypeError, match="build must return"):
        defer(lambda: None, seed=0)
    with pytest.raises(TypeError, match="seed"):
        defer(NanoGPT, seed=None)
    with pytest.raises(RuntimeError, match="overflow"):
        defer(lambda: torch.empty(9, dtype=torch.float16).fill_(1e9), seed=0)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_70_billion_parameters_take_only_one_ranks_memory():
    output = run_python(
        """
        import torch, transformers, initfast.torch
        from torch.distributed.fsdp import fully_shard
        from torch.testing._internal.distributed.fake_pg import FakeStore

        torch.distributed.init_process_group("fake", rank=5, world_size=64, store=FakeStore())
        config = transformers.LlamaConfig(
            vocab_size=128256, hidden_size=8192, intermediate_size=28672, num_hidden_layers=80,
            num_attention_heads=64, num_key_value_heads=8, dtype="bfloat16")
        build, _ = transformers.AutoModelForCausalLM.from_config, transformers.LlamaForCausalLM
        start = peak()
        model = initfast.torch.defer(lambda: build(config), seed=0)
        fully_shard(model, mesh=torch.distributed.init_device_mesh("cpu", (64,)))
        deferred = peak()
        initfast.torch.materialize(model)
        own = sum(p.to_local().nbytes for p in model.parameters())
        print(model.num_parameters(), deferred - start, peak() - deferred - own)
    """,
        PEAK,
    )
    parameters, deferring, beyond_shards = map(int, output.split())
    assert parameters > 70e9
    assert deferring < 2**30
    assert beyond_shards < 256 * 2**20
