"""What type checkers make of users' code. A line that must be an error says so in a comment."""

import re
import subprocess
import sys

import pytest

from .support import ROOT

pytestmark = pytest.mark.toolchain

PROGRAM = """
import array
from typing import Any, assert_type

import numpy as np
import torch
from numpy.typing import NDArray

import initfast
import initfast.torch


def use(
    matrix: NDArray[np.float16], parameter: torch.nn.Parameter, raw: "array.array[float]"
) -> None:
    assert_type(initfast.he_normal((3, 3)), NDArray[Any])
    assert_type(initfast.zeros(3, out=None), NDArray[Any])
    assert_type(initfast.orthogonal(out=matrix, layout="in_out"), NDArray[np.float16])
    assert_type(initfast.normal(0, 1, out=parameter, rng=0), torch.nn.Parameter)
    assert_type(initfast.ones(out=raw), "array.array[float]")
    model = initfast.torch.defer(lambda: torch.nn.Linear(3, 3), seed=0)
    assert_type(initfast.torch.materialize(model), torch.nn.Linear)
    text: str = initfast.he_normal((3, 3))  # error
    initfast.he_normal((3, 3), mode="fan_inn")  # error
    initfast.variance_scaling((3, 3), distribution="gaussian")  # error
    initfast.xavier_uniform((3, 3), layout="io")  # error
    initfast.uniform(out=[0.0])  # error
    initfast.torch.kaiming_normal_(parameter, mode="fan_avg")  # error
    initfast.torch.materialize(model, unwritten="ones")  # error
"""


@pytest.mark.parametrize(
    "checker", [["mypy"], ["pyright", "--pythonpath", sys.executable]], ids=["mypy", "pyright"]
)
def test_exactly_the_wrong_lines_are_errors(checker, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", *checker, tmp_path / "program.py"]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    found = {int(line) for line in re.findall(r"program\.py:(\d+)\b.*error", output)}
    assert found == {n for n, line in enumerate(PROGRAM.splitlines(), 1) if "# error" in line}, (
        output
    )
