"""Real model code, built from small configurations."""

import contextlib
import math

import pytest
import torch
import transformers
from torch import nn

import initfast.torch as init

needs_jit = pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="torch 2.16 has none")
TEXT = {
    "vocab_size": 203,
    "hidden_size": 64,
    "intermediate_size": 104,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
DECODER = TEXT | {"num_key_value_heads": 2, "pad_token_id": 3, "bos_token_id": 1, "eos_token_id": 2}
VISION = {name: value for name, value in TEXT.items() if name != "vocab_size"} | {"image_size": 32}
SEQ2SEQ = {"vocab_size": 203, "d_model": 64, "pad_token_id": 3} | {
    f"{side}_{name}": value
    for side in ("encoder", "decoder")
    for name, value in [("layers", 1), ("attention_heads", 4), ("ffn_dim", 96)]
}
CONFIGS = {
    "LlamaForCausalLM": DECODER | {"tie_word_embeddings": True},
    "Gemma2ForCausalLM": DECODER | {"head_dim": 16},
    "GPT2LMHeadModel": {"vocab_size": 203, "n_embd": 64, "n_layer": 2, "n_head": 4},
    "GPTNeoXForCausalLM": TEXT,
    "BertForMaskedLM": TEXT,
    "ModernBertModel": DECODER | {"cls_token_id": 1, "sep_token_id": 2},
    "MixtralForCausalLM": DECODER | {"num_local_experts": 3},
    "Qwen3MoeForCausalLM": DECODER
    | {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 48},
    "T5ForConditionalGeneration": {"vocab_size": 203, "d_model": 64, "d_ff": 96, "num_layers": 1},
    "BartForConditionalGeneration": SEQ2SEQ,
    "WhisperForConditionalGeneration": SEQ2SEQ,
    "Wav2Vec2Model": TEXT | {"conv_dim": (32,) * 7, "num_conv_pos_embedding_groups": 4},
    "CLIPModel": {"text_config": TEXT, "vision_config": VISION | {"patch_size": 8}},
    "ViTForImageClassification": VISION | {"patch_size": 8},
    "SwinModel": {"embed_dim": 24, "depths": [1, 1], "num_heads": [2, 4], "image_size": 56},
    "ConvNextModel": {"hidden_sizes": [16, 32], "depths": [1, 1], "num_stages": 2},
    "EfficientNetModel": {"width_coefficient": 0.25, "depth_coefficient": 0.2, "hidden_dim": 320},
    "MambaForCausalLM": {"vocab_size": 203, "hidden_size": 64, "num_hidden_layers": 2},
}


def from_config(name, options):
    kind = getattr(transformers, name)
    return lambda: kind(kind.config_class(**options))


class NanoGPT(nn.Module):
    """Ties, redraws and rescales in its constructor."""

    def __init__(self, width=64, layers=2):
        super().__init__()
        self.embedding = nn.Embedding(203, width, padding_idx=5)
        self.positions = nn.Parameter(torch.randn(1, 50, width) * 0.01)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(3 * width, width)
            )
            for _ in range(layers)
        )
        self.head = nn.Linear(width, 203, bias=False)
        self.head.weight = self.embedding.weight
        self.register_buffer("frequencies", 1e4 ** -torch.linspace(0, 1, 8), persistent=False)
        for block in self.blocks:
            nn.init.normal_(block[2].weight, std=0.02)
            block[2].weight.data.mul_(1 / math.sqrt(2 * layers))
            block[1].weight.data[width : 2 * width].normal_(0, 0.05)

    def forward(self, tokens):
        x = self.embedding(tokens) + self.positions[:, : tokens.shape[1]]
        for block in self.blocks:
            x = x + block(x)
        return self.head(x)


MODELS = {name: from_config(name, options) for name, options in CONFIGS.items()} | {
    "NanoGPT": NanoGPT,
    "Transformer": lambda: nn.Transformer(64, 4, 2, 2, 96, batch_first=True),
    "LSTM": lambda: nn.LSTM(40, 50, 2, bidirectional=True),
    "convolutions": lambda: nn.Sequential(
        nn.Conv1d(16, 32, 5), nn.Conv2d(32, 64, 3, groups=4), nn.ConvTranspose3d(8, 16, 3)
    ),
}


def tensors_of(model):
    named = (
        model.named_parameters(remove_duplicate=False),
        model.named_buffers(remove_duplicate=False),
    )
    return {name: tensor for group in named for name, tensor in group}


def assert_identical(actual, expected, name=""):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), name
    bits = (t.detach().cpu().flatten().clone().view(torch.uint8) for t in (actual, expected))
    assert torch.equal(*bits), name


def assert_same_model(actual, expected):
    actual, expected = tensors_of(actual), tensors_of(expected)
    assert actual.keys() == expected.keys()
    for name, tensor in actual.items():
        gathered = tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
        assert_identical(gathered, expected[name], name)
        assert tensor.requires_grad == expected[name].requires_grad, name


@contextlib.contextmanager
def fake_rank(rank, ranks):
    """Act as one rank of many, with no others."""
    from torch.distributed.tensor.debug import _clear_sharding_prop_cache
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=rank, world_size=ranks, store=FakeStore())
    try:
        yield
    finally:
        torch.distributed.destroy_process_group()
        _clear_sharding_prop_cache()  # it would hand the next rank this one's mesh


def two_layers():
    return nn.Sequential(nn.Linear(6, 6), nn.Linear(6, 6))


def eager(build, seed=0):
    with init.fast_init(seed=seed):
        return build()


def assert_as_eager(build):
    model = init.materialize(init.defer(build, seed=0))
    assert_same_model(model, init.materialize(eager(build)))
    return model
