"""Every private name of torch's that the adapter uses, and every place where it hooks in.

A name that is missing raises an error that gives torch's version. Nothing falls back to other
numbers. tests/torch/test_compat.py holds torch to the behaviour that is assumed here.
"""

# ruff: noqa: F403

from .devices import *
from .dispatch import *
from .functions import *
from .lookup import *
from .modules import *
from .tensors import *
