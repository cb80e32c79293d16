"""Neural-network weight initialization at the speed of memory, with the same bits everywhere."""

from ._config import (
    STREAM_VERSION,
    __version__,
    backend,
    get_num_threads,
    set_num_threads,
    show_config,
)
from ._constants import constant, ones, zeros
from ._diagnose import Diagnosis, diagnose
from ._diagonals import dirac, identity
from ._fans import Layout, fans, gain
from ._keys import Key
from ._orthogonal import delta_orthogonal, orthogonal
from ._plain import normal, small_normal, truncated_normal, uniform
from ._schemes import (
    fan_in_uniform,
    for_activation,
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
from ._sparse import sparse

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
