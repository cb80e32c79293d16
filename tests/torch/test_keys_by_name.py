"""`defer(keys="name")`: a tensor's values depend on the seed, its name and its own code alone."""

import copy
import math

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor

import initfast
from initfast.torch import defer, initialize, materialize
from initfast.torch._lazy.geometry import Geometry

from .support import DECODER, MODELS, assert_identical, eager, tensors_of
from .test_initialize import KEY, drawn_with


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
    "over NumPy's": lambda: torch.from_numpy(np.ones(3, np.float32)).clone().mul_(torch.rand(3)),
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
        lambda w: torch.from_numpy(np.ones(3, np.float32)).normal_(),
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


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "derive",
    [
        lambda model, layer: model.register_buffer("first", layer.weight.detach().clone()),
        lambda model, layer: model.register_buffer("first", layer.weight.detach().double()),
        lambda model, layer: setattr(model, "first", nn.Parameter(layer.weight.detach().norm(1))),
        lambda model, layer: setattr(model, "first", copy.deepcopy(layer)),
    ],
)
def test_what_is_made_from_a_weight_does_not_take_its_name(derive, dtype):
    def build(derive):
        derive(model := nn.Module(), layer := nn.Linear(4, 4))
        model.layer = layer
        return model.to(dtype)

    alone = by_name(lambda: build(lambda *_: None))
    assert_identical(by_name(lambda: build(derive)).layer.weight, alone.layer.weight)


def test_a_tensor_that_lends_only_its_shape_does_not_count():
    def build(draws):
        model = nn.Linear(4, 4)
        for _ in range(draws):
            nn.init.normal_(model.weight)
        model.signs = nn.Parameter(torch.randint_like(model.weight, 9))
        return model

    assert_identical(by_name(lambda: build(0)).signs, by_name(lambda: build(1)).signs)


def test_initialize_inside_a_build_names_only_its_own_draws():
    def block():
        return initialize(nn.Linear(4, 4), {"bias": initfast.normal}, seed=0)

    model = by_name(lambda: nn.Sequential(block(), block()), seed=5)
    expected = by_name(lambda: nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)), seed=5)
    for layer, plain in zip(model, expected, strict=True):
        assert_identical(layer.weight, plain.weight)
        assert_identical(layer.bias, drawn_with(initfast.normal, 4, KEY.child("bias")))


def test_parts_of_one_storage_have_their_own_names():
    def build():
        flat = torch.empty(2, 4)
        nn.init.normal_(flat[0]), flat[1].copy_(torch.randn(4))
        return nn.ParameterDict([("a", flat[0]), ("b", flat[1])])

    for name, tensor in by_name(build).items():
        assert_identical(tensor, drawn_with(initfast.normal, 4, KEY.child(name)))


def test_the_tensors_inside_a_wrapper_get_different_keys():
    model = by_name(lambda: nn.ParameterList([TwoTensor(torch.randn(4), torch.randn(4))]))
    assert not torch.equal(model[0].a, model[0].b)


def layers(names):
    return nn.ModuleDict([(name, nn.Linear(4, 4)) for name in names])


def blocks(names, axis=0):
    parts = torch.empty(12, 12).split(4, axis)
    return nn.ParameterDict([(n, part.normal_()) for n, part in zip(names, parts, strict=False)])


def perturbed(model):
    weights = [weight.data for weight in model.parameters()]
    noise = torch._foreach_mul([torch.randn_like(weight) for weight in weights], 0.1)
    torch._foreach_add_(weights, noise)
    return model


def flattened(model):
    vector = nn.utils.parameters_to_vector(model.parameters())
    nn.utils.vector_to_parameters(vector, model.parameters())
    return perturbed(model)


def with_lists_of_scalars(model):
    weights = [weight.data for weight in model.parameters()]
    noise = torch._foreach_pow(2.0, [torch.rand_like(weight) for weight in weights])
    torch._foreach_addcmul_(weights, noise, noise, [0.5] * len(weights))
    return model


def with_a_copied_block(names):
    flat = torch.empty(3, 4)
    flat[2].copy_(flat[1].normal_()), flat[0].normal_()
    return nn.ParameterDict([*zip(names, flat[2 - len(names) :], strict=False), ("c", flat[2])])


def with_snapshot(names, replace):
    layer = nn.Linear(4, 4)
    model = nn.ModuleDict(
        [(name, layer if name == "b" else copy.deepcopy(layer)) for name in names]
    )
    replace(layer, layer.weight.data * 0.5 / 2)
    return model


def with_derived(names, derive):
    model = layers("b")
    if "a" in names:
        model.a = nn.Parameter(derive(model.b.weight.data))
    return model


SHARING = {
    "foreach": lambda names: perturbed(layers(names)),
    "one vector": lambda names: flattened(layers(names)),
    "lists of scalars": lambda names: with_lists_of_scalars(layers(names)),
    "a copied block": with_a_copied_block,
    "columns": lambda names: blocks(names, 1),
    "cast rows": lambda names: blocks(names).double(),
    "copied rows": lambda names: copy.deepcopy(blocks(names)),
    "new data": lambda names: with_snapshot(names, lambda m, w: setattr(m.weight, "data", w)),
    "a new parameter": lambda names: with_snapshot(
        names, lambda m, w: setattr(m, "weight", nn.Parameter(w))
    ),
    "a cast copy": lambda names: with_derived(names, torch.Tensor.bfloat16),
    "a view": lambda names: with_derived(names, lambda w: w[:2]),
}


@pytest.mark.parametrize("name", SHARING)
def test_tensors_that_share_an_operation_or_memory_keep_their_own_draws(name):
    alone, beside = (tensors_of(by_name(lambda n=n: SHARING[name](n))) for n in ("b", "ab"))
    assert len(alone) < len(beside)
    for path, tensor in alone.items():
        assert_identical(beside[path], tensor, path)


def test_the_numpy_interface_takes_the_key_of_the_tensor_that_it_fills():
    def build(fill):
        return lambda: nn.ParameterList([fill(torch.empty(4, 4))])

    for scheme in initfast.he_normal, initfast.orthogonal, initfast.truncated_normal:
        (weight,) = by_name(build(lambda w, scheme=scheme: scheme(out=w)))
        assert_identical(weight, drawn_with(scheme, (4, 4), KEY.child("0")))
    for fill in lambda w: initfast.normal(size=4), lambda w: initfast.normal(out=w.numpy()):
        with pytest.raises(RuntimeError, match="with keys by name"):
            by_name(build(fill))


def test_initialize_inside_a_build_keeps_a_padding_row():
    rules = {nn.Embedding: initfast.normal}
    model = by_name(lambda: initialize(nn.Embedding(4, 4, padding_idx=1), rules, seed=0), seed=5)
    assert model.weight.bool().all(1).tolist() == [True, False, True, True]


@given(*[st.tuples(st.integers(0, 5), st.integers(1, 3), st.integers(0, 5), st.booleans())] * 2)
def test_views_meet_exactly_when_they_share_an_element(first, second):
    numbers = torch.arange(36).view(6, 6)
    a, b = (
        (numbers.T if is_turned else numbers)[top::step, left : left + 2]
        for top, step, left, is_turned in (first, second)
    )
    assert Geometry.of(a).meets(Geometry.of(b)) == np.isin(a, b).any()
