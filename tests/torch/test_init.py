import inspect
import math
import warnings
import weakref

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from scipy import stats
from torch._subclasses import FakeTensorMode

import initfast
import initfast.torch as init
from initfast._engine import target

from ..support import DTYPES, cases, keys, run_python, views
from .support import assert_identical

PUBLIC = [name for name in torch.nn.init.__all__ if name.endswith("_")] + ["calculate_gain"]
RANDOM = [
    ("uniform_", (-0.5, 2)),
    ("normal_", (1, 0.5)),
    ("trunc_normal_", (0.1, 0.5, -0.25, 1)),
    ("xavier_uniform_", (2,)),
    ("xavier_normal_", ()),
    ("kaiming_uniform_", (5**0.5,)),
    ("kaiming_normal_", (0, "FAN_OUT", "tanh")),
    ("orthogonal_", (-2,)),
    ("sparse_", (0.07, 0.5)),
]
FIXED = [("constant_", (0.3,)), ("constant_", (-0.0,)), ("ones_", ()), ("zeros_", ()), ("eye_", ())]


def seeded(name, tensor, *args):
    return getattr(init, name)(tensor, *args, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("name", PUBLIC)
def test_signature_is_torchs(name):
    def summary(module):
        parameters = inspect.signature(getattr(module, name)).parameters.values()
        return [(p.name, p.kind, p.default) for p in parameters]

    assert summary(init) == summary(torch.nn.init)


@pytest.mark.parametrize(
    ("name", "args", "dtype"),
    [(*call, torch.float32) for call in RANDOM]
    + [
        (*call, torch.complex64)
        for call in RANDOM
        if call[0] not in ("trunc_normal_", "orthogonal_")
    ],
)
def test_distribution_is_torchs(name, args, dtype):
    shape = (300, 900) if name == "sparse_" else (300, 100, 3, 3)
    torch.manual_seed(1)
    ours = getattr(init, name)(torch.empty(shape, dtype=dtype), *args)
    stock = getattr(torch.nn.init, name)(torch.empty(shape, dtype=dtype), *args)
    for part in (torch.real, torch.imag) if dtype.is_complex else (torch.real,):
        assert stats.ks_2samp(part(ours).ravel(), part(stock).ravel()).pvalue > 1e-4
        assert part(ours).std().item() == pytest.approx(part(stock).std().item(), rel=0.008)
    assert torch.equal((ours == 0).sum(0), (stock == 0).sum(0)) or name != "sparse_"


@pytest.mark.parametrize(("name", "args"), FIXED)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.int32, torch.complex64])
@pytest.mark.parametrize("shape", [(3, 5), (4100, 4100)])
def test_fixed_values_are_torchs(name, args, dtype, shape):
    ours, stock = (torch.full(shape, 7, dtype=dtype) for _ in range(2))
    assert getattr(init, name)(ours, *args) is ours
    assert_identical(ours, getattr(torch.nn.init, name)(stock, *args))


@pytest.mark.parametrize("count", [4, 2**21])
def test_constants_of_other_types_are_torchs(count):
    for value in torch.nn.Parameter(torch.tensor(0.5)), 2**60 + 2**36 + 1, True, np.float16(0.1):
        ours = init.constant_(torch.zeros(count), value)
        assert_identical(ours, torch.nn.init.constant_(torch.zeros(count), value))
        assert not ours.requires_grad
    with pytest.raises(RuntimeError, match="0-dimension"):
        init.constant_(torch.zeros(count), torch.ones(1))


def test_lazily_negated_view():
    assert_identical(
        seeded("uniform_", torch._neg_view(torch.empty(9)), 1, 2).resolve_neg(),
        seeded("uniform_", torch.empty(9), 1, 2),
    )


def test_dirac_is_torchs():
    for shape, groups in ((6, 2, 4), 2), ((2, 5, 3, 3), 1), ((4, 1, 1, 2, 3), 4), ((99, 70, 4), 3):
        stock = torch.nn.init.dirac_(torch.ones(shape), groups)
        assert_identical(init.dirac_(torch.ones(shape), groups), stock)


def outcome(function, make, args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            function(make(), *args)
        except Exception as error:
            return type(error), str(error)
    return [(warning.category, str(warning.message)) for warning in caught]


def made_in_inference_mode():
    with torch.inference_mode():
        return torch.ones(4, 4)


ODD_TENSORS = [
    lambda: torch.ones(()),
    lambda: torch.ones(4),
    lambda: torch.ones(4, 4, 4),
    lambda: torch.ones(0, 0),
    lambda: torch.ones(0, 4),
    lambda: torch.ones(4, 0),
    lambda: torch.ones(4, 4, device="meta"),
    lambda: torch.ones(4, 4, dtype=torch.int64),
    lambda: torch.ones(4, 4, dtype=torch.complex64),
    lambda: torch.ones(4, 1).expand(4, 4),
    made_in_inference_mode,
    lambda: torch._efficientzerotensor(4, 4),
]
ODD_CALLS = [
    ("uniform_", (1, 0)),
    ("uniform_", (0, 1e39)),
    ("uniform_", (-3e38, 3e38)),
    ("uniform_", ("0", 1)),
    ("uniform_", (0, 1, "generator")),
    ("uniform_", (0, 1e-60)),
    ("normal_", (0, -1)),
    ("normal_", (0, math.nan)),
    ("normal_", (math.inf, 1e39)),
    ("normal_", (torch.tensor(1.0), np.float32(2))),
    ("trunc_normal_", (0, 1, 5, 6)),
    ("trunc_normal_", (0, 1, 2, 1)),
    ("trunc_normal_", (0, 0)),
    ("xavier_uniform_", (-1,)),
    ("xavier_normal_", (torch.tensor(2.0),)),
    ("kaiming_normal_", (0, "fan_avg")),
    ("kaiming_normal_", (0, "fan_in", "gelu")),
    ("kaiming_uniform_", (True,)),
    ("constant_", (1e39,)),
    ("dirac_", (3,)),
    ("sparse_", (2,)),
    ("sparse_", (0.5, -1)),
]


@pytest.mark.parametrize(
    ("name", "args", "make"),
    [(*call, make) for call in [*RANDOM, *FIXED, ("dirac_", ())] for make in ODD_TENSORS]
    + [(*call, lambda: torch.ones(4, 4)) for call in ODD_CALLS],
)
def test_errors_and_warnings_are_torchs(name, args, make):
    ours, stock = (outcome(getattr(module, name), make, args) for module in (init, torch.nn.init))
    assert ours == stock


@pytest.mark.parametrize(("name", "args"), RANDOM)
def test_each_call_draws_128_bits(name, args):
    torch.manual_seed(0)
    first, second = (getattr(init, name)(torch.empty(20, 30), *args) for _ in range(2))
    assert not torch.equal(first, second)
    assert_identical(first, seeded(name, torch.empty(20, 30), *args))
    twin = torch.Generator().manual_seed(0)
    torch.empty(4, dtype=torch.int64).random_(generator=twin)
    assert torch.equal(torch.get_rng_state(), twin.get_state())


def test_key_is_the_generators_next_two_words():
    words = torch.empty(2, dtype=torch.int64)
    low, high = words.random_(-(2**63), None, generator=torch.Generator().manual_seed(0)).tolist()
    key = initfast.Key.from_bits(high % 2**64 << 64 | low % 2**64)
    expected = torch.from_numpy(initfast.normal(size=(5, 7), rng=key))
    assert_identical(seeded("normal_", torch.empty(5, 7)), expected)


@pytest.mark.parametrize(("name", "args"), RANDOM)
@pytest.mark.parametrize("dtype", [*DTYPES[2:], "float8_e4m3fnuz"])
def test_narrow_types_and_strides(name, args, dtype):
    dtype = getattr(torch, dtype)
    plain = seeded(name, torch.empty(30, 20, dtype=dtype), *args)
    assert_identical(seeded(name, torch.empty(20, 60, dtype=dtype).T[::2], *args), plain)
    wide = seeded(name, torch.empty(30, 20), *args)
    torch.testing.assert_close(plain.float(), wide, rtol=2 * torch.finfo(dtype).eps, atol=0.002)


@pytest.mark.parametrize(("name", "args"), RANDOM + FIXED)
def test_autograd_notices_the_write(name, args, monkeypatch):
    monkeypatch.setattr(init._init, "_LARGE_BYTES", 0)
    weight = torch.nn.Parameter(torch.ones(11, 10))
    loss = (weight * weight).sum()
    assert getattr(init, name)(weight, *args) is weight
    assert weight.is_leaf
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    assert weight.untyped_storage().resizable()  # as FSDP needs


def test_freed_storage_is_refused():
    tensor = torch.ones(8, 8)[2:]
    tensor.untyped_storage().resize_(0)
    for fill in init.normal_, lambda out: initfast.normal(out=out):
        with pytest.raises(ValueError, match="freed"):
            fill(tensor)


def test_tensors_without_values_draw_nothing():
    before = torch.get_rng_state()
    assert init.orthogonal_(init.normal_(torch.empty(2**20, 2**20, device="meta"))).is_meta
    with FakeTensorMode():
        init.kaiming_uniform_(torch.empty(2**20, 2**20))
    assert torch.equal(torch.get_rng_state(), before)


def tensor_view(view, memory):
    dtype, size = getattr(torch, view.dtype.name), view.dtype.itemsize
    strides = [stride // size for stride in view.strides]
    return memory.view(dtype).as_strided(view.shape, strides, view.offset // size)


@given(views(host=False, reversible=False), cases, keys)
def test_tensor_as_out(view, case, key):
    memory, _ = view.allocate()
    out = tensor_view(view, torch.from_numpy(memory))
    assert case(view.whole, out=out, region=view.region, rng=key, dtype=out.dtype) is out
    np.testing.assert_array_equal(memory, view.expected(case, key))


class Elsewhere(torch.Tensor):
    """A tensor that only `copy_` can reach, as on a device with no kernel."""

    largest_copy = 0

    @staticmethod
    def __new__(cls, inner):
        tensor = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
        tensor.inner = inner
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        if func is torch.ops.aten.copy_.default:
            cls.largest_copy = max(cls.largest_copy, args[1].numel())
        return cls(func(args[0].inner, *args[1:]))


def test_other_devices_get_the_same_bits_through_bounded_staging(monkeypatch):
    monkeypatch.setattr(target, "STAGED_VALUES", 1000)
    for shape in (3, 2500), (70, 9, 11), ():
        tensor = seeded("trunc_normal_", Elsewhere(torch.empty(shape, dtype=torch.bfloat16)))
        assert_identical(tensor.inner, seeded("trunc_normal_", torch.empty_like(tensor.inner)))
    assert Elsewhere.largest_copy == 1000


def test_structured_schemes_into_a_tensor():
    for scheme in initfast.dirac, initfast.delta_orthogonal, initfast.orthogonal:
        out = torch.nn.Parameter(torch.ones(6, 4, 3, 3).to(memory_format=torch.channels_last))
        assert scheme(out=out, rng=0) is out
        assert_identical(out, torch.from_numpy(scheme(out.shape, rng=0)))
    eye = initfast.identity(out=torch.ones(3, 3, dtype=torch.float8_e5m2))
    assert torch.equal(eye.float(), torch.eye(3))
    with pytest.raises(TypeError, match="out="):
        initfast.xavier_uniform(torch.empty(3, 3))
    with pytest.raises(TypeError, match="out's dtype"):
        initfast.xavier_uniform(out=torch.empty(3, 3, dtype=torch.int32))


def test_a_tensor_given_as_a_parameter_is_not_kept():
    old = torch.nn.Linear(3, 3)
    init.normal_(torch.empty(3), std=old.weight.std())
    init.xavier_uniform_(torch.empty(3, 3), gain=old.weight.std())
    old = weakref.ref(old.weight)
    assert old() is None


def test_orthogonal_in_a_forked_child():
    output = run_python("""
        import os, signal, torch, initfast.torch as init
        tensor = init.orthogonal_(torch.ones(600, 600) * 2)
        if os.fork() == 0:
            signal.alarm(20)
            init.orthogonal_(tensor), init.sparse_(tensor, 0.5)
            os._exit(0)
        print(os.wait()[1])
    """)
    assert output.strip() == "0"


def test_loaded_tensors_are_kept_while_transformers_guards_them(tmp_path):
    class Model(transformers.PreTrainedModel):
        config_class = transformers.BertConfig

        def __init__(self, config, with_head=True):
            super().__init__(config)
            self.body = torch.nn.Linear(4, 4)
            self.head = torch.nn.Linear(4, 4) if with_head else None
            self.post_init()

        def _init_weights(self, module):
            for parameter in self.parameters():
                init.normal_(parameter, 100, 1), init.uniform_(parameter, 99, 101)

    saved = Model(transformers.BertConfig(), with_head=False)
    init.zeros_(saved.body.weight)
    saved.save_pretrained(tmp_path)
    model = Model.from_pretrained(tmp_path)
    assert not model.body.weight.any() and model.head.weight.min() > 99
    assert init.ones_(model.body.weight).all()
