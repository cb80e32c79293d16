"""What each of two ranks runs: deferred models under the real frameworks."""

import functools
import os

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint import state_dict as states
from torch.distributed.fsdp import FullyShardedDataParallel

import initfast.torch as init
from initfast.torch import defer, fast_init, is_deferred, materialize

from ..support import MODELS, NanoGPT, assert_identical, assert_same_model, eager, two_layers
from .sharding import data_parallel, tensor_parallel

TOKENS = torch.arange(20).view(2, 10)


def sharded(build, mesh, shard=data_parallel):
    model = defer(build, seed=0)
    shard(model, mesh)
    return model


def init_weights(model):
    for parameter in model.parameters():
        nn.init.trunc_normal_(parameter, std=0.5)
        parameter.data.mul_(0.3)
        if parameter.ndim == 2:
            nn.init.uniform_(parameter[1])
            nn.init.zeros_(parameter[:, :2])


def check_writes_after_sharding(mesh):
    expected = eager(two_layers)
    with fast_init(seed=1):
        init_weights(expected)
    for shard in data_parallel, tensor_parallel:
        model = sharded(two_layers, mesh, shard)
        for draw in nn.init.normal_, torch.rand_like:
            with pytest.raises(RuntimeError, match=r"inside `with initfast\.torch\.fast_init"):
                draw(model[0].weight)
        for lost in (
            lambda w: w[1:3].mul_(2),
            lambda w: w[1].zero_(),
            lambda w: w.__setitem__(slice(2), w[2:4]),
        ):
            with pytest.raises(RuntimeError, match="would be lost"):
                lost(model[0].weight.data)
        with fast_init(seed=1):
            init_weights(model)
        assert_same_model(materialize(model), expected)

    def experts():
        model = MODELS["MixtralForCausalLM"]()
        for module in model.modules():
            vars(module).pop("_is_hf_initialized", None)
        return model

    model, expected = sharded(experts, mesh), eager(experts)
    for each in model, expected:
        with fast_init(seed=1):
            each.init_weights()
    assert_same_model(materialize(model), expected)


def step(model, optimizer):
    model(TOKENS).logsumexp(-1).mean().backward()
    optimizer.step(), optimizer.zero_grad()


def check_resume(mesh, folder):
    def state_of(*pair):
        return dict(zip(("model", "optimizer"), states.get_state_dict(*pair), strict=True))

    trained = materialize(sharded(NanoGPT, mesh))
    first = trained, torch.optim.AdamW(trained.parameters())
    step(*first)
    dcp.save(state_of(*first), checkpoint_id=folder / "checkpoint")
    whole = {
        name: value.full_tensor() if hasattr(value, "full_tensor") else value
        for name, value in trained.state_dict().items()
    }

    for options, given in [
        (states.StateDictOptions(full_state_dict=True), whole),
        (
            states.StateDictOptions(full_state_dict=True, broadcast_from_rank0=True),
            {} if dist.get_rank() else whole,
        ),
        (states.StateDictOptions(), trained.state_dict()),
    ]:
        for model in sharded(NanoGPT, mesh), defer(NanoGPT, seed=0):
            if options.full_state_dict or hasattr(model, "reshard"):
                states.set_model_state_dict(model, dict(given), options=options)
                assert_same_model(materialize(model), eager_with(whole))

    model = sharded(NanoGPT, mesh)
    second = model, torch.optim.AdamW(model.parameters())
    dcp.load(state := state_of(*second), checkpoint_id=folder / "checkpoint")
    states.set_state_dict(
        *second, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
    )
    materialize(model)
    for _ in range(2):
        step(*first), step(*second)
    for ours, theirs in zip(model.parameters(), trained.parameters(), strict=True):
        assert_identical(ours.to_local(), theirs.to_local())


def eager_with(state):
    model = eager(NanoGPT)
    model.load_state_dict(state)
    return model


def check_ranks_that_differ(mesh):
    """As for eager models, tensor parallelism and DDP give every rank the first's values."""
    model = defer(two_layers, seed=dist.get_rank())
    tensor_parallel(model, mesh)
    assert_same_model(materialize(model), eager(two_layers))
    model = nn.parallel.DistributedDataParallel(defer(two_layers, seed=dist.get_rank()))
    assert_same_model(materialize(model).module, eager(two_layers))


def check_training_without_materialize(mesh):
    models = sharded(NanoGPT, mesh), materialize(sharded(NanoGPT, mesh))
    for model in models:
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        step(model, optimizer), step(model, optimizer)
    for ours, theirs in zip(*(materialize(model).parameters() for model in models), strict=True):
        assert_identical(ours.to_local(), theirs.to_local())


def check_fsdp1():
    wrap = functools.partial(FullyShardedDataParallel, device_id=torch.device("cpu"))
    with pytest.raises(RuntimeError, match=r"FSDP1.*Call initfast\.torch\.materialize first"):
        wrap(defer(two_layers, seed=0))
    x, as_originals = torch.ones(6), functools.partial(wrap, use_orig_params=True)
    for ours, expected in [
        (wrap(materialize(defer(two_layers, seed=0))), wrap(eager(two_layers))),
        (materialize(as_originals(defer(two_layers, seed=0))), as_originals(eager(two_layers))),
    ]:
        for model in ours, expected:
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            model(x).sum().backward()
            optimizer.step()
        assert_identical(ours(x), expected(x))


def check_fabric():
    from lightning_fabric import Fabric
    from lightning_fabric.strategies import ModelParallelStrategy

    def parallelize(model, mesh):
        data_parallel(model, mesh["data_parallel"])
        return model

    strategy = ModelParallelStrategy(parallelize, data_parallel_size=2, tensor_parallel_size=1)
    fabric = Fabric(accelerator="cpu", devices=2, strategy=strategy)
    fabric.launch()
    with fabric.init_module(empty_init=True):
        model = defer(NanoGPT, seed=0)
    model = fabric.setup(model)
    assert is_deferred(model)
    assert_same_model(materialize(model).module, eager(NanoGPT))
    assert_identical(model(TOKENS), eager(NanoGPT)(TOKENS))


def check_accelerate():
    from accelerate import Accelerator

    model = Accelerator(cpu=True).prepare(defer(NanoGPT, seed=0))
    assert_identical(materialize(model)(TOKENS), eager(NanoGPT)(TOKENS))


def check_saving_is_refused(mesh, folder):
    with pytest.raises(TypeError, match="before sharding"):
        init.save(sharded(two_layers, mesh), folder / "refused")


def everything(ranks, folder):
    os.environ |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
    mesh = dist.init_device_mesh("cpu", (ranks,))
    check_writes_after_sharding(mesh)
    check_resume(mesh, folder)
    check_ranks_that_differ(mesh)
    check_training_without_materialize(mesh)
    check_saving_is_refused(mesh, folder)
    check_fsdp1()
    check_fabric()
    check_accelerate()
