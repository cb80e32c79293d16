import json
import os
import shutil
import signal
import subprocess
import sys
from collections import namedtuple

import peft
import pytest
import safetensors.torch
import torch
from torch import nn

from initfast.torch import defer, is_deferred, save

from ..support import PEAK, ROOT, linux, run_python
from .support import CONFIGS, MODELS, NanoGPT, assert_identical, assert_same_model, eager


def tensors_in(folder):
    return {
        name: tensor
        for file in folder.glob("*.safetensors")
        for name, tensor in safetensors.torch.load_file(file).items()
    }


@pytest.mark.parametrize("name", CONFIGS)
def test_keys_and_bytes_are_those_of_save_pretrained(name, tmp_path):
    ours, theirs, model = tmp_path / "ours", tmp_path / "theirs", defer(MODELS[name], seed=0)
    save(model, ours, max_shard_size="100KB")
    eager(MODELS[name]).save_pretrained(theirs)
    actual, expected = tensors_in(ours), tensors_in(theirs)
    assert actual.keys() == expected.keys()
    for key, tensor in actual.items():
        assert_identical(tensor, expected[key], key)
    for config in theirs.glob("*config.json"):
        assert (ours / config.name).read_text() == config.read_text()
    assert all(map(is_deferred, model.parameters()))


def test_from_pretrained_reads_the_shards(tmp_path):
    build = MODELS["MixtralForCausalLM"]
    save(model := defer(build, seed=0), str(tmp_path), max_shard_size=50_000)
    index = json.loads((tmp_path / "model.safetensors.index.json").read_text())
    assert len(set(index["weight_map"].values())) > 5
    assert_same_model(type(model).from_pretrained(tmp_path), eager(build))


def test_any_module_loads_strictly(tmp_path):
    save(defer(NanoGPT, seed=0).bfloat16(), tmp_path)
    assert os.listdir(tmp_path) == ["model.safetensors"]
    model = NanoGPT().bfloat16()
    model.load_state_dict(tensors_in(tmp_path))
    assert_same_model(model, eager(NanoGPT).bfloat16())


@pytest.mark.parametrize(
    "file", ["other.safetensors", "pytorch_model.bin", "config.json", "generation_config.json"]
)
def test_an_existing_checkpoint_is_left_alone(file, tmp_path):
    (tmp_path / file).write_text("theirs")
    with pytest.raises(FileExistsError, match=file):
        save(defer(MODELS["GPT2LMHeadModel"], seed=0), tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {file: "theirs"}


def test_refusals_come_before_any_drawing(tmp_path, monkeypatch, drawn):
    with pytest.raises(ValueError, match="nothing has written all of 0"):
        save(defer(lambda: nn.ParameterList([torch.empty(3)]), seed=0), tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1000))
    with pytest.raises(OSError, match="GB free"):
        save(defer(NanoGPT, seed=0), tmp_path)
    assert not drawn and not os.listdir(tmp_path)


def test_a_model_with_adapters_is_refused(tmp_path):
    model = defer(MODELS["LlamaForCausalLM"], seed=0)
    model.add_adapter(peft.LoraConfig(target_modules=["q_proj"]))
    with pytest.raises(TypeError, match="PEFT adapters"):
        save(model, tmp_path)


def test_an_interrupted_save_leaves_nothing(tmp_path, monkeypatch):
    original, written = safetensors.torch.save_file, []

    def save_file(*args):
        written.append(original(*args))
        if len(written) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(safetensors.torch, "save_file", save_file)
    with pytest.raises(KeyboardInterrupt):
        save(defer(NanoGPT, seed=0), tmp_path, max_shard_size=50_000)
    assert not os.listdir(tmp_path)


def test_a_killed_save_leaves_nothing_that_loads_and_can_be_repeated(tmp_path):
    program = f"""if True:
        import os, torch, initfast.torch as init
        os.rename = lambda *_: os.kill(os.getpid(), 9)
        model = init.defer(lambda: torch.nn.LSTM(40, 40), seed=0)
        init.save(model, {str(tmp_path)!r}, max_shard_size=999)
    """
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT).returncode == -signal.SIGKILL
    assert list(tmp_path.rglob("*model*"))
    assert not [*tmp_path.rglob("*.safetensors"), *tmp_path.rglob("*.json")]
    save(defer(NanoGPT, seed=0), tmp_path)
    assert os.listdir(tmp_path) == ["model.safetensors"]


@linux
def test_memory_is_two_shards(tmp_path):
    growth = run_python(
        f"""
        import huggingface_hub, safetensors.torch, torch, tqdm.auto, initfast.torch as init
        layers = (torch.nn.Linear(2048, 2048) for _ in range(48))
        model = init.defer(lambda: torch.nn.Sequential(*layers), seed=0)
        before = peak()
        init.save(model, {str(tmp_path)!r}, max_shard_size="100MB")
        print(peak() - before)
    """,
        PEAK,
    )
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) > 800e6
    assert int(growth) < 220e6
    shutil.rmtree(tmp_path)
