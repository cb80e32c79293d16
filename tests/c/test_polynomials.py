import subprocess

import numpy as np
from scipy import special

from initfast import reference

from ..support import ROOT


def test_stated_errors_hold_for_every_input(tmp_path):
    flags = ["-O2", "-march=native", "-ffp-contract=off", f"-I{ROOT}/csrc"]
    source, program = ROOT / "tests/c/sweep.c", tmp_path / "sweep"
    subprocess.run(["cc", *flags, source, "-lm", "-o", program], check=True)
    words = subprocess.check_output(program, text=True).split()
    worst = dict(zip(words[::2], map(float, words[1::2]), strict=True))
    assert worst.pop("least_radius") > 1e-4
    assert 6.34 < worst.pop("most_radius") < 6.35
    limits = {
        "sine": 7.5e-7,
        "cosine": 2.5e-7,
        "large_radius": 2.8e-6,
        "middle_radius": 6e-6,
        "small_radius": 3e-4,
        "value": 1e-5,
        "quantile": 2.5e-6,
        "log_ratio": 3e-7,
    }
    assert {name: error for name, error in worst.items() if not 0 < error <= limits[name]} == {}


def test_tail_slope():
    z = np.r_[np.linspace(0, 20, 20_001), np.geomspace(20, 1e8, 2000)]
    w = np.sqrt(-2 * special.log_ndtr(-z))
    exact = w * np.sqrt(np.pi / 2) * special.erfcx(z / np.sqrt(2))
    t = 8 / (w + 3)
    slope = 1 - t * t / 8 * np.polynomial.Polynomial([0, *reference.TAIL]).deriv()(t - 1)
    assert (abs(slope - exact) < 1.4e-6 * np.clip(w / 8, 1, 3)).all()
