import os
import re
import subprocess
import sys

import pytest

from examples import classic_results as classic

from .support import LOOPBACK, ROOT


def test_zero_weights_fail_only_with_a_hidden_layer():
    result = classic.zero_weights()
    assert result["spread between hidden units"] < 1e-9 * result["spread within a hidden unit"]
    assert result["accuracy with a hidden layer"] < 0.5
    assert result["accuracy of softmax regression"] > 0.95


@pytest.mark.parametrize("d", [16, 256, 4096])
def test_fan_in_uniform_gives_a_third(d):
    result = classic.fan_in_uniform(d)
    assert result["variance"] == pytest.approx(1 / 3, rel=0.04)
    assert result["share outside [-4, 4]"] < 1e-5


def test_fixed_scales():
    result = classic.fixed_scales()
    assert result["N(0, 1): share of saturated sigmoids"] > 0.55
    assert result["0.01 N(0, 1): shallow accuracy"] > 0.93
    assert result["0.01 N(0, 1): deep accuracy"] < 0.15


@pytest.mark.parametrize(
    ("activation", "name", "learns"),
    [
        ("tanh", "xavier_uniform", True),
        ("tanh", "small_normal", False),
        ("relu", "he_normal", True),
        ("relu", "msra", True),
        ("relu", "xavier_uniform", False),
    ],
)
def test_deep_networks(activation, name, learns):
    diagnosis, history = classic.deep_network(activation, name)
    assert diagnosis.verdict == ("healthy" if learns else "vanishing")
    assert max(history) > 0.8 if learns else max(history) < 0.2


def output_of(*arguments):
    environment = os.environ | LOOPBACK | {"CUDA_VISIBLE_DEVICES": ""}
    return subprocess.check_output(
        [sys.executable, *arguments], cwd=ROOT, env=environment, text=True
    )


def test_fast_llama():
    stock, ours = map(float, re.findall(r"std (\S+)", output_of("examples/fast_llama.py", "1")))
    assert ours == 0.02 == pytest.approx(stock, rel=0.01)  # torch 2.11's bfloat16 gives 0.0199


def test_training_does_not_depend_on_the_number_of_ranks():
    def losses(ranks):
        launch = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
        output = output_of(*launch, f"--nproc-per-node={ranks}", "examples/train_fsdp.py")
        return [float(loss) for loss in re.findall(r"loss (\S+)", output)]

    one = losses(1)
    assert one[-1] < one[0] - 1
    assert losses(3) == pytest.approx(one, abs=2e-3)


def test_find_a_fault(tmp_path):
    output = output_of("examples/find_a_fault.py", tmp_path / "picture.png")
    assert "0.02 to 20" in output and "exploding at transformer.h.5.mlp.c_fc" in output
