"""What a deferred model costs. Work is counted in function calls, which no other process slows."""

import copy
import cProfile
import pstats

import pytest
import torch
from torch import nn

from initfast.torch import defer, materialize

from ..support import PEAK, linux, run_python
from .support import assert_as_eager


def rows(n, width=8):
    mask = torch.empty(n, width)
    for row in torch.randperm(n).tolist():
        mask[row] = row
    return mask


def chained(n, step):
    weight = torch.randn(4, 4)
    for _ in range(n):
        weight = step(weight)
    return [weight]


def each_from_the_last(n):
    weight = torch.randn(n, 4)
    for row in range(1, n):
        weight[row] = weight[row - 1] * 0.9
    return [weight]


def gathered(n):
    source, weight = rows(n), torch.empty(n, 8)
    for row in range(n):
        weight[row] = source[row]
    return [weight]


def norms(n):
    layers = [nn.BatchNorm1d(4)]
    for _ in range(n):
        layers.append(copy.deepcopy(layers[-1]))
    return layers


PROGRAMS = {
    "tensors": lambda n: [nn.Linear(4, 4) for _ in range(n)],
    "rows": lambda n: [rows(n)],
    "rows of a large tensor": lambda n: [rows(n, 2**21 // n)],
    "rows from rows": each_from_the_last,
    "rows of another": gathered,
    "deep copies": norms,
    "scalings": lambda n: chained(n, lambda w: w * 0.999),
    "casts": lambda n: chained(n, lambda w: w.double().float()),
    "forks": lambda n: chained(n, lambda w: torch.cat([w[2:], w[:2]]).tanh() + w),
    "reads": lambda n: chained(n, lambda w: w.sin() / w.std().item()),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_work_is_linear(name):
    def build(n):
        return lambda: nn.ParameterList(PROGRAMS[name](n))

    def calls(n):
        with cProfile.Profile() as profile:
            materialize(defer(build(n), seed=0))
        return pstats.Stats(profile).total_calls

    assert_as_eager(build(200))
    assert calls(2000) < 12 * calls(200)


LIMITED = (
    PEAK
    + """
import resource, torch, transformers, initfast.torch as init
from torch.distributed.fsdp import fully_shard
from torch.testing._internal.distributed.fake_pg import FakeStore

def leave_address_space(nbytes):
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + nbytes,) * 2)
"""
)


@linux
def test_no_memory_and_no_address_space():
    output = run_python(
        """
        from torch import nn
        def with_buffer():
            layer = nn.TransformerEncoderLayer(8192, 8, 32768, batch_first=True)
            layer.register_buffer("small", torch.arange(4.0))
            layer.register_buffer("zeros", layer.linear1.weight.new_zeros(8192))
            return nn.TransformerEncoder(layer, 50)
        kinds = transformers.DeepseekV3ForCausalLM, transformers.RwkvForCausalLM
        builds = [lambda kind=kind: kind(kind.config_class()) for kind in kinds]
        builds += with_buffer, lambda: nn.Embedding(150_000_000, 64, padding_idx=7)
        torch.use_deterministic_algorithms(True)
        leave_address_space(2**31)
        before = peak()
        for build in builds:
            model = init.defer(build, seed=0).bfloat16()
            print(sum(parameter.numel() for parameter in model.parameters()))
        print(model.weight[7].abs().sum().item(), len(repr(model.weight)) > 99, peak() - before)
    """,
        LIMITED,
    ).split()
    assert min(map(int, output[:4])) > 7e9 and int(output[0]) > 670e9
    assert output[4:6] == ["0.0", "True"] and int(output[6]) < 256e6


@linux
def test_70_billion_parameters_take_only_one_ranks_memory():
    output = run_python(
        """
        from torch.distributed.tensor import parallel
        torch.distributed.init_process_group("fake", rank=5, world_size=64, store=FakeStore())
        mesh = torch.distributed.init_device_mesh("cpu", (16, 4), mesh_dim_names=("dp", "tp"))
        config = transformers.LlamaConfig(
            vocab_size=128257, hidden_size=8192, intermediate_size=28672, num_hidden_layers=80,
            num_attention_heads=64, num_key_value_heads=8, dtype="bfloat16")
        build, _ = transformers.AutoModelForCausalLM.from_config, transformers.LlamaForCausalLM
        start = peak()
        model = init.defer(lambda: build(config), seed=0)
        for name, layer in model.named_modules():
            if name.endswith("_proj"):
                style = parallel.RowwiseParallel if "down" in name else parallel.ColwiseParallel
                parallel.parallelize_module(layer, mesh["tp"], style())
        fully_shard(model, mesh=mesh["dp"])
        deferred = peak()
        init.materialize(model)
        own = sum(p.to_local().nbytes for p in model.parameters())
        print(model.num_parameters(), deferred - start, peak() - deferred - own)
    """,
        LIMITED,
    )
    parameters, deferring, beyond_shards = map(int, output.split())
    assert parameters > 70e9
    assert deferring < 256 * 2**20
    assert beyond_shards < 64 * 2**20
