"""Neural-network weight initialization at the speed of memory, with the same bits everywhere."""

import importlib
from typing import TYPE_CHECKING, Any

from ._api.activations import for_activation, gain
from ._api.constants import constant, ones, zeros
from ._api.diagnose import diagnose
from ._api.diagnosis import Diagnosis
from ._api.plain import normal, small_normal, truncated_normal, uniform
from ._api.scaled import (
    fan_in_uniform,
    glorot_normal,
    glorot_uniform,
    he_normal,
    he_uniform,
    kaiming_normal,
    kaiming_uniform,
    lecun_normal,
    lecun_uniform,
    msra,
    variance_scaling,
    xavier_normal,
    xavier_uniform,
)
from ._api.structured import delta_orthogonal, dirac, identity, orthogonal, sparse
from ._engine.settings import (
    STREAM_VERSION,
    __version__,
    backend,
    get_num_threads,
    set_num_threads,
    show_config,
)
from ._weights.keys import Key
from ._weights.layouts import Layout, fans

__all__ = [
    "STREAM_VERSION",
    "Diagnosis",
    "Key",
    "Layout",
    "__version__",
    "backend",
    "constant",
    "delta_orthogonal",
    "diagnose",
    "dirac",
    "fan_in_uniform",
    "fans",
    "for_activation",
    "gain",
    "get_num_threads",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "identity",
    "kaiming_normal",
    "kaiming_uniform",
    "lecun_normal",
    "lecun_uniform",
    "msra",
    "normal",
    "ones",
    "orthogonal",
    "set_num_threads",
    "show_config",
    "small_normal",
    "sparse",
    "truncated_normal",
    "uniform",
    "variance_scaling",
    "xavier_normal",
    "xavier_uniform",
    "zeros",
]

if TYPE_CHECKING:
    from . import random as random
else:

    def __getattr__(name: str) -> Any:
        if name in ("jax", "keras", "random", "torch"):  # each takes longer to import than initfast
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
