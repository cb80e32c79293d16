"""initfast for PyTorch: `torch.nn.init`'s functions, `fast_init`, and deferred construction."""

from torch.nn.init import calculate_gain

from ._defer import defer
from ._fast_init import fast_init
from ._init import (
    constant_,
    dirac_,
    eye_,
    kaiming_normal_,
    kaiming_uniform_,
    normal_,
    ones_,
    orthogonal_,
    sparse_,
    trunc_normal_,
    uniform_,
    xavier_normal_,
    xavier_uniform_,
    zeros_,
)
from ._initialize import initialize
from ._materialize import is_deferred, materialize
from ._reports.describe import Description, describe
from ._reports.diagnose import diagnose
from ._save import save

__all__ = [
    "Description",
    "calculate_gain",
    "constant_",
    "defer",
    "describe",
    "diagnose",
    "dirac_",
    "eye_",
    "fast_init",
    "initialize",
    "is_deferred",
    "kaiming_normal_",
    "kaiming_uniform_",
    "materialize",
    "normal_",
    "ones_",
    "orthogonal_",
    "save",
    "sparse_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]
