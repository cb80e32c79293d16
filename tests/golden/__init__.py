"""What released seeds gave. An entry may be added, but never changed."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

PINNED = json.loads((Path(__file__).parent / "interfaces.json").read_text())


def assert_pinned(name, chunks):
    digest = hashlib.sha256(b"".join(chunks)).hexdigest()[:32]
    assert digest == PINNED.get(name), name


def assert_pinned_to_rounding(name, array):
    """For values that went through BLAS: a sum in which every element has its own weight."""
    values = np.asarray(array, np.float64).ravel()
    weighted = float(values @ np.cos(np.arange(len(values))))
    assert weighted == pytest.approx(PINNED.get(name), abs=1e-5), name
