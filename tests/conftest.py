from unittest import mock

import hypothesis
import pytest
from hypothesis.internal.conjecture import providers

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
# Hypothesis also tries the literals of whichever modules are loaded, so that a test's examples
# would depend on the tests before it.
mock.patch.object(providers, "_get_local_constants", providers.Constants).start()


@pytest.fixture(params=binding.backends())
def backend(request):
    before = initfast.backend()
    settings.use_backend(request.param)
    yield request.param
    settings.use_backend(before)
