"""Runs one rank of a scenario: ``python -m tests.torch.on_ranks module rank ranks folder``."""

import importlib
import os
import sys
from pathlib import Path

import torch.distributed as dist

module, rank, ranks, folder = sys.argv[1:]
os.environ |= {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
dist.init_process_group("gloo", f"file://{folder}/meeting", rank=int(rank), world_size=int(ranks))
importlib.import_module(f"{__package__}.{module}").everything(int(ranks), Path(folder))
dist.barrier()
dist.destroy_process_group()
