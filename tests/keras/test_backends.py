import os
import subprocess
import sys

import pytest

from ..support import ROOT


@pytest.mark.parametrize("name", ["jax", "torch"])
def test_on_a_backend(name):
    command = [sys.executable, "-m", "pytest", "-q", "tests/keras/on_a_backend.py"]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"KERAS_BACKEND": name}, check=True)
