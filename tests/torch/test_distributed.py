"""DTensors and deferred models on real gloo processes, which talk over loopback."""

import os
import subprocess
import sys

import pytest

from ..support import LOOPBACK, ROOT


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_gathered_tensors_equal_one_processs(ranks, tmp_path):
    command = [sys.executable, "-m", "tests.torch.ranks"]
    processes = [
        subprocess.Popen(
            [*command, str(rank), str(ranks), tmp_path / "rendezvous"],
            cwd=ROOT,
            env=os.environ | LOOPBACK,
        )
        for rank in range(ranks)
    ]
    try:
        assert [process.wait(timeout=600) for process in processes] == [0] * ranks
    finally:
        for process in processes:
            process.kill()
