import copy
import functools
import math

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.fsdp import fully_shard

import initfast
import initfast.torch as init
from initfast.torch import defer, initialize, is_deferred, materialize

from .support import (
    DECODER,
    MODELS,
    NanoGPT,
    assert_identical,
    assert_same_model,
    eager,
    fake_rank,
    tensors_of,
    two_layers,
)

KEY = initfast.Key(0)


def drawn_with(function, shape, key, *args, **options):
    return function(*args, out=torch.empty(shape), rng=key, **options)


def experts(name, **options):
    kind = getattr(transformers, name)
    with torch.device("meta"):
        model = kind(kind.config_class(**DECODER | options))
    layer = next(each for each in model.modules() if type(each).__name__.endswith("Experts"))
    return layer.to_empty(device="cpu")


@pytest.mark.parametrize(
    ("make", "fans"),
    [
        (lambda: nn.Linear(5, 7), {"weight": (5, 7)}),
        (lambda: transformers.Conv1D(7, 5), {"weight": (5, 7)}),
        (lambda: nn.Conv2d(6, 9, 2, groups=3), {"weight": (8, 12)}),
        (lambda: nn.ConvTranspose1d(6, 10, 3, groups=2), {"weight": (9, 15)}),
        (lambda: nn.Embedding(50, 7), {"weight": (1, 7)}),
        (lambda: nn.MultiheadAttention(8, 2, add_bias_kv=True), {"in_proj_weight": (8, 8)}),
        (lambda: nn.GRUCell(5, 7), {"weight_ih": (5, 7), "weight_hh": (7, 7)}),
        (lambda: nn.RNN(5, 7), {"weight_ih_l0": (5, 7), "weight_hh_l0": (7, 7)}),
        (
            lambda: nn.LSTM(5, 7, proj_size=3),
            {"weight_ih_l0": (5, 7), "weight_hh_l0": (3, 7), "weight_hr_l0": (7, 3)},
        ),
        *(
            (
                functools.partial(experts, name, num_local_experts=4),
                {"gate_up_proj": (64, 208), "down_proj": (104, 64)},
            )
            for name in ("MixtralModel", "GptOssModel", "Llama4TextModel")
        ),
    ],
)
@pytest.mark.parametrize("mode", ["fan_in", "fan_out"])
def test_a_class_selects_its_weights_with_their_true_fans(make, fans, mode):
    before = init.initialize(make(), {"*": nn.init.ones_}, seed=0)
    layer = copy.deepcopy(before)
    initialize(layer, {type(layer): functools.partial(initfast.he_normal, mode=mode)}, seed=0)
    for name, tensor in tensors_of(layer).items():
        if name in fans:
            expected = drawn_with(
                initfast.he_normal, tensor.shape, KEY.child(name), fans=fans[name], mode=mode
            )
        assert_identical(tensor, expected if name in fans else tensors_of(before)[name], name)


def test_orthogonal_gets_a_matrix_for_each_gate_and_one_for_an_embedding():
    model = nn.ModuleList([nn.LSTMCell(6, 6), nn.Embedding(6, 6)])
    initialize(model, {nn.LSTMCell | nn.Embedding: initfast.orthogonal}, seed=0)
    for matrix in *model[0].weight_hh.chunk(4), model[1].weight:
        torch.testing.assert_close(matrix @ matrix.T, torch.eye(6))


def test_a_norms_gain_is_its_weight():
    model = nn.Sequential(nn.BatchNorm1d(3), nn.LayerNorm(3))
    initialize(
        model,
        {(nn.BatchNorm1d, nn.LayerNorm): functools.partial(initfast.constant, value=2)},
        seed=0,
    )
    sums = {name: tensor.sum().item() for name, tensor in tensors_of(model).items() if tensor.any()}
    assert sums == {"0.weight": 6, "1.weight": 6, "0.running_var": 3}


def test_a_pattern_selects_buffers_only_if_it_matches_no_parameter():
    model = nn.BatchNorm1d(3)
    initialize(model, {"*": nn.init.zeros_, "*_mean": initfast.ones}, seed=0)
    assert (model.weight.sum(), model.running_var.sum(), model.running_mean.sum()) == (0, 3, 3)


def test_each_further_draw_takes_the_next_child():
    rules = {
        nn.Linear: initfast.normal,
        "0.weight": initfast.zeros,
        "0.w*": lambda w: w.add_(torch.randn_like(w)),
        "0.we*": lambda w: w[1].uniform_(),
    }
    key, model = KEY.child("0.weight"), initialize(two_layers(), rules, seed=0)
    expected = drawn_with(initfast.normal, (6, 6), key.child(1))
    initfast.uniform(out=expected[1], rng=key.child(2))
    assert_identical(model[0].weight, expected)
    assert_identical(model[1].weight, drawn_with(initfast.normal, (6, 6), KEY.child("1.weight")))


def test_every_bit_of_the_seed_counts_and_torchs_generator_is_left_alone():
    models = [two_layers() for _ in range(4)]
    state = torch.get_rng_state()
    for model, seed in zip(models, [0, 2**32, 2**100, KEY], strict=True):
        initialize(model, {"*": nn.init.normal_}, seed=seed)
    assert len({model[0].bias[0].item() for model in models}) == 3
    assert_same_model(models[0], models[3])
    assert torch.equal(torch.get_rng_state(), state)


def test_a_tied_tensor_has_its_first_owners_name_fans_and_padding():
    model = eager(NanoGPT)
    initialize(
        model,
        {"head.weight": initfast.lecun_normal, ("head.*", nn.Embedding): lambda w: w.mul_(2)},
        seed=0,
    )
    expected = 2 * drawn_with(initfast.normal, (203, 64), KEY.child("embedding.weight"))
    expected[5] = 0
    assert_identical(model.head.weight, expected)

    model.embedding.weight.data[5] = 1
    assert initialize(model, {nn.Embedding: initfast.normal}, seed=0).head.weight[5].all()


RULES = {
    nn.Linear: initfast.he_normal,
    nn.Embedding: functools.partial(initfast.normal, 0, 0.02),
    "*.bias": nn.init.zeros_,
    "blocks.*.2.weight": lambda w: w.data.mul_(0.5),
    "blocks.0.1.weight": lambda w: nn.init.trunc_normal_(w[:64]),
    "positions": lambda w: w.mul_(0.4).add_(torch.randn_like(w) * 0.01),
    nn.LayerNorm: lambda w: init.uniform_(w, 0.9, 1.1),
}
HOST_RULES = {
    "blocks.1.1.weight": nn.init.orthogonal_,
    "blocks.1.*.bias": lambda w: w.exponential_(),
}


def test_real_and_deferred_models_get_the_same_bits(drawn):
    model = initialize(defer(NanoGPT, seed=0), RULES | HOST_RULES, seed=1)
    assert all(map(is_deferred, model.parameters())) and not drawn
    assert_same_model(materialize(model), initialize(eager(NanoGPT), RULES | HOST_RULES, seed=1))
    model = initialize(defer(NanoGPT, seed=0), RULES, seed=1, device="cpu")
    assert not is_deferred(model)


def test_wrappers_are_no_part_of_a_name():
    expected, model = initialize(eager(NanoGPT), RULES, seed=1), eager(NanoGPT)
    block = model.blocks[0]
    model.blocks[0] = checkpoint_wrapper(block)
    initialize(nn.DataParallel(torch.compile(model)), RULES, seed=1)
    model.blocks[0] = block
    assert_same_model(model, expected)


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.stack = nn.Parameter(torch.ones(2, 3, 4))


@pytest.mark.parametrize(
    ("rule", "error", "message"),
    [
        (
            {"*.wieght": initfast.zeros},
            ValueError,
            r"matches nothing; the nearest names are 0\.weight",
        ),
        ({nn.Conv3d: initfast.zeros}, ValueError, "Conv3d matches nothing.*Experts, Linear"),
        ({nn.Sequential: initfast.zeros}, ValueError, "matches nothing"),
        ({3: initfast.zeros}, TypeError, "name pattern or a layer class"),
        ({"0.bias": 0.0}, TypeError, "must be a function"),
        ({"0.bias": initfast.he_normal}, ValueError, "0.bias.*too few axes"),
        ({Experts: initfast.he_normal}, ValueError, r"1\.stack.*layout="),
        ({nn.Conv1d: initfast.he_normal}, ValueError, r"2\.weight, which is computed"),
        ({"3.weight": nn.init.zeros_}, ValueError, r"3\.weight, which is computed"),
        (
            {"4.weight": functools.partial(initfast.normal, 0, 1e6)},
            ValueError,
            "4.weight.*overflows",
        ),
        ({"4.weight": functools.partial(initfast.normal, rng=3)}, TypeError, "leave rng="),
    ],
)
def test_errors_come_before_anything_is_written(rule, error, message):
    def build():
        normed = nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 2, 2))
        spectral = nn.utils.spectral_norm(nn.Conv2d(2, 2, 2))
        return nn.Sequential(nn.Linear(2, 2), Experts(), normed, spectral, nn.Linear(2, 2).half())

    model = eager(build)
    with pytest.raises(error, match=message):
        initialize(model, {"0.weight": initfast.zeros} | rule, seed=0)
    assert_same_model(model, eager(build))


def test_an_unknown_layer_takes_a_layout():
    layout = initfast.Layout(batch_axis=0, in_axis=1, out_axis=2)
    layer = initialize(
        Experts(), {Experts: functools.partial(initfast.he_normal, layout=layout)}, seed=0
    )
    assert_identical(
        layer.stack, drawn_with(initfast.he_normal, (2, 3, 4), KEY.child("stack"), fans=(3, 4))
    )


@pytest.mark.parametrize("make", [two_layers, lambda: defer(two_layers, seed=0)])
def test_a_function_must_write(make):
    for nothing in lambda w: w * 2, torch.randn_like, lambda w: w.clone().zero_():
        with pytest.raises(ValueError, match="wrote nothing"):
            initialize(make(), {nn.Linear: nothing}, seed=0)
    with pytest.raises(ValueError, match="wrote none"):
        initialize(make(), lambda: torch.randn(3), seed=0)
    for write in (
        lambda w: w.data.fill_(1),
        lambda w: setattr(w, "data", torch.ones(6, 6)),
        lambda w: w.detach().numpy().fill(1),
        lambda w: initfast.ones(out=w.data),
        lambda w: init.uniform_(w.data, 1, 1, torch.Generator()),
    ):
        assert materialize(initialize(make(), {nn.Linear: write}, seed=0))[1].weight.eq(1).all()


class Titan(nn.Module):
    """Built on the meta device, and initialized by its own code."""

    def __init__(self, layers=3, forgets=False):
        super().__init__()
        self.embedding = nn.Embedding(11, 8)
        self.layers = nn.ModuleDict({str(i): nn.Linear(8, 8) for i in range(layers)})
        self.gate = nn.Parameter(torch.empty(5))
        self.register_buffer("frequencies", torch.empty(4), persistent=False)
        self.forgets = forgets

    def init_weights(self):
        if self.embedding is not None:
            nn.init.normal_(self.embedding.weight)
        for layer in self.layers.values():
            nn.init.trunc_normal_(layer.weight, std=0.02)
            layer.weight.mul_(0.5)
            nn.init.zeros_(layer.bias[1:] if self.forgets else layer.bias)
        if not self.forgets:
            self.gate.copy_(torch.rand_like(self.gate) + 1)
            self.frequencies = 1e4 ** -torch.linspace(0, 1, 4, device=self.frequencies.device)


def on_meta(build):
    with torch.device("meta"):
        return build()


def by_own_code(model, **options):
    return initialize(model, model.init_weights, seed=0, **options)


def test_the_models_own_code_on_real_deferred_and_meta_models():
    expected = by_own_code(Titan())
    assert not is_deferred(expected)
    assert_identical(expected.gate, drawn_with(initfast.uniform, 5, KEY.child("gate")) + 1)
    assert_same_model(materialize(by_own_code(defer(Titan, seed=5))), expected)
    model = by_own_code(on_meta(Titan), device="cpu")
    assert_same_model(model, expected)
    assert all(tensor.data_ptr() for tensor in tensors_of(model).values())


def test_a_pruned_and_sharded_stage_is_its_part_of_the_whole():
    expected = tensors_of(by_own_code(Titan()))
    for rank in range(3):
        with fake_rank(rank, 3):
            stage = on_meta(Titan)
            stage.embedding = None
            del stage.layers["0"]
            fully_shard(stage, mesh=torch.distributed.init_device_mesh("cpu", (3,)))
            for name, parameter in by_own_code(stage).named_parameters():
                assert parameter.device.type == "cpu"
                assert_identical(parameter.to_local(), expected[name].chunk(3)[rank], name)


def test_what_the_code_forgets_on_a_meta_model_is_named():
    model = on_meta(lambda: Titan(2, forgets=True))
    with pytest.raises(ValueError, match=r"gate, frequencies, layers\.0\.bias, layers\.1\.bias$"):
        by_own_code(model)
    assert all(tensor.is_meta for tensor in tensors_of(model).values())
    model.forgets = False
    assert_same_model(by_own_code(model), by_own_code(Titan(2)))


def test_a_transformers_model_on_the_meta_device():
    build = MODELS["MixtralForCausalLM"]
    model = by_own_code(on_meta(build))
    expected = drawn_with(initfast.normal, (203, 64), KEY.child("lm_head.weight"), 0, 0.02)
    assert_identical(model.lm_head.weight, expected)
    assert_identical(model.model.rotary_emb.inv_freq, eager(build).model.rotary_emb.inv_freq)


def by_name(build, seed=0):
    return materialize(defer(build, seed=seed, keys="name"))


def test_adding_a_layer_changes_no_other():
    def llama(layers):
        config = transformers.LlamaConfig(**DECODER | {"num_hidden_layers": layers})
        return tensors_of(by_name(lambda: transformers.LlamaForCausalLM(config)))

    small, large = llama(2), llama(3)
    for name, tensor in small.items():
        assert_identical(large[name], tensor, name)
    matrices = [tensor for tensor in large.values() if tensor.ndim == 2]
    assert len({tensor[0, 0].item() for tensor in matrices}) == len(matrices) == 23
    second_draw = KEY.child("lm_head.weight").child(1)
    assert_identical(
        small["lm_head.weight"], drawn_with(initfast.normal, (203, 64), second_draw, 0, 0.02)
    )


MAKERS = {
    "tiny": lambda: torch.randn(()),
    "computed": lambda: torch.rand(4).exp().log1p(),
    "orthogonal": lambda: nn.init.orthogonal_(torch.empty(4, 4)),
    "over a table": lambda: torch.eye(4).add_(torch.randn(4, 4) * 0.1),
    "over a list": lambda: torch.tensor([1.0, 2.0]).normal_(),
    "over NumPy's": lambda: torch.from_numpy(np.ones(3, np.float32)).mul_(torch.rand(3)),
    "exponential": lambda: torch.empty(50).exponential_(),
    "permutation": lambda: torch.randperm(50).float(),
    "integers": lambda: torch.randint(9, (50,)) + torch.bernoulli(torch.full((50,), 0.5)),
    "sparse": lambda: nn.init.sparse_(torch.empty(9, 3), 0.5),
}


@pytest.mark.parametrize("maker", MAKERS)
def test_a_tensors_values_depend_on_its_name_and_seed_alone(maker):
    def build(names):
        return lambda: nn.ParameterDict([(name, MAKERS[maker]()) for name in names])

    first, second = by_name(build("ab")), by_name(build("cba"))
    assert_identical(first["a"], second["a"])
    assert_identical(first["b"], second["b"])
    assert not torch.equal(first["a"], first["b"])
    assert not torch.equal(first["a"], by_name(build("a"), seed=2**70)["a"])


def test_copies_stay_copies_and_take_the_first_name():
    def build():
        layer = nn.Linear(4, 4, bias=False)
        model = nn.Sequential(*(copy.deepcopy(layer) for _ in range(3)))
        nn.init.normal_(model[2].weight)
        return model.bfloat16()

    model, bound = by_name(build), math.sqrt(3) * (math.sqrt(2 / (1 + math.sqrt(5) ** 2)) / 2)
    first = drawn_with(initfast.uniform, (4, 4), KEY.child("0.weight"), -bound, bound)
    assert_identical(model[0].weight, first.bfloat16())
    assert_identical(model[1].weight, first.bfloat16())
    assert_identical(
        model[2].weight,
        drawn_with(initfast.normal, (4, 4), KEY.child("2.weight").child(1)).bfloat16(),
    )


@pytest.mark.parametrize("name", MODELS)
def test_real_models_by_name(name):
    ours, expected = tensors_of(by_name(MODELS[name])), tensors_of(eager(MODELS[name]))
    for path, tensor in ours.items():
        if tensor.numel() > 2000:
            assert tensor.float().std().item() == pytest.approx(
                expected[path].float().std().item(), rel=0.1
            )


@pytest.mark.parametrize(
    "read",
    [
        lambda w: w.sum().item(),
        lambda w: w.numpy(),
        lambda w: w[0].tolist(),
        lambda w: w[w > 0],
        lambda w: torch.randperm(4)[0].item(),
    ],
)
def test_reading_random_values_by_name_is_an_error(read):
    with pytest.raises(RuntimeError, match="with keys by name"):
        by_name(lambda: (read(torch.randn(4, 4)), nn.Linear(2, 2))[1])


def test_random_values_that_no_name_reaches_are_an_error():
    def build(generator):
        model = nn.Linear(2, 2)
        model.tables = [torch.randn(3, generator=generator), torch.linspace(0, 1, 3)[1].item()]
        return model

    with pytest.raises(RuntimeError, match="with keys by name"):
        by_name(lambda: build(None))
    assert by_name(lambda: build(torch.Generator().manual_seed(0))).tables[0].data_ptr()
