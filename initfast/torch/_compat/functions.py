"""Functions that are replaced while a `fast_init` block is open or a deferred tensor exists."""

import functools
import importlib.util
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .lookup import UnsupportedVersionError, private


@functools.cache
def stock_initializer(name: str) -> Callable[..., Tensor]:
    """Return torch's own function, whatever a library has put in its place in `torch.nn.init`."""
    code = getattr(_unpatched_init(), name)
    return types.FunctionType(code.__code__, vars(torch.nn.init), name, code.__defaults__)


@functools.cache
def _unpatched_init() -> types.ModuleType:
    spec: Any = torch.nn.init.__spec__
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


class HookPoint(NamedTuple):
    module: str
    name: str  # dotted, for a method

    def find(self) -> tuple[Any, str]:
        """Return the owner and its attribute's name."""
        private(self.module.partition(".")[0], sys.modules[self.module], self.name)
        *path, name = self.name.split(".")
        return functools.reduce(getattr, path, sys.modules[self.module]), name


# `trunc_normal_` is many operations to the dispatcher, but looks these names up at each call.
TRUNCATED_NORMAL = HookPoint("torch.nn.init", "_no_grad_trunc_normal_")
TIMM_TRUNCATED_NORMAL = HookPoint("timm.layers.weight_init", "_trunc_normal_")
NEW_PROCESS_GROUP = HookPoint("torch.distributed.distributed_c10d", "_update_default_pg")
DTENSOR_FACTORY = HookPoint("torch.distributed.tensor._api", "_dtensor_init_helper")
DTENSOR_SCATTER = HookPoint("torch.distributed.tensor.placement_types", "mesh_scatter")
DTENSOR_BROADCAST = HookPoint("torch.distributed.tensor.placement_types", "mesh_broadcast")
SAFETENSORS_TIES = HookPoint("safetensors.torch", "_remove_duplicate_names")

if TRUNCATED_NORMAL.name not in stock_initializer("trunc_normal_").__code__.co_names:
    raise UnsupportedVersionError("torch", f"a trunc_normal_ that calls {TRUNCATED_NORMAL.name}")
