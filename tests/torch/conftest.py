import math

import pytest

from initfast._engine.target import ArrayTarget
from initfast.torch._memory import TensorTarget


@pytest.fixture
def drawn(monkeypatch):
    """The sizes of the fills that have reached the kernels."""
    sizes = []

    def counted(draw):
        def counting(target, *rest):
            sizes.append(math.prod(target.shape))
            draw(target, *rest)

        return counting

    for kind in ArrayTarget, TensorTarget:
        monkeypatch.setattr(kind, "draw", counted(kind.draw))
    return sizes
