import math

import pytest

from initfast._engine import binding


@pytest.fixture
def drawn(monkeypatch):
    """The sizes of the fills that have reached the kernels."""
    sizes, original = [], binding.fill

    def counted(plan, key, memory, *rest):
        sizes.append(math.prod(memory[1]))
        original(plan, key, memory, *rest)

    monkeypatch.setattr(binding, "fill", counted)
    return sizes
