import hypothesis
import pytest

import initfast
from initfast import _config, _core

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=200,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(params=_core.backends())
def backend(request):
    before = initfast.backend()
    _config.use_backend(request.param)
    yield request.param
    _config.use_backend(before)
