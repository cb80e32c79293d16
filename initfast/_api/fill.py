"""The path that every scheme of independent values takes, and the type of its result."""

from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from numpy.typing import NDArray

from .._engine.plans import cached
from .._engine.render import render
from .._engine.settings import checked_threads
from .._targets.destination import destination
from .._weights.arguments import Shape
from .._weights.distributions import Distribution, check_fits
from .._weights.formats import Format
from .._weights.keys import key_of
from .._weights.recipes import Draw
from .._weights.schemes import Formula

if TYPE_CHECKING:
    import typing_extensions

    class _HasDLPack(Protocol):
        @property
        def __dlpack__(self) -> Any: ...

    # The type of `out`, which is returned. With no `out`, the result is a new NumPy array.
    Out = typing_extensions.TypeVar(
        "Out", bound=typing_extensions.Buffer | _HasDLPack, default=NDArray[Any]
    )
else:
    Out = TypeVar("Out")


def _fitting(whole: Shape, format: Format, formula: Formula, *parameters: Any) -> Distribution:
    distribution = formula(whole, *parameters)
    check_fits(distribution, format)
    return distribution


def fill(
    scheme: tuple[Any, ...],
    size: Any,
    out: Out | None,
    dtype: Any,
    rng: Any,
    region: Any,
    threads: Any,
) -> Out:
    """Draw from a `scheme`, which is a formula and then its parameters."""
    result: Out
    result, target, whole, box = destination(size, out, dtype, region)
    distribution = cached(_fitting, whole, target.format, scheme)
    if threads is not None:
        threads = checked_threads(threads)
    render(Draw(whole, distribution, key_of(rng, result)), box, target, threads)
    return result
