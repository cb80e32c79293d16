"""Whole builds: real models, threads, caches, wrappers and nesting."""

import copy
import functools
import io
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import accelerate
import pytest
import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

from initfast.torch import defer, fast_init, is_deferred, materialize

from ..support import run_python
from .support import (
    MODELS,
    NanoGPT,
    assert_as_eager,
    assert_identical,
    assert_same_model,
    eager,
    needs_jit,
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
@needs_jit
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
