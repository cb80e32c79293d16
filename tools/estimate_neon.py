"""Estimates the NEON kernels' cycles for a float32 value, with llvm-mca's models of Arm cores.

    python tools/estimate_neon.py [llvm-mca-19]

It needs clang, gcc-aarch64-linux-gnu, and a recent llvm-mca: version 14 lacks Neoverse V2.
"""

import re
import subprocess
import sys
from pathlib import Path

CSRC = Path(__file__).parent.parent / "csrc"
COMPILERS = {
    "gcc": ["aarch64-linux-gnu-gcc"],
    "clang": ["clang", "--target=aarch64-linux-gnu", "-I/usr/aarch64-linux-gnu/include"],
}
FLAGS = ["-std=gnu11", "-O3", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]
CORES = ["neoverse-n1", "neoverse-v2"]
KINDS = {"UNIFORM_FOLDED": True, "NORMAL": False, "TRUNCATED_CENTRE": True, "TRUNCATED_TAIL": True}
VALUES_A_TURN, TURNS = 64, 100

# The kernel's inner loop with no branch inside it, as llvm-mca follows none.
PROBE = """
void probe_{kind}(const initfast_plan *shared, initfast_key key, uint32_t high, char *to, int n) {{
    initfast_plan plan = *shared;
    plan.clamps = {clamps};
    line_copy none = {{0}};
    ROLLED for (position at = {{key, high, 0, &none}}; n--; at.low += LANES, to += 512) {{
        fill_columns(to, 0, &plan, INITFAST_{kind}, INITFAST_FLOAT32, at);
    }}
}}
"""


def output(command: list[str], given: str) -> str:
    return subprocess.run(
        command, input=given, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def loop_body(assembly: str, function: str) -> str:
    """Return the instructions from a label to the branch back to it."""
    code = assembly.partition(f"\n{function}:")[2].partition(".size")[0]
    loops = re.findall(r"^(\.L\w+):(.*?)^\t(?:b\.?[a-z]{2}|cbnz)\t[^\n]*\1$", code, re.M | re.S)
    ((_, body),) = loops
    assert not re.search(r"^\.L\w+:", body, re.M), f"{function} is not fully unrolled"
    return "\n".join(re.findall(r"^\t[a-z].*", body, re.M))


def main(mca: str = "llvm-mca") -> None:
    probes = [PROBE.format(kind=kind, clamps=int(clamps)) for kind, clamps in KINDS.items()]
    source = '#include "cpu/backend_neon.c"\n' + "".join(probes)
    print("| compiler | core |", " | ".join(KINDS).lower(), "|")
    for name, compiler in COMPILERS.items():
        assembly = output([*compiler, *FLAGS, f"-I{CSRC}", "-S", "-o-", "-xc", "-"], source)
        for core in CORES:
            command = [mca, "-mtriple=aarch64", f"-mcpu={core}", f"-iterations={TURNS}"]
            reports = (output(command, loop_body(assembly, f"probe_{kind}")) for kind in KINDS)
            totals = (int(report.split("Total Cycles:")[1].split()[0]) for report in reports)
            cycles = (f"{total / TURNS / VALUES_A_TURN:.1f}" for total in totals)
            print(f"| {name} | {core} |", " | ".join(cycles), "|")


if __name__ == "__main__":
    main(*sys.argv[1:])
