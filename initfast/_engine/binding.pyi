from collections.abc import Callable
from typing import Any, TypeVar, final

from numpy.random import BitGenerator
from numpy.typing import NDArray

_T = TypeVar("_T")
_Shape = tuple[int, ...]
# Address, shape, strides, the bytes in a unit of stride, and whether bytes are swapped.
_Memory = tuple[int, _Shape, _Shape, int, bool]

@final
class Plan:
    @staticmethod
    def constant(format: int, value: float) -> Plan: ...
    @staticmethod
    def uniform(format: int, low: float, high: float) -> Plan: ...
    @staticmethod
    def normal(format: int, loc: float, scale: float) -> Plan: ...
    @staticmethod
    def truncated(format: int, loc: float, scale: float, low: float, high: float) -> Plan: ...
    @staticmethod
    def lots() -> Plan: ...

@final
class GpuJob:
    blocks: int
    threads: int
    variant: tuple[int, int, int]  # of the kernel: its kind, format, and whether it clamps
    arguments: int  # the address of cuLaunchKernel's array of arguments
    def __init__(
        self, plan: Plan, key: tuple[int, int], memory: _Memory, whole: _Shape, start: _Shape | None
    ) -> None: ...

@final
class Cache:
    def __init__(self, may_keep: Callable[[tuple[Any, ...]], bool], most: int) -> None: ...
    def clear(self) -> None: ...
    def get(
        self, function: Callable[..., _T], first: Any, second: Any, others: tuple[Any, ...]
    ) -> _T: ...

class HostArray:
    array: Any
    shape: _Shape
    format: Any
    def __init__(self, array: NDArray[Any]) -> None: ...
    def draw(
        self,
        plan: Plan,
        key: tuple[int, int],
        whole: _Shape,
        start: _Shape | None,
        threads: int | None,
    ) -> None: ...

known_formats: dict[Any, Any]
default_threads: Callable[[], int]

def with_default_rounding(function: Callable[..., _T], *arguments: Any) -> _T: ...
def fill(
    plan: Plan,
    key: tuple[int, int],
    memory: _Memory,
    whole: _Shape,
    start: _Shape | None,
    threads: int | None,
) -> None: ...
def thin(
    values: NDArray[Any],
    format: int,
    lots: NDArray[Any],
    zeros_left: NDArray[Any],
    rows_left: float,
    smallest: float,
) -> None: ...
def reflect(vectors: NDArray[Any], gain: float) -> NDArray[Any]: ...
def next_words(generator: BitGenerator) -> tuple[int, int]: ...
def prefer_huge_pages(start: int, nbytes: int) -> None: ...
def usable_cpus() -> int: ...
def setting(name: bytes) -> str: ...
def backends() -> list[str]: ...
def use_backend(name: str) -> None: ...
