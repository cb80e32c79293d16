"""Sends unchanged model code's sampling to initfast."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, SupportsIndex

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .. import _arguments
from . import _draws
from ._tensors import is_traced

aten = torch.ops.aten
Op = Callable[..., Any]

_UNIFORM, _NORMAL = aten.uniform_.default, aten.normal_.default
# For each factory, its distribution and the operation that allocates the same tensor.
_FACTORIES = {
    getattr(factory, overload): (describe, empty)
    for factory, describe, empty in [
        (aten.rand, _draws.uniform, aten.empty.memory_format),
        (aten.randn, _draws.normal, aten.empty.memory_format),
        (aten.rand_like, _draws.uniform, aten.empty_like.default),
        (aten.randn_like, _draws.normal, aten.empty_like.default),
    ]
    for overload in ("default", "generator", "out", "generator_out")
    if overload in factory.overloads()
}
_FACTORIES[aten.normal.float_float] = _draws.normal, aten.empty.memory_format
_FACTORIES[aten.normal.float_float_out] = _draws.normal, aten.empty.memory_format


class QuietMode(TorchDispatchMode):
    supports_higher_order_operators = True

    __init__: Callable[..., None]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports torch._dynamo, which takes a second


class _Sampling(QuietMode):
    def __torch_dispatch__(self, func: Op, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is _UNIFORM or func is _NORMAL:
            describe = _draws.uniform if func is _UNIFORM else _draws.normal
            parameters = (*args[1:], *(0.0, 1.0)[len(args) - 1 :])
            if _draws.draw(args[0], kwargs.get("generator"), describe, *parameters):
                return args[0]
        elif func in _FACTORIES and not is_traced():
            describe, empty = _FACTORIES[func]
            *parameters, like = args
            options = dict(kwargs)
            generator, tensor = options.pop("generator", None), options.pop("out", None)
            if tensor is None:
                tensor = empty(like, **options)
            elif tensor.shape != (shape := torch.Size(getattr(like, "shape", like))):
                tensor.resize_(shape)
            if _draws.draw(tensor, generator, describe, *(parameters or (0.0, 1.0))):
                return tensor
        elif _fusion.unseen and _fusion.unseen[-1][0] in sys.modules:
            _fusion.patch_imported()  # a layer allocates before it initializes
        return func(*args, **kwargs)


class _Fusion:
    """Replaces the functions behind torch's and timm's `trunc_normal_` while any block is open.

    No mode sees either as one operation, but both look these names up when they are called.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.thread = threading.local()
        self.blocks = 0
        self.unseen: list[tuple[str, str]] = []
        self.patches = contextlib.ExitStack()

    def _fused(self, original: Op) -> Op:
        def trunc_normal_(tensor: Any, mean: Any, std: Any, a: Any, b: Any, **options: Any) -> Any:
            inside = getattr(self.thread, "blocks", 0)
            if inside and _draws.draw_truncated(tensor, options.get("generator"), mean, std, a, b):
                return tensor
            return original(tensor, mean, std, a, b, **options)

        return trunc_normal_

    def patch_imported(self) -> None:
        with self.lock:
            for path, name in list(self.unseen):
                if original := getattr(sys.modules.get(path), name, None):
                    self.unseen.remove((path, name))
                    self.patches.callback(setattr, sys.modules[path], name, original)
                    setattr(sys.modules[path], name, self._fused(original))

    def __enter__(self) -> None:
        self.thread.blocks = getattr(self.thread, "blocks", 0) + 1
        with self.lock:
            self.blocks += 1
            if self.blocks == 1:
                self.unseen = [
                    ("torch.nn.init", "_no_grad_trunc_normal_"),
                    ("timm.layers.weight_init", "_trunc_normal_"),
                ]
            self.patch_imported()

    def __exit__(self, *error: object) -> None:
        self.thread.blocks -= 1
        with self.lock:
            self.blocks -= 1
            if self.blocks == 0:
                self.patches.close()


_fusion = _Fusion()


@contextlib.contextmanager
def fast_init(seed: SupportsIndex | None = None) -> Iterator[None]:
    """Make this thread's uniform, normal and truncated normal sampling use initfast.

    It covers `torch.nn.init`, ``Tensor.uniform_`` and ``normal_``, `torch.rand`, `torch.randn`,
    their ``_like`` forms, and timm's ``trunc_normal_``. Other operations behave as before.

    Parameters
    ----------
    seed : int, optional
        Seeds torch's CPU generator for the block, and restores it afterwards. Without it, the
        block draws from that generator as it stands.

    Examples
    --------
    >>> with initfast.torch.fast_init(seed=0):
    ...     model = torch.nn.Transformer(64, batch_first=True)
    """
    with torch.random.fork_rng(devices=[], enabled=seed is not None):
        if seed is not None:
            torch.default_generator.manual_seed(_arguments.integer(seed, "seed"))
        with _fusion, _Sampling():
            yield
