import jax
import pytest

from initfast.jax import _primitive

jax.config.update("jax_num_cpu_devices", 8)


@pytest.fixture
def parts(monkeypatch):
    """The shapes that the host has been asked to fill."""
    shapes, original = set(), _primitive._run

    def noted(out, *rest):
        shapes.add(out.shape)
        original(out, *rest)

    monkeypatch.setattr(_primitive, "_run", noted)
    return shapes
