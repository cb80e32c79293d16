"""Checks that need an accelerator. They run on a stand-in everywhere, and on a GPU where one is.

Each takes the device, and a function that gives the bytes allocated on it.
"""

import torch
from torch import nn
from torch.distributed import tensor as dtensor
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

import initfast
import initfast.torch as init
from initfast.torch import defer, fast_init, is_deferred, materialize

from .support import NanoGPT, assert_identical, assert_same_model, eager, fake_rank, tensors_of
from .test_initialize import HOST_RULES, RULES, Titan, by_own_code


def fsdp2_stays_lazy(device, allocated):
    expected = eager(NanoGPT)
    for rank in 0, 2:
        with fake_rank(rank, 3):
            mesh = torch.distributed.init_device_mesh(device.type, (3,))
            before = allocated()
            model = fully_shard(defer(NanoGPT, seed=0), mesh=mesh)
            assert allocated() == before and all(map(is_deferred, tensors_of(model).values()))
            materialize(model, device=device if rank else None)
            assert {tensor.device for tensor in tensors_of(model).values()} == {device}
            for ours, whole in zip(model.parameters(), expected.parameters(), strict=True):
                if ours.to_local().numel():
                    assert_identical(ours.to_local(), whole.chunk(3)[rank])
            assert allocated() - before < 0.7 * sum(each.nbytes for each in expected.parameters())


def tensor_parallelism_stays_lazy(device, allocated):
    with fake_rank(1, 4):
        mesh = torch.distributed.init_device_mesh(device.type, (4,))
        before, layer = allocated(), defer(lambda: nn.Linear(400, 402), seed=0)
        parallelize_module(layer, mesh, ColwiseParallel())
        assert allocated() - before < 10_000
        whole = eager(lambda: nn.Linear(400, 402)).weight
        assert_identical(materialize(layer).weight.to_local(), whole.chunk(4)[1])


def a_default_device_stays_lazy(device, allocated):
    def build():
        model = nn.Sequential(nn.Embedding(300, 200, 3), nn.Linear(200, 200), nn.LayerNorm(200))
        nn.init.orthogonal_(model[1].weight)
        model[0].weight.data.mul_(0.3)
        return model

    before = allocated()
    with device:
        model = defer(build, seed=0)
    assert allocated() == before and model[0].weight.device == device
    assert_same_model(materialize(model), eager(build))
    assert {tensor.device for tensor in model.parameters()} == {device}


def materialize_moves_whatever_the_build_made(device, allocated):
    def build():
        model = NanoGPT()
        model.scale = nn.Parameter(torch.tensor(2.5))
        return model

    model = materialize(defer(build, seed=0).half(), device=device.type)
    assert {tensor.device for tensor in tensors_of(model).values()} == {device}
    assert model.head.weight is model.embedding.weight
    assert_same_model(model, eager(build).half())


def device_seeds_count_but_offsets_do_not(device, allocated):
    module = torch.get_device_module(device)

    def draws(
        device_seed=None,
        seed=None,
        inner_seed=None,
        offset=0,
        make=lambda: nn.Linear(9, 9, device=device),
    ):
        """Return a draw on the device, and the next on the CPU."""
        torch.manual_seed(0)
        if device_seed is not None:
            module.manual_seed(device_seed)
        module.default_generators[0].set_offset(offset)
        with fast_init(seed):
            if inner_seed is not None:
                module.manual_seed(inner_seed)
            return [make().weight.detach().cpu().tolist(), torch.randn(3).tolist()]

    on_the_cpu = draws(make=lambda: nn.Linear(9, 9))
    assert draws() == draws(offset=400) == draws(device_seed=0) == on_the_cpu
    assert draws(device_seed=5, seed=0) == on_the_cpu
    for first, second in [
        (draws(device_seed=1), draws(device_seed=2)),
        (draws(seed=0, inner_seed=1), draws(seed=0, inner_seed=2)),
        (draws(device_seed=0), draws(device_seed=1)),
    ]:
        assert first[0] != second[0] and first[1] == second[1] == on_the_cpu[1]
    assert draws(device_seed=1) == draws(device_seed=1)

    with fast_init(seed=7):
        torch.manual_seed(0)
        assert nn.Linear(9, 9, device=device).weight.cpu().tolist() == on_the_cpu[0]
    module.manual_seed(1)
    expected = init.uniform_(torch.empty(9, device=device))
    key = initfast.Key.from_bits(1).child(0)
    assert_identical(expected, initfast.uniform(out=torch.empty(9), rng=key))


def dtensors_ignore_device_seeds(device, allocated):
    with fake_rank(1, 2):
        options = {
            "device_mesh": torch.distributed.init_device_mesh(device.type, (2,)),
            "placements": [dtensor.Shard(0)],
        }
        torch.manual_seed(0)
        torch.get_device_module(device).manual_seed(1)
        with fast_init():
            sharded = dtensor.randn(6, 5, **options)
        assert_identical(sharded.to_local(), eager(lambda: torch.randn(6, 5))[3:])


def rules_and_own_code_give_the_cpus_bits(device, allocated):
    rules = RULES | HOST_RULES
    model = init.initialize(materialize(defer(NanoGPT, seed=0), device=device), rules, seed=1)
    assert_same_model(model, init.initialize(eager(NanoGPT), rules, seed=1))
    with torch.device("meta"):
        model = Titan()
    assert {tensor.device for tensor in tensors_of(by_own_code(model, device=device)).values()} == {
        device
    }
    for ours, expected in zip(model.parameters(), by_own_code(Titan()).parameters(), strict=True):
        assert_identical(ours, expected)


CHECKS = [
    rules_and_own_code_give_the_cpus_bits,
    fsdp2_stays_lazy,
    tensor_parallelism_stays_lazy,
    a_default_device_stays_lazy,
    materialize_moves_whatever_the_build_made,
    device_seeds_count_but_offsets_do_not,
    dtensors_ignore_device_seeds,
]
