"""initfast.torch beside stock torch, on the CPU."""

from functools import partial
from typing import Any

import torch
from torch import nn

import initfast
import initfast.torch as init

from .table import installed, row

LLAMA_1B = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
LLAMA_70B = {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80}
LLAMA = {
    "vocab_size": 128256,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "dtype": "bfloat16",
}


def fast(build: Any) -> Any:
    with init.fast_init(seed=0):
        return build()


def deferred(build: Any) -> Any:
    return init.materialize(init.defer(build, seed=0))


def builder(family: str, **options: Any) -> Any:
    transformers = installed("transformers")
    config = transformers.AutoConfig.for_model(family, **options)
    return partial(transformers.AutoModelForCausalLM.from_config, config)


def torch_functions() -> None:
    """torch.nn.init's functions: a new 256 MB float32 tensor, then a 16 by 16 one"""

    def fill_new(function: Any) -> None:
        function(torch.empty(8192, 8192))

    for name in "normal_", "uniform_", "trunc_normal_":
        ours, stock = (partial(fill_new, getattr(module, name)) for module in (init, nn.init))
        row(name, ours, {"torch": stock}, 8192**2)
    for name in (name for name in init.__all__ if name.endswith("_")):
        weight = nn.Parameter(torch.empty((16, 16, 1) if name == "dirac_" else (16, 16)))
        arguments = (weight, 0.5) if name in ("constant_", "sparse_") else (weight,)
        ours, stock = (partial(getattr(module, name), *arguments) for module in (init, nn.init))
        row(f"{name}, 16x16", ours, {"torch": stock})


def models() -> None:
    """Building a model, fresh memory included"""

    def tiny() -> nn.Module:
        return nn.Sequential(*(nn.Linear(16, 16) for _ in range(500)))

    row("500 tiny layers, fast_init", partial(fast, tiny), {"torch": tiny})
    if not installed("transformers"):
        return
    gpt2 = builder("gpt2", n_embd=1024, n_layer=24, n_head=16)
    fast(gpt2)  # imports the model's code, which is not to be timed
    row("GPT-2 medium, float32, fast_init", partial(fast, gpt2), {"torch": gpt2})
    llama = builder("llama", tie_word_embeddings=True, **LLAMA, **LLAMA_1B)
    rivals = {"torch": llama, "defer and materialize": partial(deferred, llama)}
    row("Llama 1.2B, bfloat16, fast_init", partial(fast, llama), rivals)


def one_rank() -> None:
    """A bfloat16 Llama 70B on one rank of 64"""
    if not installed("transformers"):
        return
    from torch.distributed.fsdp import fully_shard
    from torch.testing._internal.distributed.fake_pg import FakeStore

    llama = builder("llama", **LLAMA | LLAMA_70B | {"num_attention_heads": 64})

    def on_meta() -> Any:
        with torch.device("meta"):
            return llama()

    count = on_meta().num_parameters() // 64
    row("defer", partial(init.defer, llama, seed=0), {"building on meta": on_meta})
    torch.distributed.init_process_group("fake", rank=5, world_size=64, store=FakeStore())
    mesh = torch.distributed.init_device_mesh("cpu", (64,))
    waiting = [fully_shard(init.defer(llama, seed=0), mesh=mesh) for _ in range(11)]
    rivals = {"one new array": partial(initfast.normal, size=count, dtype="bfloat16")}
    row("materialize", lambda: init.materialize(waiting.pop()), rivals, count)
    torch.distributed.destroy_process_group()


SECTIONS = [torch_functions, models, one_rank]
