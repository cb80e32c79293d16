"""Released seeds give the released weights, through every part of the adapter."""

import pytest
import torch
from torch import nn

import initfast
import initfast.torch as init

from ..golden import assert_pinned, assert_pinned_to_rounding
from .support import eager, tensors_of
from .test_keys_by_name import SHARING, by_name

CALLS = {
    "uniform_": [(), (-0.3, 0.7), (-0.0, -0.0)],
    "normal_": [(), (0.25, 0.02), (-0.0, 0.0)],
    "trunc_normal_": [(), (0, 0.02), (0, 0.02, -0.06, 0.06), (1, 2, 0.5, 9)],
    "xavier_uniform_": [(), (5 / 3,)],
    "xavier_normal_": [(), (0.7,)],
    "kaiming_uniform_": [(), (5**0.5,), (0, "fan_out", "tanh"), (None, "FAN_IN")],
    "kaiming_normal_": [(), (0.2, "fan_out"), (0, "fan_in", "selu"), (0, "fan_in", "conv2d")],
    "sparse_": [(0.07,), (0.5, 0.3)],
    "constant_": [(0.3,), (-0.0,)],
    "ones_": [()],
    "zeros_": [()],
    "eye_": [()],
    "dirac_": [(), (2,)],
}
DTYPES = [torch.float64, torch.float32, torch.float16, torch.bfloat16]


def raw(tensor):
    return tensor.detach().contiguous().flatten().view(torch.uint8).numpy().tobytes()


@pytest.mark.parametrize("name", CALLS)
def test_functions(name):
    shape = (100, 37) if name in ("sparse_", "eye_") else (38, 21, 3, 2)
    complex_too = "normal" in name and "trunc" not in name
    torch.manual_seed(7)
    tensors = [
        getattr(init, name)(torch.empty(shape, dtype=dtype), *arguments)
        for arguments in CALLS[name]
        for dtype in DTYPES + [torch.complex64] * complex_too
    ]
    assert_pinned(f"torch.{name}", map(raw, tensors))


def test_explicit_generator():
    generator = torch.Generator().manual_seed(2**40 + 7)
    tensors = [init.normal_(torch.empty(300), generator=generator) for _ in range(2)]
    assert_pinned("torch.generator", map(raw, tensors))


def test_orthogonal():
    torch.manual_seed(7)
    for shape in (5, 3, 2), (9, 4), (150, 170):
        matrix = init.orthogonal_(torch.empty(shape, dtype=torch.float64), -1.5)
        assert_pinned_to_rounding(f"torch.orthogonal_{shape}", matrix.numpy())


class Edited(nn.Module):
    """Every route to a draw, and the edits that model code makes afterwards."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(203, 128, padding_idx=5)
        self.fused = nn.Linear(128, 384, dtype=torch.bfloat16)
        self.head = nn.Linear(128, 203, bias=False)
        self.head.weight = self.embedding.weight
        self.positions = nn.Parameter(torch.randn(1, 200, 128) * 0.01)
        self.gate = nn.Parameter(torch.rand(7, dtype=torch.float64) + 1)
        self.noise = nn.Parameter(torch.randn_like(self.positions).half())
        self.shifted = nn.Parameter(torch.normal(1, 0.1, (33,)))
        self.register_buffer("order", torch.randperm(9))
        self.token = nn.Parameter(nn.init.trunc_normal_(torch.empty(300, 70), std=0.5))
        for part in self.fused.weight.chunk(3):
            nn.init.xavier_uniform_(part)
        self.fused.weight.data.mul_(0.37)[:, 3:9].normal_(0, 0.05)


MODELS = {
    "edited": Edited,
    "transformer": lambda: nn.Transformer(64, 4, 2, 2, 300, batch_first=True),
    "recurrent": lambda: nn.ModuleList([nn.LSTM(70, 90, 2), nn.GRUCell(5, 6)]),
    "convolutions": lambda: nn.Sequential(
        nn.Conv2d(64, 96, 3, groups=2), nn.BatchNorm2d(96), nn.ConvTranspose3d(8, 16, 3)
    ).to(torch.bfloat16),
}


def under_fast_init(build):
    return eager(build, seed=7)


def deferred(build):
    return init.materialize(init.defer(build, seed=7))


@pytest.mark.parametrize("route", [under_fast_init, deferred])
@pytest.mark.parametrize("name", MODELS)
def test_models(name, route):
    assert_pinned(f"torch.model.{name}", map(raw, tensors_of(route(MODELS[name])).values()))


def test_keys_by_name():
    model = init.materialize(init.defer(Edited, seed=2**80 + 7, keys="name"))
    assert_pinned("torch.name.defer", map(raw, tensors_of(model).values()))
    rules = {
        nn.Linear: initfast.xavier_uniform,
        "positions": lambda w: w.mul_(0.5).add_(torch.randn_like(w)),
        "fused.*": nn.init.normal_,
    }
    init.initialize(model, rules, seed=7)
    assert_pinned("torch.name.rules", map(raw, tensors_of(model).values()))


@pytest.mark.parametrize("name", sorted(set(SHARING) - {"lists of scalars"}))  # pow varies by CPU
def test_keys_of_draws_that_travel(name):
    model = by_name(lambda: SHARING[name]("ab"), seed=7)
    assert_pinned(f"torch.name.{name}", map(raw, tensors_of(model).values()))
