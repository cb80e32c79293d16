"""Plant one fault at a time in a copy of the project, and confirm that the tests catch it.

    python tools/plant_faults.py [part of a fault's name]

The golden digests would catch most of these alone, so they are left out of the run.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
# Each fault is a file, its right text and the wrong text.
IN_THE_CORE = {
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
IN_DEFERRED_MODELS = {
    "a replay without its settings": (
        "initfast/torch/_lazy/replay.py",
        "with settings.restored():",
        "if settings:",
    ),
    "a partial write taken for a whole one": (
        "initfast/torch/_lazy/history.py",
        "not reads and geometry.covers(previous.nbytes)",
        "not reads",
    ),
    "a fill of another view taken for a repeat": (
        "initfast/torch/_lazy/logs.py",
        "repeats and before.geometry == geometry",
        "repeats",
    ),
    "a scaling that ignores flushed denormals": (
        "initfast/torch/_lazy/rules.py",
        " or flushes_denormals():",
        ":",
    ),
    "a tie lost in loading": (
        "initfast/torch/_loading.py",
        "if load and _is_as_before",
        "if False and _is_as_before",
    ),
    "unwritten parameters accepted": (
        "initfast/torch/_materialize.py",
        "held.is_parameter and not accepts_zeros",
        "False",
    ),
    "a shard's tensors saved over one another": (
        "initfast/torch/_save.py",
        "used + aligned(tensor.nbytes)",
        "used",
    ),
}
IN_SHARDING = {
    "a GPU's own seed ignored": (
        "initfast/torch/_generators.py",
        "return None if is_shared else generator",
        "return None",
    ),
    "every shard drawn as the first": (
        "initfast/torch/_targets.py",
        "render(recipe, part_box, part, threads)",
        "render(recipe, Box.all_of(part_box.shape), part, threads)",
    ),
}
IN_RULES = {
    "two draws with one key": (
        "initfast/torch/_lazy/naming.py",
        "first.child(len(self.keys)) if self.keys else first",
        "first",
    ),
    "a snapshot that takes a weight's name": (
        "initfast/torch/_lazy/naming.py",
        "hops=arrival.hops + hops",
        "hops=0",
    ),
    "a transposed convolution's fans swapped": (
        "initfast/torch/_layers.py",
        "in_axis=0, out_axis=1, groups",
        "in_axis=1, out_axis=0, groups",
    ),
    "a padding row left random": ("initfast/torch/_initialize.py", "part.zero_()", "part"),
}
IN_REPORTS = {
    "a variance without the spread of its parts' means": (
        "initfast/torch/_reports/moments.py",
        "p.variance + d * d",
        "p.variance",
    ),
    "a weight norm's magnitude ignored": (
        "initfast/torch/_reports/describe.py",
        "and not derived.keeps_scale:",
        "and False:",
    ),
    "copies not found": ("initfast/torch/_reports/describe.py", "len(copies) > 1", "False"),
    "a weight left changed by diagnose": (
        "initfast/torch/_reports/unchanged.py",
        "_keep_values(weight, self.undo)",
        "pass",
    ),
}
IN_DROP_INS = {
    "a global seed ignored": (
        "initfast/random.py",
        '_two_parameters(np.random, "normal"',
        '_two_parameters(np.random.RandomState(0), "normal"',
    ),
    "every JAX shard drawn as the first": (
        "initfast/jax/_primitive.py",
        "start + corner[stacked:]",
        "start",
    ),
    "half of a Keras seed ignored": ("initfast/keras.py", "high << 32 | low", "low"),
}
GROUPS = [  # the faults, and the tests that must catch them
    (IN_THE_CORE, "test_schemes test_stream test_destinations test_cache"),
    (
        IN_DEFERRED_MODELS,
        "torch/test_recording torch/test_deferred_model torch/test_save torch/test_programs",
    ),
    (IN_SHARDING, "torch/test_shards torch/test_accelerator"),
    (IN_RULES, "torch/test_initialize torch/test_keys_by_name"),
    (IN_REPORTS, "torch/test_describe torch/test_diagnose"),
    (IN_DROP_INS, "test_random jax/test_sharding keras/test_backends"),
]


def tests_pass(copy: Path, tests: str) -> bool:
    build = [sys.executable, "setup.py", "-q", "build_ext", "--inplace"]
    subprocess.run(build, cwd=copy, check=True, capture_output=True)
    files = [f"tests/{name}.py" for name in tests.split()]
    test = [sys.executable, "-m", "pytest", "-qx", "-k", "not golden", *files]
    environment = os.environ | {"PYTHONPATH": str(copy)}  # for the tests' own subprocesses
    return subprocess.run(test, cwd=copy, env=environment, capture_output=True).returncode == 0


def main(wanted: str = "") -> None:
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "initfast")
        shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__"))
        for group, tests in GROUPS:
            faults = {fault: edit for fault, edit in group.items() if wanted in fault}
            if faults and not tests_pass(copy, tests):
                sys.exit(f"{tests} fail with no fault planted")
            for fault, (name, right, wrong) in faults.items():
                original = (copy / name).read_text()
                if right not in original:
                    sys.exit(f"{name} no longer contains {right}")
                (copy / name).write_text(original.replace(right, wrong))
                passed = tests_pass(copy, tests)
                print(f"{fault}: {'MISSED' if passed else 'caught'}", flush=True)
                missed |= passed
                (copy / name).write_text(original)
    sys.exit(missed)


if __name__ == "__main__":
    main(*sys.argv[1:])
