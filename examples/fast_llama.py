"""Build a Llama from its configuration, with stock torch and under `fast_init`.

python examples/fast_llama.py [layers]
"""

import sys
import time

import transformers

import initfast.torch

config = transformers.LlamaConfig(
    num_hidden_layers=int(sys.argv[1]) if sys.argv[1:] else 8,
    hidden_size=1024,
    intermediate_size=4096,
    num_attention_heads=16,
    vocab_size=32000,
    dtype="bfloat16",
)


def build(label: str) -> None:
    start = time.perf_counter()
    model = transformers.AutoModelForCausalLM.from_config(config)
    seconds, deviation = time.perf_counter() - start, model.lm_head.weight.float().std()
    print(f"{label}: {model.num_parameters():,} parameters in {seconds:.2f} s, std {deviation:.4f}")


transformers.LlamaForCausalLM  # noqa: B018 (imported now, so that neither timing includes it)
build("torch")
with initfast.torch.fast_init(seed=0):
    build("initfast")
