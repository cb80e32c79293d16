"""Make one layer of GPT-2 a thousand times too large, find it, and draw the manual's picture.

python examples/find_a_fault.py [picture.png]
"""

import sys

import torch
import transformers
from matplotlib.figure import Figure

import initfast.torch

with initfast.torch.fast_init(seed=0):
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config()).eval()
model.transformer.h[5].mlp.c_fc.weight.data.mul_(1000)
print(initfast.torch.describe(model))

tokens = torch.arange(1000, 1128).view(2, 64)
diagnosis = initfast.torch.diagnose(model, tokens, labels=tokens)
print(f"{diagnosis.verdict} at {diagnosis.culprit}: {diagnosis.advice}")
axes = Figure((7, 3.2), layout="constrained").subplots()
diagnosis.plot(axes).savefig(sys.argv[1] if sys.argv[1:] else "docs/diagnosis.png")
