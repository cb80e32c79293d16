"""Whatever is done to a deferred model acts as on the eager one, or raises."""

import copy
import gc
import io
import pickle
import warnings

import accelerate
import numpy as np
import peft
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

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

GPT2 = MODELS["GPT2LMHeadModel"]
TOKENS = torch.arange(20).view(2, 10)


def swap_and_copy(model):
    model[0].weight, model[1].weight = model[1].weight, model[0].weight
    return copy.deepcopy(model)


def train(model):
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        model(torch.ones(6)).square().sum().backward()
        optimizer.step()


def reloaded(model):
    torch.save(model.state_dict(), file := io.BytesIO())
    other = two_layers()
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    return other


LAZY_EDITS = {
    "zeros_": lambda m: nn.init.zeros_(m[0].weight),
    "apply": lambda m: m.apply(lambda each: getattr(each, "reset_parameters", int)()),
    "scaled data": lambda m: m[0].weight.data.mul_(2),
    "assigned row": lambda m: m[0].weight.data.__setitem__(0, 7),
    "assigned data": lambda m: setattr(m[0].weight, "data", m[1].weight.data.T.tanh() * 3),
    "the core": lambda m: initfast.he_normal(out=m[0].weight, rng=3),
    "the adapter": lambda m: init.orthogonal_(m[0].weight),
    "truncated": lambda m: nn.init.trunc_normal_(m[0].weight, std=3),
    "orthogonal": lambda m: nn.init.orthogonal_(m[0].weight),
    "eye": lambda m: nn.init.eye_(m[0].weight),
    "casts": lambda m: m.half().float(),
    "new parameter": lambda m: setattr(m[0], "weight", nn.Parameter(torch.zeros_like(m[0].weight))),
    "swapped and copied": swap_and_copy,
    "tied": lambda m: setattr(m[0], "weight", m[1].weight),
    "through a state dict": lambda m: m.state_dict()["1.bias"].add_(1),
    "weight norm": lambda m: nn.utils.parametrizations.weight_norm(m[0]) and None,
}
EDITS = LAZY_EDITS | {
    "real data": lambda m: setattr(m[0].weight, "data", torch.ones(6, 6)),
    "real noise": lambda m: m[0].weight.data.add_(torch.linspace(0, 1, 36).view(6, 6)),
    "numpy": lambda m: np.negative(array := m[0].weight.detach().numpy(), out=array),
    "printed": lambda m: print(m[0].weight),
    "torch's sparse": lambda m: nn.init.sparse_(m[0].weight, 0.5),
    "pickled": lambda m: pickle.loads(pickle.dumps(m)),
    "saved": reloaded,
    "trained": train,
    "shared": lambda m: m.share_memory(),
}


def edited(model, edit):
    result = edit(model)
    return result if isinstance(result, nn.Module) else model


@pytest.mark.parametrize("name", EDITS)
def test_edits_after_the_build(name, drawn):
    torch.manual_seed(1)
    model = edited(defer(two_layers, seed=0), EDITS[name])
    assert name not in LAZY_EDITS or (not drawn and all(map(is_deferred, model.parameters())))
    with fast_init(seed=1):
        expected = edited(eager(two_layers), EDITS[name])
    assert_same_model(materialize(model), expected)
    assert all(tensor.data_ptr() for tensor in model.parameters())


def test_a_forward_pass_is_the_eager_one():
    assert_identical(defer(NanoGPT, seed=0)(TOKENS), eager(NanoGPT)(TOKENS))


def test_views_taken_earlier_see_the_materialized_memory():
    model = defer(two_layers, seed=0)
    state = model.state_dict()
    materialize(model)
    state["0.weight"][2].zero_()
    model[0].weight.data[3] = 5
    assert not model[0].weight[2].any()
    assert state["0.weight"][3].tolist() == [5] * 6
    assert not is_deferred(state["0.weight"])


def test_the_compiler_refuses_or_is_right():
    output = run_python("""
        import torch, initfast.torch as init
        model, x = init.defer(lambda: torch.nn.LayerNorm(8), seed=0), torch.arange(8.0)
        try:
            print(torch.allclose(torch.compile(model)(x), model(x), atol=1e-5))
        except RuntimeError as error:
            print("data pointer" in str(error))
        # An ordinary function compiles whole while the hooks are in place.
        doubled = torch.compile(lambda x: x.new_tensor([2.0]) * x, fullgraph=True, backend="eager")
        print(doubled(x)[1].item())
    """)
    assert output.split() == ["True", "2.0"]


def test_to_empty_is_refused_with_its_remedy():
    model = defer(two_layers, seed=0)
    for module in model, model[1]:
        with pytest.raises(RuntimeError, match=r"materialize\(model, device=...\) in its place"):
            module.to_empty(device="cpu")
    assert_same_model(materialize(model), eager(two_layers))


def test_the_hooks_leave_with_the_last_deferred_tensor():
    output = run_python("""
        import sys, torch, initfast.torch as init
        owners = torch.Tensor, torch.UntypedStorage, torch.nn.Module, torch.nn.init
        def state():
            return [dict(vars(owner)) for owner in owners], list(sys.meta_path), torch.compile
        before, model = state(), init.defer(lambda: torch.nn.Linear(3, 3), seed=0)
        print(state() == before)
        init.materialize(model)
        print(state() == before)
    """)
    assert output.split() == ["False", "True"]


class Unwritten(nn.Module):
    def __init__(self):
        super().__init__()
        self.fine = nn.Linear(3, 3)
        self.small = nn.Parameter(torch.empty(1))
        self.large = nn.Parameter(torch.Tensor(300, 300))
        self.scaled = nn.Parameter(torch.empty(4) * 0)
        self.joined = nn.Parameter(torch.cat([torch.randn(3), torch.empty(2)]))
        for name, index in ("rows", np.s_[1:]), ("steps", np.s_[::2]), ("listed", [0, 1, 2, 4]):
            setattr(self, name, nn.Parameter(torch.empty(5, 3)))
            getattr(self, name).data[index] = 1
        self.by_numpy = nn.Parameter(torch.empty(4))
        self.by_numpy.detach().numpy()[1:] = 1
        self.register_buffer("buffer", torch.empty(7))
        self.register_buffer("counts", torch.empty(7, dtype=torch.long))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_unwritten_parameters_are_named_before_anything_is_allocated(dtype):
    model = defer(Unwritten, seed=0).to(dtype)
    names = "small, large, scaled, joined, rows, steps, listed, by_numpy"
    with pytest.raises(ValueError, match=f"nothing has written all of {names}\\. "):
        materialize(model)
    assert all(map(is_deferred, tensors_of(model).values()))
    materialize(model, unwritten="zeros")
    assert not any(each.any() for each in (model.small, model.large, model.buffer, model.counts))
    assert model.listed[:, 0].tolist() == [1, 1, 1, 0, 1]
    assert model.by_numpy.tolist() == [0, 1, 1, 1]


def test_loading_writes_the_unwritten():
    state = {
        name: torch.ones_like(t, device="cpu") + 0
        for name, t in eager(Unwritten).state_dict().items()
    }
    model = defer(Unwritten, seed=0)
    model.load_state_dict(state)
    assert all(tensor.eq(1).all() for tensor in tensors_of(materialize(model)).values())


def by_load_state_dict(model, file, assign):
    model.load_state_dict(safetensors.torch.load_file(file), strict=False, assign=assign)


def by_submodule(model, file):
    state = {
        k.removeprefix("transformer."): v for k, v in safetensors.torch.load_file(file).items()
    }
    model.transformer.load_state_dict(state, strict=False, assign=True)


def by_name(model, file):
    for name, value in safetensors.torch.load_file(file).items():
        accelerate.utils.set_module_tensor_to_device(model, name, "cpu", value=value)


def by_distributed_checkpoint(model, file):
    state = {
        name: value
        for name, value in model.state_dict().items()
        if "lm_head" not in name and "wpe" not in name
    }
    with warnings.catch_warnings(action="ignore"):
        dcp.load(state, storage_reader=dcp.HuggingFaceStorageReader(str(file.parent)))


LOADERS = {
    "copy": lambda model, file: by_load_state_dict(model, file, assign=False),
    "assign": lambda model, file: by_load_state_dict(model, file, assign=True),
    "assign to a submodule": by_submodule,
    "distributed checkpoint": by_distributed_checkpoint,
    "safetensors": lambda model, file: safetensors.torch.load_model(model, file, strict=False),
    "accelerate": lambda model, file: accelerate.load_checkpoint_in_model(model, str(file)),
    "accelerate by name": by_name,
    "accelerate with a device map": lambda model, file: accelerate.load_checkpoint_and_dispatch(
        model, str(file), device_map={"": "cpu"}
    ),
}


@pytest.mark.parametrize("loader", LOADERS)
def test_a_checkpoint_keeps_ties_and_only_the_rest_is_drawn(loader, tmp_path, drawn):
    expected, file = eager(GPT2, seed=1), tmp_path / "model.safetensors"
    expected.transformer.wpe = eager(GPT2).transformer.wpe
    state = {
        k: v for k, v in expected.state_dict().items() if "lm_head" not in k and "wpe" not in k
    }
    safetensors.torch.save_file(state, file, {"format": "pt"})
    drawn.clear()
    model = defer(GPT2, seed=0)
    LOADERS[loader](model, file)
    materialize(model)
    assert drawn == [expected.transformer.wpe.weight.numel()]
    assert model.lm_head.weight is model.transformer.wte.weight
    assert_same_model(model, expected)


def test_a_tied_tensor_that_is_loaded_under_both_names():
    state = {name: value.clone() for name, value in eager(NanoGPT, seed=1).state_dict().items()}
    model = defer(NanoGPT, seed=0)
    model.load_state_dict(state, assign=True)
    assert materialize(model).head.weight is model.embedding.weight

    model = defer(NanoGPT, seed=0)
    for name, value in state.items():
        accelerate.utils.set_module_tensor_to_device(model, name, "cpu", value=value)
    assert materialize(model).head.weight is model.embedding.weight

    state["head.weight"] += 1
    model = defer(NanoGPT, seed=0)
    model.load_state_dict(state, assign=True)
    assert_identical(materialize(model).head.weight, state["head.weight"])
    assert_identical(model.embedding.weight, state["embedding.weight"])


def test_safetensors_sees_ties(tmp_path):
    safetensors.torch.save_model(expected := eager(NanoGPT, seed=1), tmp_path / "file")
    safetensors.torch.load_model(model := defer(NanoGPT, seed=0), tmp_path / "file")
    assert_same_model(materialize(model), expected)


def test_a_tie_that_the_user_breaks_stays_broken():
    model = defer(NanoGPT, seed=0)
    model.head.weight = nn.Parameter(torch.zeros(203, 64))
    assert_identical(materialize(model).embedding.weight, eager(NanoGPT).embedding.weight)
    assert not model.head.weight.any()


@pytest.mark.parametrize("name", ["weight", "anchor"])
def test_a_weight_that_is_kept_after_a_load_stays(name):
    model = defer(two_layers, seed=0)
    fresh = model[0].weight
    model.load_state_dict(eager(two_layers, seed=1).state_dict(), assign=True)
    setattr(model[0], name, fresh)
    assert_identical(getattr(materialize(model)[0], name), eager(two_layers)[0].weight)


def filled(value, rows=203):
    return {"weight": torch.full((rows, 64), float(value))}


@pytest.mark.parametrize(
    ("then", "expected"),
    [
        (lambda m: m.head.load_state_dict(filled(2)), [1, 2]),
        (lambda m: m.head.weight.data.zero_(), [1, 0]),
        (lambda m: m.embedding.load_state_dict(filled(2), assign=True), [2, 2]),
        (lambda m: m.bfloat16().float(), [1, 1]),
    ],
)
def test_what_follows_a_load_into_one_owner_of_a_tie_is_not_lost(then, expected):
    model = defer(NanoGPT, seed=0)
    model.embedding.load_state_dict(filled(1), assign=True)
    then(model)
    materialize(model)
    assert [each.weight.unique().item() for each in (model.embedding, model.head)] == expected


@pytest.mark.parametrize("assign", [False, True])
def test_a_loader_that_changes_its_layer(assign):
    def adapt(layer, *_):
        layer.weight = nn.Parameter(torch.empty(9, 64))
        del layer.bias

    model = defer(NanoGPT, seed=0)
    model.head.bias = model.blocks[0][0].bias
    model.head.register_load_state_dict_pre_hook(adapt)
    state = {"embedding.weight": filled(1)["weight"], "head.weight": filled(2, 9)["weight"]}
    model.load_state_dict(state, strict=False, assign=assign)
    assert_identical(materialize(model).embedding.weight, filled(1)["weight"])
    assert_identical(model.head.weight, filled(2, 9)["weight"])


def test_a_load_reaches_whatever_shares_a_weight_but_not_a_clone():
    model, loaded = defer(two_layers, seed=0), eager(two_layers, seed=1)
    model[1].kept = nn.ParameterList([model[0].weight, model[0].weight.detach().clone()])
    model.load_state_dict(loaded.state_dict(), strict=False, assign=True)
    shared, cloned = materialize(model)[1].kept
    assert shared is model[0].weight
    assert_identical(shared, loaded[0].weight)
    assert_identical(cloned, eager(two_layers)[0].weight)


def test_a_loaded_tensor_is_copied_at_once():
    model, value = defer(two_layers, seed=0), torch.ones(6, 6)
    model.load_state_dict({"0.weight": value}, strict=False)
    value.zero_()
    assert materialize(model)[0].weight.eq(1).all()


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_resuming_with_an_optimizer_that_was_made_before_materialize(tmp_path):
    def step(model, optimizer):
        model(torch.ones(6)).square().sum().backward()
        optimizer.step(), optimizer.zero_grad()

    def state_of(*pair):
        return dict(zip(("model", "optimizer"), get_state_dict(*pair), strict=True))

    first = (model := eager(two_layers, seed=1)), torch.optim.AdamW(model.parameters())
    step(*first)
    dcp.save(state_of(*first), checkpoint_id=tmp_path)
    second = (model := defer(two_layers, seed=0)), torch.optim.AdamW(model.parameters())
    dcp.load(state := state_of(*second), checkpoint_id=tmp_path)
    set_state_dict(*second, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
    materialize(model)
    for _ in range(2):
        step(*first), step(*second)
    assert_same_model(second[0], first[0])
    assert all(each.data_ptr() for state in second[1].state.values() for each in state.values())


def with_lora(model):
    return peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj", "v_proj"]))


def resized(model):
    model.resize_token_embeddings(210)
    return model


@pytest.mark.parametrize("change", [with_lora, resized])
def test_surgery_inside_the_build_or_after_it(change):
    llama = MODELS["LlamaForCausalLM"]
    assert_as_eager(lambda: change(llama()))
    with fast_init(seed=1):
        expected = change(eager(llama))
    base = defer(llama, seed=0)
    assert_same_model(materialize(defer(lambda: change(base), seed=1)), expected)
    with fast_init(seed=1):
        model = change(defer(llama, seed=0))
    assert_same_model(materialize(model), expected)


def test_torchaos_float8_weights(drawn):
    from torchao.float8 import Float8LinearConfig, convert_to_float8_training

    def build():
        config = Float8LinearConfig(enable_fsdp_float8_all_gather=True, emulate=True)
        model = convert_to_float8_training(nn.Sequential(nn.Linear(32, 32)), config=config)
        nn.init.trunc_normal_(model[0].weight)
        return model

    model = defer(build, seed=0)
    assert is_deferred(model[0].weight) and not drawn
    assert_identical(materialize(model)[0].weight._tensor, eager(build)[0].weight._tensor)


def test_loaded_copies_are_freed_with_the_model():
    from initfast.torch._lazy.history import Stored

    def stored():
        gc.collect()
        return sum(type(each) is Stored for each in gc.get_objects())

    before, model = stored(), defer(two_layers, seed=0)
    model.load_state_dict(two_layers().state_dict())
    assert stored() == before + 4
    materialize(model)
    assert stored() == before
