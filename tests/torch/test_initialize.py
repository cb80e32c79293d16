import copy
import functools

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


def test_different_objects_over_one_memory_are_tied():
    rules = {
        nn.Linear: initfast.he_normal,
        "*.weight": lambda w: w.mul_(0.5),
        "head.weight": lambda w: setattr(w, "data", w.data * 3),
    }
    model = eager(NanoGPT)
    model.load_state_dict(eager(NanoGPT).state_dict(), assign=True)
    assert model.head.weight is not model.embedding.weight
    assert_same_model(initialize(model, rules, seed=0), initialize(eager(NanoGPT), rules, seed=0))


def test_parameters_that_are_parts_of_one_vector_keep_their_own_names():
    flat = Titan()
    vector = nn.utils.parameters_to_vector(flat.parameters()).detach()
    nn.utils.vector_to_parameters(vector, flat.parameters())
    assert_same_model(by_own_code(flat), by_own_code(Titan()))


def test_a_core_initializer_inside_a_function_follows_the_seed():
    rules = {nn.Linear: lambda w: initfast.he_normal(out=w)}
    expected = initialize(eager(two_layers), {nn.Linear: initfast.he_normal}, seed=3)
    assert_same_model(initialize(eager(two_layers), rules, seed=3), expected)
    model = eager(two_layers)
    for out in (lambda w: w), (lambda w: w.detach().numpy()):
        initialize(
            model, lambda f=out: [initfast.he_normal(out=f(m.weight)) for m in model], seed=3
        )
        assert_same_model(model, expected)
    assert initfast.Key() != initfast.Key()


def test_a_transposed_tie_gets_a_rule_once_and_as_the_selected_layer_sees_it():
    model = eager(lambda: nn.Sequential(nn.Linear(6, 6, False), nn.Embedding(6, 6, padding_idx=2)))
    model[0].weight = nn.Parameter(model[1].weight.detach().T)
    expected = model[1].weight * 2
    initialize(model, {"*": lambda w: w.mul_(2)}, seed=0)
    assert_identical(model[1].weight, expected)
    initialize(model, {"1.weight": lambda w: w.copy_(expected + expected)}, seed=0)
    assert_identical(model[0].weight, 2 * expected.T)
    initialize(model, {nn.Linear: initfast.ones}, seed=0)
    assert model[1].weight.sum(1).tolist() == [6, 6, 0, 6, 6, 6]


def test_a_copy_of_a_weight_gets_the_same_noise_on_real_and_meta_models():
    def perturb_a_copy(model):
        def code():
            nn.init.orthogonal_(model[0])
            model[1].copy_(model[0]).add_(torch.randn(4, 4))

        return initialize(model, code, seed=0)

    def build():
        return nn.ParameterList(torch.empty(4, 4) for _ in range(2))

    assert_same_model(perturb_a_copy(on_meta(build)), perturb_a_copy(build()))


def test_a_wrappers_own_tensor_shares_no_key_with_its_namesake():
    model = nn.Linear(4, 4)
    model._orig_mod = nn.Linear(4, 4)
    initialize(model, {"weight": initfast.normal}, seed=0)
    assert not torch.equal(model.weight, model._orig_mod.weight)


def test_views_that_a_meta_model_keeps_are_written_through():
    class Fused(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.empty(6, 4))
            _, self.second, *self.others = self.weight.detach().chunk(3)
            self.others += self.others, torch.empty(2, layout=torch.sparse_coo)

        def init_weights(self):
            nn.init.normal_(self.weight), self.second.zero_(), self.others[0].fill_(1)

    assert_same_model(by_own_code(on_meta(Fused)), by_own_code(Fused()))


def test_column_blocks_of_one_matrix_keep_their_own_names():
    model = nn.ParameterList(torch.empty(4, 8).chunk(2, 1))
    initialize(model, lambda: [block[1:].normal_() for block in model], seed=0)
    assert_identical(model[0][1:], drawn_with(initfast.normal, (3, 4), KEY.child("0")))


def test_memory_order_does_not_affect_torchs_other_samplers():
    rules = {nn.Conv2d: lambda w: w.exponential_()}
    layers = nn.Conv2d(4, 4, 3), nn.Conv2d(4, 4, 3).to(memory_format=torch.channels_last)
    assert torch.equal(*(initialize(layer, rules, seed=0).weight for layer in layers))


@pytest.mark.parametrize("selector", [nn.BatchNorm1d, "*.weight"])
def test_a_lazy_layer_is_not_skipped(selector):
    model = nn.Sequential(nn.BatchNorm1d(4), nn.LazyBatchNorm1d())
    with pytest.raises(ValueError, match=r"1\.weight, which belongs to a lazy layer"):
        initialize(model, {selector: initfast.zeros}, seed=0)


def test_a_padding_row_is_zero_after_a_failed_rule():
    model = nn.Embedding(9, 4, padding_idx=2)
    with pytest.raises(ZeroDivisionError):
        initialize(model, {nn.Embedding: initfast.normal, "weight": lambda w: 1 / 0}, seed=0)
    assert not model.weight[2].any()


def test_a_wrapper_with_layers_of_its_own_keeps_its_prefix():
    model = nn.DataParallel(nn.ModuleDict({"head": nn.Linear(4, 4)}))
    model.head = nn.Linear(4, 4)
    initialize(model, {nn.Linear: initfast.he_normal}, seed=0)
    assert not torch.equal(model.head.weight, model.module.head.weight)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda w: setattr(w, "data", w.normal_().data * 0.02), "would be lost"),
        (lambda w: w.to_local().normal_(), "shards alike"),
        (lambda w: initfast.normal(out=w.to_local()), "shards alike"),
        (lambda w: initfast.normal(out=w.to_local().numpy()[:1]), "shards alike"),
        (lambda w: w.to_local().copy_(torch.randn_like(w.to_local())), "shards alike"),
    ],
)
def test_an_action_that_would_depend_on_the_sharding_raises(action, message):
    with fake_rank(1, 2):
        layer = fully_shard(nn.Linear(6, 6), mesh=torch.distributed.init_device_mesh("cpu", (2,)))
        with pytest.raises(RuntimeError, match=message):
            initialize(layer, {nn.Linear: action}, seed=0)


def test_dtensors_over_one_memory_are_tied():
    with fake_rank(1, 2):
        model = fully_shard(eager(NanoGPT), mesh=torch.distributed.init_device_mesh("cpu", (2,)))
        model.head.weight = nn.Parameter(model.embedding.weight.detach())
        before = model.head.weight.to_local().detach().clone()
        initialize(model, {("head.*", "embedding.*"): lambda w: w.mul_(2)}, seed=0)
        assert_identical(model.head.weight.to_local(), before * 2)


def test_buffers_that_are_sparse_or_views_of_a_weight_change_nothing():
    def build(has_buffers):
        model = nn.Sequential(nn.Embedding(9, 4))
        if has_buffers:
            model.register_buffer("table", model[0].weight.detach())
            model.register_buffer("graph", torch.eye(3).to_sparse())
        return initialize(model, {nn.Embedding: initfast.lecun_normal}, seed=0)

    assert_identical((model := build(True))[0].weight, build(False)[0].weight)
    initialize(model, model[0].reset_parameters, seed=1)
    expected = drawn_with(initfast.normal, (9, 4), initfast.Key(1).child("0.weight"))
    assert_identical(model[0].weight, expected)


def test_a_foreach_operation_takes_its_scalars_as_a_vector():
    weights = list(model := nn.ParameterList(torch.ones(3) for _ in range(2)))
    scalars = torch.tensor([2.0, 3.0])
    initialize(model, lambda: torch._foreach_addcmul_(weights, weights, weights, scalars), seed=0)
    assert [weight.tolist() for weight in model] == [[3] * 3, [4] * 3]
