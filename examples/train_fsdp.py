"""Defer a Llama, shard it with FSDP2, fill each rank's part, and train a few steps.

    torchrun --standalone --nproc-per-node 2 examples/train_fsdp.py

The losses are the same, to rounding, for any number of processes.
"""

import os

import torch
import torch.distributed as dist
import transformers
from torch.distributed.fsdp import fully_shard

import initfast.torch

device = torch.device("cpu")
if torch.cuda.is_available():
    torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
dist.init_process_group(dist.get_default_backend_for_device(device))
mesh = dist.init_device_mesh(device.type, (dist.get_world_size(),))

config = transformers.LlamaConfig(
    num_hidden_layers=4,
    hidden_size=256,
    intermediate_size=704,
    num_attention_heads=8,
    vocab_size=1000,
)
model = initfast.torch.defer(lambda: transformers.AutoModelForCausalLM.from_config(config), seed=0)
for layer in model.model.layers:
    fully_shard(layer, mesh=mesh)
fully_shard(model, mesh=mesh)
initfast.torch.materialize(model, device=device)

optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
tokens = torch.arange(256, device=device).view(4, 64)
for step in range(5):
    loss = model(input_ids=tokens, labels=tokens).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if dist.get_rank() == 0:
        print(f"step {step}: loss {loss.item():.3f}")
dist.destroy_process_group()
