import hypothesis
import pytest

import initfast
from initfast._engine import binding, settings

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=200,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(params=binding.backends())
def backend(request):
    before = initfast.backend()
    settings.use_backend(request.param)
    yield request.param
    settings.use_backend(before)
