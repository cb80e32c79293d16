"""The scenarios of on_ranks/, on real gloo processes, which talk over loopback."""

import os
import subprocess
import sys
import time

import pytest

from ..support import LOOPBACK, ROOT


@pytest.mark.parametrize(
    ("scenario", "ranks"),
    [*(("sharding", n) for n in (1, 2, 3, 4)), ("deferred", 2), ("trainers", 2)],
)
def test_on_ranks(scenario, ranks, tmp_path):
    command = [sys.executable, "-m", "tests.torch.on_ranks", scenario]
    processes = [
        subprocess.Popen(
            [*command, str(rank), str(ranks), tmp_path], cwd=ROOT, env=os.environ | LOOPBACK
        )
        for rank in range(ranks)
    ]
    deadline = time.monotonic() + 300
    try:
        while None in (statuses := [process.poll() for process in processes]):
            assert not any(statuses) and time.monotonic() < deadline
            time.sleep(0.1)
        assert statuses == [0] * ranks
    finally:
        for process in processes:
            process.kill()
