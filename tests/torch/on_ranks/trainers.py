"""What each of two ranks runs: no lost write, no cloned shard, no differing replica."""

import math
import os

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import tensor as dtensor
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

import initfast
import initfast.torch as init
from initfast.torch import fast_init

from ..support import NanoGPT, assert_identical, assert_same_model, eager, two_layers
from ..test_initialize import RULES, Titan, by_own_code
from .sharding import data_parallel, tensor_parallel


def check_replicas_must_agree(mesh):
    tensor = dtensor.zeros(4, 6, device_mesh=mesh, placements=[Replicate()])
    for fill in (
        init.normal_,
        init.orthogonal_,
        nn.init.uniform_,
        nn.init.trunc_normal_,
        torch.randn_like,
        lambda t: initfast.he_normal(out=t),
    ):
        with fast_init(seed=dist.get_rank()), pytest.raises(RuntimeError, match="Seed every rank"):
            fill(tensor)
        assert not tensor.to_local().any()
    torch.manual_seed(dist.get_rank())
    init.normal_(dtensor.zeros(4, 6, device_mesh=mesh, placements=[Shard(0)]))
    init.eye_(tensor)


def check_factories(mesh):
    for name in "rand", "randn":
        for placement in Shard(0), Shard(1), Replicate():
            with fast_init(seed=0):
                options = {"device_mesh": mesh, "placements": [placement], "requires_grad": True}
                sharded = getattr(dtensor, name)(5, 7, **options)
            with fast_init(seed=0):
                assert_identical(sharded.full_tensor(), getattr(torch, name)(5, 7))
            assert sharded.requires_grad and sharded.is_leaf


SLICES = [
    lambda w: w[:4],
    lambda w: w[5],
    lambda w: w.data[-1],
    lambda w: w[1::3, 2:],
    lambda w: w[2:6, :, 1].T,
    lambda w: w.chunk(3)[1],
    lambda w: w[2:][1:3],
    lambda w: w[:, 1],
    lambda w: w[None, 3, 1, 2],
    lambda w: w[3:3],
]
ADAPTER = [
    init.normal_,
    init.zeros_,
    init.ones_,
    lambda v: init.orthogonal_(v) if v.ndim > 1 else v,
    lambda v: init.eye_(v) if v.ndim == 2 else v,
]
STOCK = [
    nn.init.uniform_,
    nn.init.trunc_normal_,
    nn.init.zeros_,
    lambda v: nn.init.constant_(v, 3),
    lambda v: v.data.normal_(),
]


def check_slices(mesh):
    for placement in Shard(0), Shard(1), Replicate():
        for number, select in enumerate(SLICES):
            for fill in ADAPTER + STOCK:
                whole = nn.Parameter(torch.full((7, 4, 3), 9.0))
                sharded = nn.Parameter(distribute_tensor(whole.detach().clone(), mesh, [placement]))
                for each in whole, sharded:
                    torch.manual_seed(0)
                    with fast_init() if fill in STOCK else torch.enable_grad():
                        fill(select(each))
                assert_identical(sharded.full_tensor(), whole, (placement, number))
    with fast_init(), torch.no_grad():
        sharded = dtensor.ones(6, 4, device_mesh=mesh, placements=[Shard(0)])
        sharded[4], sharded[:2, 1] = 0, 5
        sharded.data[3].data.zero_()
        assert sharded.full_tensor().sum(1).tolist() == [8, 8, 4, 0, 0, 4]
        with pytest.raises(ValueError, match="would be lost"):
            sharded[1:4].view(-1)[2:9].normal_()


def check_sharded_tensor():
    from torch.distributed._shard import sharded_tensor
    from torch.distributed._shard.sharding_spec import ChunkShardingSpec

    tensor = sharded_tensor.zeros(ChunkShardingSpec(0, ["rank:0/cpu", "rank:1/cpu"]), 4, 3)
    assert init.uniform_(tensor, 2, 3).local_tensor().min() >= 2


class Parent(nn.Module):
    """ZeRO-3 partitions each layer as its own constructor ends, before this one goes on."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(7, 5), nn.Conv1d(3, 3, 3)
        self.third, self.fourth = nn.Linear(5, 9), nn.Linear(4, 4)
        init.kaiming_normal_(self.first.weight, mode="fan_out")
        init.constant_(self.first.bias, 0.5)
        init.dirac_(self.second.weight)
        nn.init.zeros_(self.second.bias)
        nn.init.trunc_normal_(self.third.weight)
        self.third.bias.data.normal_()
        init.orthogonal_(self.fourth.weight)
        self.fourth.bias.data.fill_(2)


def check_zero_3(ranks):
    os.environ["DS_ACCELERATOR"] = "cpu"
    import deepspeed

    config = {"train_batch_size": ranks, "zero_optimization": {"stage": 3}}
    with fast_init(seed=0):
        expected = Parent()
    with fast_init(seed=0), deepspeed.zero.Init(config_dict_or_path=config, dtype=torch.float32):
        model = Parent()
    for each in model, expected:
        torch.manual_seed(1)
        init.xavier_uniform_(each.third.weight)
        rules = {
            "second.weight": initfast.he_normal,
            "first.*": lambda w: w.mul_(2).add_(torch.rand_like(w)),
        }
        init.initialize(each, rules, seed=2)
    std = expected.third.weight.std(correction=0).item()
    assert init.describe(model)["third.weight"].std == pytest.approx(std, rel=1e-5)
    assert not any(parameter.numel() for parameter in model.parameters())
    with deepspeed.zero.GatheredParameters(list(model.parameters())):
        for (name, ours), theirs in zip(
            model.named_parameters(), expected.parameters(), strict=True
        ):
            assert_identical(ours, theirs, name)


def check_diagnosing_an_engine():
    import deepspeed

    def trained(stage, is_diagnosed):
        model, batch = eager(two_layers), torch.ones(1, 6) + dist.get_rank()
        engine, *_ = deepspeed.initialize(
            model=model,
            optimizer=torch.optim.Adam(model.parameters(), 0.1),
            config={
                "train_micro_batch_size_per_gpu": 1,
                "gradient_accumulation_steps": 2,
                "zero_optimization": {"stage": stage, "reduce_bucket_size": 1000},
            },
        )
        for _ in range(4):
            if is_diagnosed:
                assert [row.name for row in init.diagnose(engine, -batch).layers] == ["0", "1", ""]
            engine.backward(engine(batch).square().mean())
            engine.step()
        return engine(batch)

    for stage in range(4):
        assert_identical(trained(stage, True), trained(stage, False), stage)


def check_rules(mesh):
    expected = init.initialize(eager(NanoGPT), RULES, seed=1)
    for shard in data_parallel, lambda model, mesh: tensor_parallel(model.blocks, mesh):
        for model in eager(NanoGPT), init.defer(NanoGPT, seed=0):
            shard(model, mesh)
            assert_same_model(init.materialize(init.initialize(model, RULES, seed=1)), expected)
    with pytest.raises(RuntimeError, match="Seed every rank"):
        init.initialize(model, {"*.bias": initfast.normal}, seed=dist.get_rank())
    with pytest.raises(RuntimeError, match="shards would be alike"), pytest.warns(match="random"):
        init.initialize(model, {nn.Linear: lambda w: w.bernoulli_()}, seed=0)

    model = nn.parallel.DistributedDataParallel(eager(NanoGPT))
    assert_same_model(init.initialize(model, RULES, seed=1).module, expected)
    model = FullyShardedDataParallel(eager(NanoGPT), device_id=torch.device("cpu"))
    with pytest.raises(TypeError, match="summon_full_params"):
        init.initialize(model, RULES, seed=1)
    with FullyShardedDataParallel.summon_full_params(model):
        init.initialize(model, RULES, seed=1)
    with FullyShardedDataParallel.summon_full_params(model):
        assert_identical(model.blocks[0][2].weight, expected.blocks[0][2].weight)

    with torch.device("meta"):
        model = Titan()
    data_parallel(model, mesh)
    assert_same_model(by_own_code(model), by_own_code(Titan()))
    model.unshard()
    assert_same_model(model, by_own_code(Titan()))


def check_reports(mesh):
    def findings(model):
        description = init.describe(model)
        dist.all_gather_object(texts := [None, None], repr(description))
        assert texts[0] == texts[1]
        return [(each.kind, *each.names) for each in description.findings]

    for model in eager(NanoGPT), init.defer(NanoGPT, seed=0):
        data_parallel(model, mesh)
        assert findings(model) == []
        std = eager(NanoGPT).head.weight.std(correction=0).item()
        assert init.describe(model)["head.weight"].std == pytest.approx(std, rel=1e-5)

    def weight(placement, seed):
        local = torch.randn(20, 30, generator=torch.Generator().manual_seed(seed))
        return dtensor.DTensor.from_local(local, mesh, [placement])

    rank = dist.get_rank()
    model = nn.ParameterList(
        [weight(Shard(0), 0), weight(Replicate(), 1), weight(Shard(1), 2 + rank)]
    )
    model[1].data.to_local()[7, 7] += rank * 1e-6
    model[2].data.to_local()[3, 3] = math.nan if rank else 0
    assert findings(model) == [("not_finite", "2"), ("duplicate", "0"), ("replicas_differ", "1")]

    model, tokens = eager(NanoGPT), torch.arange(20).view(2, 10)
    expected = init.diagnose(model, tokens)
    data_parallel(model, mesh)
    for _ in range(2):
        with pytest.raises(IndexError):
            init.diagnose(model, tokens + 1000)
        diagnosis = init.diagnose(model, tokens)
        assert [row[2:5] for row in diagnosis.layers] == [row[2:5] for row in expected.layers]
        assert not diagnosis.no_gradient and all(each.grad is None for each in model.parameters())
        assert_same_model(model, eager(NanoGPT))
        model(tokens)  # which leaves the root's parameters gathered
    model(tokens).sum().backward()
    assert all(each.grad is not None for each in model.parameters())
    model.set_requires_gradient_sync(False)
    model(tokens).sum().backward()
    for synchronizes in False, True:
        model.set_requires_gradient_sync(synchronizes)
        with pytest.raises(RuntimeError, match="accumulating gradients"):
            init.diagnose(model, tokens)

    layer = nn.parallel.DistributedDataParallel(
        eager(lambda: nn.Linear(4, 4)), gradient_as_bucket_view=True
    )
    for _ in range(2):  # the first pass makes the buckets anew
        layer(torch.ones(4)).sum().backward()
    init.diagnose(layer, torch.ones(3, 4))
    assert layer.module.weight.grad.eq(2).all()


def everything(ranks, folder):
    os.environ |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
    mesh = dist.init_device_mesh("cpu", (ranks,))
    check_replicas_must_agree(mesh)
    check_factories(mesh)
    check_slices(mesh)
    check_sharded_tensor()
    check_rules(mesh)
    check_reports(mesh)
    check_zero_3(ranks)
    check_diagnosing_an_engine()
