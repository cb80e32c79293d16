import copy
import functools
import inspect
import math

import peft
import pytest
import torch
import transformers
from torch import nn

import initfast
import initfast.torch as init
from initfast.torch import defer, describe, materialize

from .support import MODELS, NanoGPT, eager, tensors_of, two_layers

both_ways = pytest.mark.parametrize(
    "make", [eager, functools.partial(defer, seed=0)], ids=["real", "deferred"]
)


def findings(model):
    return [(each.kind, *each.names) for each in describe(model).findings]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_a_real_model_is_measured(dtype):
    model = eager(
        lambda: nn.Sequential(NanoGPT(), nn.Conv2d(300, 400, 2, groups=2), nn.BatchNorm1d(3))
    ).to(dtype)
    model[1].to(memory_format=torch.channels_last).weight.data.add_(30)
    description = describe(model)
    assert set(description) == set(tensors_of(model))
    for name, tensor in tensors_of(model).items():
        entry, values = description[name], tensor.detach().double()
        assert (
            entry[:2] == (tensor.shape, tensor.dtype) and entry.distribution is entry.source is None
        )
        assert entry.mean == pytest.approx(values.mean().item(), abs=1e-5)
        assert entry.std == pytest.approx(values.std(correction=0).item(), rel=1e-4)
    assert description["1.weight"].ratio == pytest.approx(
        description["1.weight"].std * math.sqrt(600)
    )
    assert description["0.head.weight"].ties == ("0.embedding.weight",)


WRITES = {
    "uniform(-0.0442, 0.0442)": lambda w: w,
    "normal(1, 0.5) * -3 + 2": lambda w: nn.init.normal_(w, 1, 0.5).data.mul_(-3).add_(2),
    "truncated_normal(0, 1, -0.5 to 2)": lambda w: nn.init.trunc_normal_(w, 0, 1, -0.5, 2),
    "normal(0, 2), in part constant(5)": lambda w: nn.init.normal_(w, 0, 2).data[:200].fill_(5),
    "normal(0, 1), clamped": lambda w: nn.init.normal_(w).data.clamp_(-0.5, 1),
    "orthogonal(3)": lambda w: init.orthogonal_(w, 3),
    "sparse(0.75, 0.1)": lambda w: init.sparse_(w, 0.75, 0.1),
    "identity(2)": lambda w: initfast.identity(out=w, gain=2),
}


@pytest.mark.parametrize("words", WRITES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_deferred_model_is_read_from_its_record(words, dtype, drawn):
    model = defer(lambda: nn.Linear(512, 2048, bias=False), seed=0)
    WRITES[words](model.weight)
    entry = describe(model.to(dtype))["weight"]
    assert entry.distribution == words and sum(drawn) < model.weight.numel() / 3
    values = materialize(model).weight.double()
    assert entry.mean == pytest.approx(values.mean().item(), abs=0.005 * entry.std)
    assert entry.std == pytest.approx(values.std().item(), rel=0.006)


def test_the_source_is_the_line_in_the_models_code():
    def build():
        layer = nn.Linear(4, 4)
        nn.init.orthogonal_(layer.weight)
        return layer

    description, first = describe(defer(build, seed=0)), inspect.getsourcelines(build)[1]
    assert description["bias"].source == (__file__, first + 1)
    assert description["weight"].source == (__file__, first + 2)
    assert description["weight"].distribution == "computed from normal(0, 1)"
    assert description["weight"].std == pytest.approx(0.5, abs=0.05)


def test_a_70_billion_model_fits_a_screen_and_shows_an_outlier(drawn):
    config = transformers.LlamaConfig(
        hidden_size=8192, intermediate_size=28672, num_hidden_layers=80
    )
    model = defer(lambda: transformers.LlamaForCausalLM(config), seed=0)
    model.model.layers[31].mlp.up_proj.weight.data.mul_(100)
    lines = str(describe(model)).splitlines()
    assert len(lines) < 20 and lines[-1] == "no findings" and max(drawn) < 2**15
    (line,) = (line for line in lines if "up_proj" in line)
    assert line.startswith("model.layers.{0-79}.mlp.up_proj.weight") and "0.02 to 2" in line


def test_names_stay_text_in_a_notebook():
    model = nn.ModuleDict({"<script>": nn.Linear(2, 2)})
    nn.init.ones_(model["<script>"].weight)
    page = describe(model)._repr_html_()
    assert "<script>" not in page and page.count("&lt;script&gt;") == 3


def edited(edit, build=two_layers):
    def run():
        model = build()
        with torch.no_grad():
            edit(model)
        return model

    return run


def wide():
    return nn.Sequential(nn.Linear(700, 700), nn.Linear(700, 700))


def reseeded():
    return nn.Sequential(*((torch.manual_seed(0), nn.Linear(9, 9))[1] for _ in range(2)))


def zero_all(model):
    for parameter in model.parameters():
        parameter.zero_()


FAULTS = {
    "NaN": (edited(lambda m: m[1].bias[2].fill_(math.nan)), [("not_finite", "1.bias")]),
    "infinity": (
        edited(lambda m: m[0].weight[5].fill_(math.inf), wide),
        [("not_finite", "0.weight")],
    ),
    "overflow": (
        lambda: edited(lambda m: m[0].weight.normal_(0, 1e5), wide)().half(),
        [("not_finite", "0.weight")],
    ),
    "constant": (edited(lambda m: m[1].weight.fill_(0.1), wide), [("symmetric", "1.weight")]),
    "one row repeated": (
        edited(lambda m: m[0].weight.copy_(torch.randn(700)), wide),
        [("symmetric", "0.weight")],
    ),
    "one column of a Conv1D": (
        edited(lambda m: m.weight.copy_(torch.randn(9, 1)), lambda: transformers.Conv1D(8, 9)),
        [("symmetric", "weight")],
    ),
    "all zeros": (edited(zero_all), [("symmetric", "0.weight", "1.weight")]),
    "copies": (
        lambda: nn.Sequential(a := nn.Conv2d(4, 8, 3), copy.deepcopy(a)),
        [("duplicate", "0.weight", "1.weight")],
    ),
    "seeded twice": (reseeded, [("duplicate", "0.weight", "1.weight")]),
}


@both_ways
@pytest.mark.parametrize("name", FAULTS)
def test_faults_are_found(name, make):
    build, expected = FAULTS[name]
    assert findings(make(build)) == expected
    assert all(each.names[0] in each.message for each in describe(make(build)).findings)


def test_unwritten_tensors_of_a_deferred_model():
    def build():
        model = two_layers()
        model.router_bias = nn.Parameter(torch.empty(4))
        model.experts = nn.Parameter(torch.empty(4, 600, 600))
        model.experts.data[:3].normal_()
        return model

    assert findings(defer(build, seed=0)) == [("unwritten", "router_bias", "experts")]


def with_tables():
    model = two_layers()
    angles = torch.arange(50.0)[:, None] * 1e4 ** -torch.linspace(0, 1, 32)
    for name in "ab":
        model.register_buffer(f"mask_{name}", torch.full((9, 9), -math.inf).triu(1))
        model.register_buffer(f"rotary_{name}", angles.cos())
        model.add_module(f"positions_{name}", nn.Embedding.from_pretrained(angles.sin()))
        model.add_module(f"identity_{name}", nn.Conv2d(3, 12, 3))
        nn.init.dirac_(getattr(model, f"identity_{name}").weight)
        model.add_module(f"norm_{name}", nn.LayerNorm((4, 4)))
        model.add_module(f"blur_{name}", nn.Conv2d(4, 4, 3, groups=4))
        nn.init.constant_(getattr(model, f"blur_{name}").weight, 1 / 9)
        ramp = torch.linspace(0, 1, 512).view(1, 1, -1)
        model.register_parameter(f"mix_{name}", nn.Parameter(ramp))
        decays = torch.arange(1.0, 17).log().repeat(2, 64, 1)
        model.register_parameter(f"decays_{name}", nn.Parameter(decays))
    model.scale = nn.Embedding.from_pretrained(torch.ones(4, 16))
    model.upsampler = nn.Conv1d(4, 32, 3)
    nn.init.zeros_(model.upsampler.weight).data[:, :, 1] = torch.eye(4).repeat(8, 1)
    nn.init.zeros_(model[1].weight)
    return model


MEANT = MODELS | {
    "tables, masks and a zero head": with_tables,
    "LoRA": lambda: peft.get_peft_model(
        MODELS["LlamaForCausalLM"](),
        peft.LoraConfig(target_modules=["q_proj"], modules_to_save=["down_proj"]),
    ),
}


@both_ways
@pytest.mark.parametrize("name", MEANT)
def test_no_false_alarms(name, make):
    assert findings(make(MEANT[name])) == []


def test_storages_can_still_be_resized_as_fsdp_does():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(200, 200), nn.Linear(3, 3).double())
    model[1].weight.data[:] = model[1].weight.data[0].clone()
    init.describe(model)
    assert all(each.untyped_storage().resizable() for each in model.parameters())
