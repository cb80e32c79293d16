import collections
import functools
import itertools
import math
import random
import weakref

import numpy as np
import pytest
import torch
import transformers
from matplotlib.figure import Figure
from torch import nn
from torch.nn.utils import parametrize, prune

import initfast
import initfast.torch as init
from initfast.torch import diagnose, initialize

from .support import MODELS, assert_identical, assert_same_model, eager, two_layers

TOKENS = {"input_ids": torch.arange(5, 69).view(4, 16)}
IMAGES = {"pixel_values": initfast.normal(out=torch.empty(4, 3, 32, 32), rng=0)}
BATCH = initfast.normal(out=torch.empty(64, 256), rng=0)
STOCK = {
    "GPT-2": (MODELS["GPT2LMHeadModel"], TOKENS | {"labels": TOKENS["input_ids"]}),
    "BERT": (MODELS["BertForMaskedLM"], TOKENS),
    "Llama": (MODELS["LlamaForCausalLM"], TOKENS | {"output_hidden_states": True}),
    "Mixtral": (MODELS["MixtralForCausalLM"], TOKENS | {"return_dict": False}),
    "ViT": (MODELS["ViTForImageClassification"], IMAGES),
    "ResNet": (
        lambda: transformers.ResNetForImageClassification(transformers.ResNetConfig()),
        IMAGES,
    ),
}


@pytest.mark.parametrize("name", STOCK)
def test_stock_models_are_healthy_until_one_layer_is_too_large(name):
    build, batch = STOCK[name]
    model = eager(build)
    for each in model, eager(build).bfloat16():
        inputs = {k: v.to(each.dtype) if k == "pixel_values" else v for k, v in batch.items()}
        diagnosis = diagnose(each, **inputs)
        assert (diagnosis.verdict, diagnosis.culprit, diagnosis.no_gradient) == (
            "healthy",
            None,
            (),
        )
    layers = [row.name for row in diagnosis.layers if row.has_weights and "experts" not in row.name]
    for culprit in layers[2 : -1 : len(layers) // 3]:
        model.get_submodule(culprit).weight.data.mul_(1000)
        diagnosis = diagnose(model, **batch)
        assert (diagnosis.verdict, diagnosis.culprit) == ("exploding", culprit)
        assert f"{{'{culprit}.weight': initfast." in diagnosis.advice
        assert diagnose(initialize(model, diagnosis.rules, seed=0), **batch).verdict == "healthy"


def plain(depth, activation, scheme):
    layers = itertools.chain(
        *((nn.Linear(256, 256, bias=False), activation()) for _ in range(depth))
    )
    return initialize(nn.Sequential(*layers), {nn.Linear: scheme}, seed=0)


@pytest.mark.parametrize(
    ("depth", "activation", "scheme", "verdict"),
    [
        (2, nn.Tanh, initfast.zeros, "symmetric"),
        (2, nn.Sigmoid, initfast.normal, "saturated"),
        (2, nn.Tanh, initfast.small_normal, "healthy"),
        (8, nn.Tanh, initfast.small_normal, "vanishing"),
        (3, nn.Sigmoid, initfast.fan_in_uniform, "healthy"),
        (30, nn.Tanh, initfast.xavier_uniform, "healthy"),
        (20, nn.ReLU, initfast.xavier_uniform, "vanishing"),
        (30, functools.partial(nn.ReLU, inplace=True), initfast.xavier_uniform, "vanishing"),
        (30, nn.ReLU, initfast.he_normal, "healthy"),
        (30, nn.ReLU, initfast.msra, "healthy"),
        (30, nn.ReLU, functools.partial(initfast.he_normal, gain=1.5), "exploding"),
        (90, nn.ReLU, initfast.normal, "exploding"),
    ],
)
def test_the_classic_results(depth, activation, scheme, verdict):
    diagnosis = diagnose(model := plain(depth, activation, scheme), BATCH)
    assert type(diagnosis) is initfast.Diagnosis and diagnosis.verdict == verdict
    if verdict != "healthy":
        assert diagnosis.rules == {nn.Linear: initfast.for_activation(type(model[1]).__name__)}
        assert (
            depth > 30
            or diagnose(initialize(model, diagnosis.rules, seed=0), BATCH).verdict == "healthy"
        )


NORMS = {
    "weight norm": nn.utils.parametrizations.weight_norm,
    "by columns": functools.partial(nn.utils.parametrizations.weight_norm, dim=1),
    "older weight norm": nn.utils.weight_norm,
    "spectral norm": nn.utils.parametrizations.spectral_norm,
    "older spectral norm": nn.utils.spectral_norm,
}


def with_a_norm(norm, change):
    model = nn.Sequential(*(nn.Conv1d(16, 16, 3) for _ in range(3)))
    with torch.no_grad():
        change(model[1].weight)
    NORMS[norm](model[1])
    return model


@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
@pytest.mark.parametrize("norm", NORMS)
def test_a_normalized_layer_is_judged_by_the_weight_that_it_computes(norm):
    def judged(model):
        diagnosis = diagnose(model, BATCH.view(64, 16, 16))
        return diagnosis.verdict, diagnosis.culprit

    build = functools.partial(with_a_norm, norm, lambda w: w.fill_(0.1))
    assert judged(eager(build)) == ("symmetric", "1")
    assert [each.kind for each in init.describe(init.defer(build, seed=0)).findings] == [
        "symmetric"
    ]

    model = eager(lambda: with_a_norm(norm, lambda w: w.mul_(1000)))
    name, direction = list(model[1].named_parameters("1"))[-1]
    if "spectral" in norm:
        assert judged(model) == ("healthy", None) and init.describe(model)[name].ratio is None
        return
    ratio = model[1].weight.std().item() * math.sqrt(16 * 3)
    direction.data.mul_(1e-3)
    assert init.describe(model)[name].ratio == pytest.approx(ratio, rel=0.01)
    assert judged(model) == ("exploding", "1")
    advice = diagnose(model, BATCH.view(64, 16, 16)).advice
    assert "initialize 1 with initfast.lecun_normal before parametrizing" in advice

    model = eager(lambda: with_a_norm(norm, lambda w: w))
    model.get_parameter(name).data.mul_(1000)
    assert judged(model) == ("healthy", None)


def test_advice_names_a_class_only_if_it_means_every_such_layer():
    model = plain(20, nn.ReLU, initfast.xavier_uniform)
    nn.utils.parametrizations.weight_norm(model[2])
    diagnosis = diagnose(model, BATCH)
    assert set(diagnosis.rules) == {f"{n}.weight" for n in range(0, 40, 2) if n != 2}
    assert diagnose(initialize(model, diagnosis.rules, seed=0), BATCH).verdict == "healthy"


def scaled(name, factor, shift=0):
    return lambda model: model.get_parameter(name).data.mul_(factor).add_(shift)


@pytest.mark.parametrize(
    ("spoil", "verdict", "culprit", "redrawn"),
    [
        (scaled("0.weight", 1000), "saturated", "0", {"0.weight"}),
        (scaled("4.weight", 1000), "saturated", "4", {"4.weight"}),
        (scaled("3.bias", math.nan), "exploding", "3", {"3.bias"}),
        (scaled("1.bias", 1, -30), "saturated", "1", {nn.Linear, "1.bias"}),
    ],
)
def test_the_rules_mend_what_is_wrong(spoil, verdict, culprit, redrawn):
    def build():
        first = nn.Embedding(99, 64), nn.Linear(64, 64), nn.Tanh()
        return nn.Sequential(*first, nn.Linear(64, 64), nn.LayerNorm(64), nn.Tanh())

    spoil(model := eager(build))
    diagnosis = diagnose(model, TOKENS["input_ids"])
    assert (diagnosis.verdict, diagnosis.culprit) == (verdict, culprit)
    assert set(diagnosis.rules) == redrawn
    model = initialize(model, diagnosis.rules, seed=0)
    assert diagnose(model, TOKENS["input_ids"]).verdict == "healthy"


def test_a_layer_scale_that_is_too_large():
    model = eager(lambda: nn.Sequential(nn.Linear(256, 8), nn.Identity()))
    model[1].gamma = nn.Parameter(torch.full((8,), 1000.0))
    assert diagnose(model, BATCH).rules == {"1.gamma": initfast.ones}


def test_a_tied_embedding_is_drawn_again_as_the_head_that_it_is():
    build, batch = STOCK["GPT-2"]
    (model := eager(build)).lm_head.weight.data.mul_(1000)
    initialize(model, diagnose(model, **batch).rules, seed=0)
    assert model.lm_head.weight.std().item() == pytest.approx(64**-0.5, rel=0.03)


def test_the_rules_leave_zeros_that_are_meant_and_serve_pruned_layers():
    model = plain(30, nn.ReLU, initfast.xavier_uniform).append(nn.Linear(256, 4))
    nn.init.zeros_(model[-1].weight)
    prune.l1_unstructured(model[2], "weight", 0.1)
    rules = diagnose(model, BATCH).rules
    assert "2.weight_orig" in rules and not initialize(model, rules, seed=0)[-1].weight.any()
    assert diagnose(model, BATCH).verdict == "healthy"


def test_a_layer_that_is_too_large_under_any_parametrization():
    model = eager(lambda: nn.Sequential(nn.Linear(256, 64), nn.LayerNorm(64), nn.Linear(64, 64)))
    parametrize.register_parametrization(model[0], "weight", nn.Identity())
    model[0].parametrizations.weight.original.data.mul_(1000)
    assert ((diagnosis := diagnose(model, BATCH)).verdict, diagnosis.culprit) == ("exploding", "0")


@pytest.mark.parametrize(
    ("batch", "advice"), [(BATCH * 255, "values of size 25"), (BATCH * math.nan, "NaN")]
)
def test_a_bad_batch_is_not_blamed_on_the_weights(batch, advice):
    diagnosis = diagnose(plain(3, nn.Tanh, initfast.xavier_uniform), batch)
    assert f"the batch has {advice}" in diagnosis.advice and not diagnosis.rules


def test_norms_in_eval_mode_excuse_only_what_they_can_cause():
    def build():
        layers = ((nn.Linear(256, 256, False), nn.BatchNorm1d(256)) for _ in range(20))
        return nn.Sequential(*itertools.chain(*layers)).eval()

    model = eager(build)
    assert diagnose(model, BATCH).advice.endswith("call model.train() first")
    model[0].weight.data.mul_(1000), model[2].weight.data.mul_(1000)
    assert set(diagnose(model, BATCH).rules) == {"0.weight", "2.weight"}


class Gated(nn.Module):
    """A residual branch that starts at zero, before a squeeze-and-excitation gate."""

    def __init__(self):
        super().__init__()
        self.branch = nn.Linear(256, 256, bias=False)
        nn.init.zeros_(self.branch.weight)
        self.gate = nn.Sequential(nn.Linear(256, 32, False), nn.ReLU(), nn.Linear(32, 256))

    def forward(self, x):
        return x + (y := self.branch(x)) * self.gate(y).sigmoid()


def test_an_idle_gate_and_a_small_head_are_meant():
    assert diagnose(eager(Gated), BATCH).verdict == "healthy"
    model = plain(8, nn.ReLU, initfast.he_normal).append(nn.Linear(256, 4))
    model[-1].weight.data.mul_(1e-3)
    assert diagnose(model, BATCH).verdict == "healthy"


def test_biases_do_not_hide_a_vanishing_gradient():
    pairs = eager(lambda: [(nn.Linear(256, 256), nn.ReLU()) for _ in range(12)])
    diagnosis = diagnose(nn.Sequential(*itertools.chain(*pairs)), BATCH)
    assert diagnosis.verdict == "vanishing" and "gradient" in diagnosis.advice


def test_dead_rectifiers():
    model = eager(lambda: nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 4, 3)))
    model[0].bias.data[2:] = -100
    diagnosis = diagnose(model, IMAGES["pixel_values"])
    assert (diagnosis.verdict, diagnosis.culprit, diagnosis.layers[1].saturated) == (
        "saturated",
        "0",
        30 / 32,
    )


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.relu, self.last = (
            nn.Linear(256, 32),
            nn.ReLU(inplace=True),
            nn.Linear(32, 8),
        )
        self.unused = nn.Linear(2, 2, bias=False)

    def forward(self, x, form):
        y = self.last(self.relu(self.first(x.mul_(1))))
        return (
            {"loss": y.square().sum(), "y": y}
            if form == "loss"
            else {"tuple": (None, y), "dict": {"y": y}}[form]
        )


def test_the_figures_are_those_of_the_pass():
    model, x = eager(Branches), BATCH.view(4, 16, 256).clone().requires_grad_()
    diagnosis = diagnose(model, x, form="loss")
    hidden = model.first(x)
    y = model.last(hidden.relu())
    (gradient,) = torch.autograd.grad(y.square().sum(), hidden)
    assert [row.name for row in diagnosis.layers] == ["first", "relu", "last", ""]
    assert diagnosis.layers[0].variance == pytest.approx(hidden.var(correction=0).item(), rel=1e-4)
    assert diagnosis.layers[0].gradient_variance == pytest.approx(
        gradient.square().mean().item(), rel=1e-4
    )
    assert diagnosis.no_gradient == ("unused.weight",) and x.grad is None
    by_noise = diagnose(model, x, "tuple")
    assert by_noise == diagnose(model, x, "dict")
    assert by_noise.layers[2].gradient_variance == pytest.approx(1, rel=0.2)


def test_a_zero_head_is_meant():
    model = plain(3, nn.ReLU, initfast.he_normal).append(nn.Linear(256, 4))
    nn.init.zeros_(model[-1].weight)
    assert diagnose(model, BATCH).verdict == "healthy"


class Restless(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(99, 8, max_norm=0.1)
        self.layers = nn.Sequential(nn.BatchNorm1d(16), nn.Dropout(), nn.Linear(8, 8).eval())
        self.register_buffer("count", torch.zeros(()))

    def forward(self, tokens, fails):
        self.count = self.count + 1 + np.random.rand()  # noqa: NPY002
        y = self.layers(self.embedding(tokens))
        self.eval()
        return y[1 // (not fails)]


@pytest.mark.parametrize("fails", [False, True])
def test_nothing_is_left_changed(fails):
    model = eager(Restless)
    weight = model.layers[2].weight
    weight.grad = gradient = torch.ones(8, 8)
    weight.register_post_accumulate_grad_hook(lambda parameter: (parameter.data.zero_(), None)[1])
    before = torch.get_rng_state(), np.random.get_state()[2]  # noqa: NPY002
    with torch.no_grad(), pytest.raises(ZeroDivisionError) if fails else torch.no_grad():
        diagnose(model, TOKENS["input_ids"], fails)
    assert torch.equal(torch.get_rng_state(), before[0]) and np.random.get_state()[2] == before[1]  # noqa: NPY002
    assert_same_model(model, eager(Restless))
    assert [each.training for each in model.modules()] == [True] * 5 + [False]
    assert weight.grad is gradient and model.embedding.weight.grad is None
    assert_identical(gradient, torch.ones(8, 8))
    assert not any(each._forward_hooks for each in model.modules())


class SetByData(nn.Linear):
    """Changes itself in its first call, as ActNorm, RWKV and quantization's observers do."""

    def __init__(self):
        super().__init__(256, 256)
        self.calls, self.merged, self.average = 0, [], torch.zeros(())
        self.noise = torch.Generator().manual_seed(0)
        self.register_buffer("table", None)
        self.register_buffer("extremes", torch.zeros(1))

    def forward(self, x):
        self.calls, self.note, self.table = self.calls + 1, "seen", torch.ones(3)
        self.weight.data[1:].div_(2)
        self.merged.append(self.average.add_(torch.rand((), generator=self.noise)))
        self.child = nn.Identity()
        self.bias.data = x.mean(0)
        self.extremes.resize_(256).copy_(x.amax(0))
        return super().forward(x)


def test_a_model_that_changes_itself_is_put_back():
    diagnose(model := eager(SetByData), BATCH)
    assert_same_model(model, eager(SetByData))
    assert (model.calls, model.table, hasattr(model, "note")) == (0, None, False)
    assert (model.merged, model.average, list(model.children())) == ([], 0, [])
    assert torch.equal(model.noise.get_state(), SetByData().noise.get_state())


class Meddling(nn.Linear):
    def __init__(self):
        super().__init__(256, 256)
        self.mean = nn.Parameter(torch.zeros(256), requires_grad=False)
        self.register_buffer("gain", torch.ones(256, requires_grad=True))
        self.notes = {"recent": collections.deque(), "sums": [torch.zeros(())]}
        self.generators = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)
        self.other = nn.Parameter(torch.ones(2, 2))
        self.weight.register_hook(lambda gradient: (self.other.data.zero_(), None)[1])
        self.unusual = [weakref.proxy(nn.Identity()), nn.UninitializedParameter()]
        self.register_buffer("missing", torch.tensor(math.nan).expand(3), persistent=False)

    def forward(self, x):
        nn.functional.relu(self.weight.data, inplace=True)
        torch.ops.aten.mul_.Tensor(self.other.data, torch.tensor(2))
        self.bias.requires_grad_(False)
        self.notes["recent"].append([each.random() for each in self.generators])
        self.notes["sums"][0].add_(1)
        y = nn.functional.batch_norm(x, self.mean, torch.ones(256), training=True)
        return super().forward(y) * self.gain


def test_state_in_odd_places_is_put_back():
    diagnose(model := eager(Meddling), BATCH)
    assert_same_model(model, expected := eager(Meddling))
    assert model.gain.grad is None and model.notes == expected.notes
    assert [g.random() for g in model.generators] == [g.random() for g in expected.generators]


def test_a_sparse_buffer():
    (model := plain(2, nn.ReLU, initfast.he_normal)).register_buffer("graph", BATCH.to_sparse())
    assert diagnose(model, BATCH).verdict == "healthy"


def test_a_layer_of_zeros_before_a_relu_is_dead():
    model = plain(3, nn.ReLU, initfast.he_normal)
    nn.init.zeros_(model[2].weight)
    assert ((diagnosis := diagnose(model, BATCH)).verdict, diagnosis.culprit) == ("saturated", "2")


def test_table_page_and_plot():
    model = nn.Sequential()
    model.add_module("<b>$x^", nn.Linear(256, 8))
    model[0].weight.data.fill_(math.pi)
    diagnosis = diagnose(model, BATCH)
    assert str(diagnosis).splitlines()[-1].startswith("symmetric at <b>$x^: ")
    assert "<b>" not in diagnosis._repr_html_()
    (ax,) = (figure := diagnosis.plot(Figure().subplots())).axes
    figure.draw_without_rendering()
    row = diagnosis.layers[0]
    assert [list(line.get_ydata()) for line in ax.lines[:2]] == [
        [row.variance],
        [row.gradient_variance],
    ]


def test_refusals():
    with pytest.raises(TypeError, match=r"initfast\.torch\.diagnose\(model, batch\)"):
        initfast.diagnose(two_layers(), BATCH)
    with pytest.raises(ValueError, match="materialize first"):
        diagnose(init.defer(two_layers, seed=0), BATCH)
    with pytest.raises(ValueError, match="lazy layers"):
        diagnose(nn.LazyLinear(3), BATCH)
