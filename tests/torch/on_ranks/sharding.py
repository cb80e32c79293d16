"""What each rank runs: fills and deferred models, gathered, equal one process's."""

import contextlib
import itertools

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import initfast
import initfast.torch as init

from ..support import MODELS, NanoGPT, assert_identical, assert_same_model, eager


@contextlib.contextmanager
def no_communication():
    with CommDebugMode() as counter:
        yield
    assert counter.get_total_counts() == 0


def through_fast_init(fill):
    def run(tensor):
        with init.fast_init(), torch.no_grad():
            return fill(tensor)

    return run


FILLS = [
    init.kaiming_normal_,
    init.orthogonal_,
    lambda t: init.sparse_(t, 0.4) if t.ndim == 2 else init.uniform_(t),
    lambda t: init.eye_(t) if t.ndim == 2 else init.dirac_(t),
    lambda t: init.constant_(t, 0.5),
    lambda t: initfast.xavier_uniform(out=t, rng=1),
    through_fast_init(nn.init.xavier_uniform_),
    through_fast_init(nn.init.trunc_normal_),
    through_fast_init(torch.randn_like),
    through_fast_init(lambda t: nn.init.eye_(t) if t.ndim == 2 else nn.init.dirac_(t)),
]


def check_fills(tensor, fills=FILLS):
    for fill in fills:
        torch.manual_seed(0)
        is_replicated = any(placement.is_replicate() for placement in tensor.placements)
        with contextlib.nullcontext() if is_replicated else no_communication():
            sharded = fill(tensor)
        after = torch.get_rng_state()
        torch.manual_seed(0)
        assert_identical(sharded.full_tensor(), fill(torch.empty(tensor.shape, dtype=tensor.dtype)))
        assert torch.equal(torch.get_rng_state(), after)


def check_placements(mesh):
    for placements in itertools.product([Shard(0), Shard(1), Replicate()], repeat=mesh.ndim):
        for shape in (1024, 1024), (13, 301), (1, 2), (5, 3, 3):
            tensor = distribute_tensor(torch.zeros(shape), mesh, placements, src_data_rank=None)
            check_fills(tensor, FILLS[:1] if shape[0] == 1024 else FILLS)
    placements = [Shard(1)] * mesh.ndim
    complex_ = distribute_tensor(
        torch.zeros(6, 8, dtype=torch.cfloat), mesh, placements, src_data_rank=None
    )
    local = init.normal_(complex_, generator=torch.Generator().manual_seed(0)).to_local()
    whole = init.normal_(
        torch.empty(6, 8, dtype=torch.cfloat), generator=torch.Generator().manual_seed(0)
    )
    assert_identical(
        local, distribute_tensor(whole, mesh, placements, src_data_rank=None).to_local()
    )

    loss = (weight := nn.Parameter(tensor)).square().sum()
    init.normal_(weight)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(ValueError, match="placement"):
        init.normal_(type(tensor).from_local(torch.ones(2), mesh, [Partial()] * mesh.ndim))


def tensor_parallel(model, mesh):
    layers = [layer for layer in model.modules() if type(layer) is nn.Linear]
    for layer, style in zip(layers, itertools.cycle([ColwiseParallel, RowwiseParallel])):
        parallelize_module(layer, mesh, style())


def data_parallel(model, mesh):
    scalars = {parameter for parameter in model.parameters() if parameter.ndim == 0}
    for layers in [module for module in model.modules() if isinstance(module, nn.ModuleList)][::-1]:
        for layer in layers:
            if not isinstance(layer, nn.ModuleList):
                fully_shard(layer, mesh=mesh)
    fully_shard(model, mesh=mesh, ignored_params=scalars)


def shardings(line, grid):
    yield lambda model: data_parallel(model, line)
    yield lambda model: tensor_parallel(model, line)
    if grid:
        yield lambda model: data_parallel(model, grid)  # replicated by sharded
        yield lambda model: (tensor_parallel(model, grid["tp"]), data_parallel(model, grid["dp"]))


def check_layers(shard):
    model = nn.Sequential(nn.Linear(10, 12), nn.Linear(12, 7), nn.Linear(5, 14), nn.Linear(4, 1))
    shard(model)
    for layer in model:
        check_fills(layer.weight)


def check_deferred(build, shard):
    model, expected = init.defer(build, seed=0), eager(build)
    shard(model)
    assert all(map(init.is_deferred, model.parameters()))
    with no_communication():
        init.materialize(model)
    assert_same_model(model, expected)
    return model, expected


def check_training(mesh):
    model, expected = check_deferred(NanoGPT, lambda model: data_parallel(model, mesh))
    assert model.head.weight is model.embedding.weight
    tokens, losses = torch.arange(20).view(2, 10), []
    for each in model, expected:
        optimizer = torch.optim.SGD(each.parameters(), lr=1e-3)
        for _ in range(3):
            optimizer.zero_grad()
            (loss := each(tokens).logsumexp(-1).mean()).backward()
            optimizer.step()
        losses.append(loss)
    torch.testing.assert_close(*losses)


def everything(ranks, folder):
    line = dist.init_device_mesh("cpu", (ranks,))
    grid = dist.init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp")) if ranks == 4 else None
    # First, while DTensor has yet to trace these operations on fake tensors.
    sharded_early = init.defer(lambda: fully_shard(NanoGPT(), mesh=line), seed=0)
    assert_same_model(init.materialize(sharded_early), eager(NanoGPT))
    for mesh in filter(None, [line, grid]):
        check_placements(mesh)
    for shard in shardings(line, grid):
        check_layers(shard)
        for build in MODELS.values() if ranks > 1 else ():
            check_deferred(build, shard)
    check_training(line)
