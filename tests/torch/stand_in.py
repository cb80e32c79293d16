"""An accelerator whose memory is the host's, on torch's backend for devices written in Python.

Importing this registers the device "standin" for good, so do that in a process of its own.
"""

import ctypes
import types

import torch
import torch.testing._internal.distributed.fake_pg
from torch.utils._pytree import tree_map_only
from torch.utils.backend_registration import (
    _DummyBackendModule,
    _setup_privateuseone_for_python_backend,
)

from initfast.torch._compat import without_our_keys

aten = torch.ops.aten
allocations = []  # never freed, so that their sum is the peak


class Generator(types.SimpleNamespace):
    def initial_seed(self):
        return self.seed

    def get_offset(self):
        return self.offset

    def set_offset(self, offset):
        self.offset = offset


class Module(_DummyBackendModule):
    default_generators = ()
    capturing = False

    def manual_seed(self, seed):
        self.default_generators = (Generator(seed=seed, offset=0, device=DEVICE),)

    manual_seed_all = manual_seed

    def is_current_stream_capturing(self):
        return self.capturing

    def set_device(self, device):
        pass


module = Module()
_setup_privateuseone_for_python_backend("standin", module)
DEVICE = torch.device("standin", 0)
module.manual_seed(torch.initial_seed())
torch.distributed.Backend.backend_capability["fake"].append("standin")
library = torch.library.Library("aten", "IMPL")
everything_else = torch.library.Library("_", "IMPL")
AS_THE_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)


def allocated():
    return sum(map(len, allocations))


def over(storage, dtype, *geometry):
    if storage.device.type == "cpu":
        return torch.empty(0, dtype=dtype).set_(storage, *geometry)
    tensor = torch._C._acc.create_empty_tensor((0,), dtype)
    return aten.set_.source_Storage_storage_offset.redispatch(
        AS_THE_CPU, tensor, storage, *geometry
    )


def empty_strided(size, stride, *, dtype=None, **_):
    shape = torch.empty_strided(size, stride, dtype=dtype, device="meta")
    nbytes = shape.untyped_storage().nbytes()
    allocations.append(memory := ctypes.create_string_buffer(nbytes))
    storage = torch._C._construct_storage_from_data_pointer(
        ctypes.addressof(memory), DEVICE, nbytes
    )
    return over(storage, shape.dtype, 0, size, stride)


def empty(size, *, dtype=None, memory_format=None, **_):
    strides = torch.empty(size, memory_format=memory_format, device="meta").stride()
    return empty_strided(size, strides, dtype=dtype)


def on_the_host(tensor):
    if tensor.is_cpu:
        return tensor
    own = tensor.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(
        own.data_ptr(), torch.device("cpu"), own.nbytes()
    )
    return over(storage, tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride())


def run_on_the_host(op, *args, **kwargs):
    twins = {}

    def lend(tensor):
        twin = on_the_host(tensor)
        twins[id(twin)] = twin, tensor
        return twin

    def take_back(result):
        if id(result) in twins:
            return twins[id(result)][1]
        new = empty_strided(result.shape, result.stride(), dtype=result.dtype)
        on_the_host(new).copy_(result)
        return new

    args, kwargs = tree_map_only(torch.Tensor, lend, (args, kwargs))
    for out in (value for name, value in kwargs.items() if name == "out" and not value.numel()):
        del twins[id(out)]
        kwargs["out"] = torch.empty(0, dtype=out.dtype)
    with without_our_keys():  # a real device's kernel would not come back to the dispatcher
        result = op(*args, **kwargs)
    return tree_map_only(torch.Tensor, take_back, result)


def metadata_only(op):
    return lambda *args, **kwargs: op.redispatch(AS_THE_CPU, *args, **kwargs)


library.impl("empty_strided", empty_strided, "PrivateUse1")
library.impl("empty.memory_format", empty, "PrivateUse1")
library.impl(
    "_copy_from",
    lambda source, to, *_: (on_the_host(to).copy_(on_the_host(source)), to)[1],
    "PrivateUse1",
)
for op in (
    aten.as_strided.default,
    aten.view.default,
    aten._reshape_alias.default,
    aten.set_.source_Storage_storage_offset,
):
    library.impl(op, metadata_only(op), "PrivateUse1")
everything_else.fallback(run_on_the_host, "PrivateUse1")
