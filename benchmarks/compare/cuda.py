"""The CUDA kernels beside torch's own."""

from functools import partial

import torch

import initfast
import initfast.torch as init

from . import table

row = partial(table.row, settle=torch.cuda.synchronize)
SHAPE = (2**15, 2**15)


def gpu() -> None:
    """2^30 values on the GPU"""
    print(f"| {torch.cuda.get_device_name()} | | | | |")
    for dtype in torch.float32, torch.bfloat16, torch.float64:
        tensor = torch.empty(SHAPE, dtype=dtype, device="cuda")
        for name in "uniform_", "normal_", "trunc_normal_":
            rivals = {
                "fill_": partial(tensor.fill_, 1),
                name: partial(getattr(torch.nn.init, name), tensor),
            }
            row(f"{name}, {dtype}", partial(getattr(init, name), tensor), rivals, tensor.numel())
    tensor = torch.empty(SHAPE, device="cuda")
    tall = tensor.view(-1, 1024)
    for case, view, options in [
        (
            "column shard, off the tiles",
            tall,
            {"size": (len(tall), 5003), "region": (..., slice(77, 1101))},
        ),
        ("transposed", tensor.T, {}),
        (
            "channels-last",
            tensor.view(-1)[: 9 * 2**26].view(-1, 3, 3, 2**13).permute(0, 3, 1, 2),
            {},
        ),
    ]:
        ours = partial(initfast.normal, out=view, rng=0, **options)
        row(f"normal, {case}", ours, {"normal_": view.normal_}, view.numel())
    small = torch.empty(16, 16, device="cuda")
    rivals = {"nn.init.normal_": partial(torch.nn.init.normal_, small), "normal_": small.normal_}
    row("normal_, 16x16", partial(init.normal_, small), rivals)


SECTIONS = [gpu]
