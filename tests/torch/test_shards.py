"""A rank's part against torch's own sharding, on the fake process group."""

import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.distributed import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.distributed.tensor.placement_types import _StridedShard

import initfast.torch as init
from initfast.torch import _compat, _shards

from .support import assert_identical, eager, fake_rank


def drawn_into(tensor):
    return init.normal_(tensor, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("rows", "grid"),
    [
        (50257, (1, 4, 2)),
        (32001, (1, 8, 4)),
        (13, (2, 3, 2)),
        (5, (1, 3, 3)),
        (29, (1, 2, 5)),
        (7, (3, 2, 1)),
    ],
)
@pytest.mark.parametrize("style", [ColwiseParallel, RowwiseParallel])
def test_fsdp2_over_tensor_parallelism(rows, grid, style):
    def build():
        layer = nn.Linear(7, rows, bias=False)
        drawn_into(layer.weight)
        return layer

    for rank in range(math.prod(grid)):
        with fake_rank(rank, math.prod(grid)):
            mesh = init_device_mesh("cpu", grid, mesh_dim_names=("replicas", "dp", "tp"))
            real, deferred = eager(build), init.defer(build, seed=0)
            parallelize_module(real, mesh["tp"], style(), src_data_rank=None)
            parallelize_module(deferred, mesh["tp"], style())
            for layer in real, deferred:
                fully_shard(layer, mesh=mesh["replicas", "dp"] if grid[0] > 1 else mesh["dp"])
            expected = real.weight.to_local().clone()
            assert_identical(drawn_into(init.zeros_(real.weight)).to_local(), expected)
            assert_identical(init.materialize(deferred).weight.to_local(), expected)


@pytest.mark.parametrize("grid", [(5,), (3, 2), (2, 2, 3)])
def test_every_placement(grid):
    choices = [Shard(0), Shard(1), Replicate()] + [_StridedShard(0, split_factor=3)] * (
        len(grid) == 1
    )
    for rank in range(0, math.prod(grid), 1 + len(grid) // 3 * 2):
        with fake_rank(rank, math.prod(grid)):
            mesh = init_device_mesh("cpu", grid)
            for shape, placements in itertools.product(
                [(31, 4), (2, 9)], itertools.product(choices, repeat=len(grid))
            ):
                tensor = distribute_tensor(
                    drawn_into(torch.empty(shape)), mesh, placements, src_data_rank=None
                )
                expected = tensor.to_local().clone()
                tensor.to_local().zero_()
                assert_identical(drawn_into(tensor).to_local(), expected)


@given(st.lists(st.integers(1, 5), max_size=4), st.data())
def test_a_zero_3_range_is_cut_into_boxes_in_order(shape, data):
    whole = torch.arange(math.prod(shape)).view(shape)
    first = data.draw(st.integers(0, whole.numel()))
    values = torch.full((data.draw(st.integers(1, 200)),), -1)
    for box, part in _shards.zero_parts(_compat.ZeroPartition(tuple(shape), values, first)):
        part.copy_(whole[box.slices])
    expected = [i if i < whole.numel() else -1 for i in range(first, first + len(values))]
    assert values.tolist() == expected
