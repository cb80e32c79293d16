"""What users install: a wheel built from the sdist."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from .support import ROOT

pytestmark = pytest.mark.toolchain


def test_the_wheel_has_one_extension_and_every_header_that_cuda_needs(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "*.so")
    )
    shutil.rmtree(source / "initfast/_engine/cuda/csrc", ignore_errors=True)
    subprocess.run([sys.executable, "-m", "build", "-o", tmp_path, source], check=True)
    (path,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(path) as wheel:
        names = wheel.namelist()
        for pattern in "initfast.h", "gpu/*.h", "stream/**/*.h":
            for header in (ROOT / "csrc").glob(pattern):
                packed = f"initfast/_engine/cuda/csrc/{header.relative_to(ROOT / 'csrc')}"
                assert wheel.read(packed) == header.read_bytes()
    assert len([name for name in names if name.endswith(".so")]) == 1
    assert {"initfast/py.typed", "initfast/_engine/binding.pyi"} < set(names)


def test_on_windows_the_build_stops_with_one_sentence():
    imports = "import runpy, sys, setuptools.command.build_ext; from Cython.Build import cythonize"
    command = [
        sys.executable,
        "-c",
        f"{imports}; sys.platform = 'win32'; runpy.run_path('setup.py')",
    ]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.endswith("WSL.\n") and result.stderr.count(".") == 1
