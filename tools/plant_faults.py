"""Plant one fault at a time in a copy of the project, and confirm that the tests catch it.

The golden digests would catch most of these alone, so they are left out of the run.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
FAULTS = {  # the file, its right text and the wrong text
    "a wrong fan": (
        "initfast/_weights/layouts.py",
        "axes.size(axes.outputs + axes.kernel)",
        "axes.size(axes.outputs)",
    ),
    "a wrong factor": (
        "initfast/_api/scaled.py",
        '2.0, "fan_avg", "normal"',
        '2.0, "fan_in", "normal"',
    ),
    "a wrong Philox constant": ("csrc/stream/philox.h", "0xBB67AE85u", "0xBB67AE87u"),
    "a wrong coefficient": ("csrc/stream/polynomials.h", "0x1.455cd2p-27f", "0x1.455cd4p-27f"),
    "a tail one too short": ("csrc/cpu/writer.c", "*count + TILE - 1", "*count + TILE - 2"),
    "a tail one too long": ("csrc/cpu/writer.c", "drawn, done * size)", "drawn, done * size + 1)"),
    "a dropped counter carry": (
        "csrc/cpu/writer.c",
        "<< 32) / TILE_COLUMNS",
        "<< 62) / TILE_COLUMNS",
    ),
    "a thread's part too short": ("csrc/cpu/fill.c", "count + threads - 1) /", "count) /"),
    "a float taken for an integer": (
        "initfast/_engine/binding.pyx",
        "and have_same_types(others, <tuple>kept[0])",
        "",
    ),
    "ties rounded up": ("csrc/stream/rounding.h", "0x7FFF + (as_bits(x) >> 16 & 1)", "0x8000"),
}
TESTS = [
    "tests/test_schemes.py",
    "tests/test_stream.py",
    "tests/test_destinations.py",
    "tests/test_cache.py",
]


def tests_pass(copy: Path) -> bool:
    build = [sys.executable, "setup.py", "-q", "build_ext", "--inplace"]
    subprocess.run(build, cwd=copy, check=True, capture_output=True)
    test = [sys.executable, "-m", "pytest", "-qx", "-k", "not golden", *TESTS]
    return subprocess.run(test, cwd=copy, capture_output=True).returncode == 0


def main() -> None:
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "initfast")
        shutil.copytree(
            ROOT, copy, symlinks=True, ignore=shutil.ignore_patterns(".*", "__pycache__")
        )
        if not tests_pass(copy):
            sys.exit("the tests fail with no fault planted")
        for fault, (name, right, wrong) in FAULTS.items():
            original = (copy / name).read_text()
            if right not in original:
                sys.exit(f"{name} no longer contains {right}")
            (copy / name).write_text(original.replace(right, wrong))
            passed = tests_pass(copy)
            print(f"{fault}: {'MISSED' if passed else 'caught'}", flush=True)
            missed |= passed
            (copy / name).write_text(original)
    sys.exit(missed)


if __name__ == "__main__":
    main()
