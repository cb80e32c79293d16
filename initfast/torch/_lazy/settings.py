"""torch's global settings that can change an operation's result, which a replay must restore."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

_ONEDNN: Any = torch.backends.mkldnn


def flushes_denormals() -> bool:
    """`torch.set_flush_denormal` has no getter, but it sets the state that Python's floats use."""
    return sys.float_info.min / 2 == 0


class Settings(NamedTuple):
    default_dtype: torch.dtype
    threads: int  # which decide the order of a sum
    uses_onednn: bool
    matmul_precision: str
    flushes_denormals: bool

    @classmethod
    def current(cls) -> "Settings":
        return cls(
            torch.get_default_dtype(),
            torch.get_num_threads(),
            _ONEDNN.enabled,
            _ONEDNN.matmul.fp32_precision,
            flushes_denormals(),
        )

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            for change, wanted, present in zip(_SETTERS, self, self.current(), strict=True):
                if wanted != present:
                    undo.callback(change, present)
                    change(wanted)
            yield


def _set_matmul_precision(precision: str) -> None:
    """If the general setting gives this precision, go on following that."""
    _ONEDNN.matmul.fp32_precision = "none"
    if _ONEDNN.matmul.fp32_precision != precision:
        _ONEDNN.matmul.fp32_precision = precision


_SETTERS: tuple[Callable[[Any], Any], ...] = (
    torch.set_default_dtype,
    torch.set_num_threads,
    functools.partial(setattr, _ONEDNN, "enabled"),
    _set_matmul_precision,
    torch.set_flush_denormal,
)
