"""`numpy.random`'s normal and uniform sampling, with its signatures, on initfast's kernels.

The numbers are initfast's own. Normal tails end at 6.34 standard deviations, and a normal draw is
accurate to 1e-5: right for weights and noise, but not for simulating rare events.
"""

from typing import Any

import numpy as np
from numpy.random import seed
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ._api.fill import fill
from ._engine.target import Relay
from ._targets.destination import destination
from ._weights import schemes
from ._weights.distributions import check_fits
from ._weights.formats import FLOAT64, Format, format_of
from ._weights.keys import Key

__all__ = [
    "Generator",
    "default_rng",
    "normal",
    "rand",
    "randn",
    "random",
    "seed",
    "standard_normal",
    "uniform",
]

_FLOAT64 = np.dtype(np.float64)
_NUMBERS = float, int, np.float32, np.float16, np.integer
_STANDARD = {"normal": (schemes.normal, 0.0, 1.0), "uniform": (schemes.uniform, 0.0, 1.0)}
_LARGEST = 1e300  # the kernels refuse what may overflow, where NumPy gives infinities


def _like(source: Any) -> Any:
    """Return a throwaway generator of NumPy's own, to raise its error for a doubtful argument."""
    if isinstance(source, np.random.Generator):
        return np.random.default_rng(0)
    return np.random.RandomState(0)


def _new(source: Any, scheme: tuple[Any, ...], size: Any, dtype: Any) -> Any:
    values = np.empty(() if size is None else size, dtype)  # which refuses a size as NumPy does
    fill(scheme, None, values, None, source, None, None)
    return values.item() if size is None else values


def _standard(source: Any, name: str, scheme: Any, size: Any, dtype: Any, out: Any) -> Any:
    if out is not None or (dtype is not np.float64 and dtype is not np.float32):
        # With nothing to draw, NumPy still checks the type and the array.
        getattr(_like(source), name)(0, dtype)
        if out is not None and not _is_plain(out, size, dtype):
            getattr(_like(source), name)(size, dtype, out)
    if out is None:
        return _new(source, scheme, size, dtype)
    return fill(scheme, None, out, None, source, None, None)


def _is_plain(out: Any, size: Any, dtype: Any) -> bool:
    is_usable = isinstance(out, np.ndarray) and out.flags.carray and out.dtype == dtype
    return is_usable and (size is None or (type(size) is tuple and size == out.shape))


def _as_floats(value: Any) -> NDArray[np.float64] | None:
    try:
        array = np.asarray(value)
    except ValueError:  # it is ragged, but NumPy may first object to the other parameter
        return None
    return array.astype(np.float64, copy=False) if np.can_cast(array.dtype, np.float64) else None


def _check_extremes(name: str, loc: NDArray[Any], scale: NDArray[Any], format: Format) -> None:
    """Refuse what a narrow type cannot hold, as the core does for a single distribution."""
    loc, scale = (each.ravel() for each in np.broadcast_arrays(loc, scale))
    size = abs(loc) + abs(scale)
    for at in size.argmax(), np.where(scale != 0, size, np.inf).argmin():
        if name == "normal":
            check_fits(schemes.normal((), loc[at], scale[at]), format)
        else:
            check_fits(schemes.uniform((), *sorted([loc[at], loc[at] + scale[at]])), format)


def _with_arrays(
    source: Any, name: str, first: Any, second: Any, size: Any, dtype: Any, out: Any
) -> Any:
    """Scale and shift a standard draw by parameters that are arrays, or are not finite."""

    def numpys(*arguments: Any) -> Any:
        return getattr(_like(source), name)(*arguments)

    loc, other = _as_floats(first), _as_floats(second)
    if loc is None or other is None:
        numpys(first, second, size)  # some objects it takes, as it does a Decimal
        loc, other = np.asarray(first, np.float64), np.asarray(second, np.float64)
    whole = size if out is None or size is not None else tuple(np.shape(out))
    with np.errstate(all="ignore"):
        try:
            scale = other if name == "normal" else other - loc
            is_usual = bool(np.isfinite(scale).all()) and not np.signbit(scale).any()
            shape = np.broadcast_shapes(loc.shape, other.shape, () if whole is None else whole)
            is_usual = is_usual and (whole is None or shape == np.broadcast_shapes(whole))
        except (TypeError, ValueError):
            is_usual = False
        if not is_usual:
            shape = np.shape(numpys(first, second, whole))
        result, target, *_ = destination(
            shape, out, dtype or (_FLOAT64 if out is None else None), None
        )
        if target.format is not FLOAT64 and scale.size and loc.size:
            _check_extremes(name, loc, scale, target.format)
        is_own = out is None and target.format is target.format.working
        values = result if is_own else np.empty(shape, target.format.working.name)
        fill(_STANDARD[name], None, values, None, source, None, None)
        values *= scale
        values += loc
    if not is_own and values.size:
        if isinstance(target, Relay):
            raise TypeError("with array parameters, out must not be sharded or deferred")
        target.assign((...,), values)
    return result.item() if whole is None and not shape else result


def _two_parameters(
    source: Any, name: str, first: Any, second: Any, size: Any, dtype: Any, out: Any
) -> Any:
    if isinstance(first, _NUMBERS) and isinstance(second, _NUMBERS):
        first, second = float(first), float(second)
        least = 0 if name == "normal" else first
        if abs(first) < _LARGEST and least < second < _LARGEST:
            scheme = _STANDARD[name][0], first, second
            if out is not None:
                return fill(scheme, size, out, dtype, source, None, None)
            kind = _FLOAT64 if dtype is None else format_of(dtype).numpy_dtype
            return _new(source, scheme, size, kind)
    return _with_arrays(source, name, first, second, size, dtype, out)


class Generator(np.random.Generator):
    """NumPy's generator, with `normal`, `standard_normal`, `uniform` and `random` from initfast.

    Each call of those takes 128 bits from the bit generator. Every other method is NumPy's.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.bit_generator,)

    def random(self, size: Any = None, dtype: DTypeLike = np.float64, out: Any = None) -> Any:
        """Draw uniformly from between 0 and 1."""
        return _standard(self, "random", _STANDARD["uniform"], size, dtype, out)

    def standard_normal(
        self, size: Any = None, dtype: DTypeLike = np.float64, out: Any = None
    ) -> Any:
        """Draw from N(0, 1)."""
        return _standard(self, "standard_normal", _STANDARD["normal"], size, dtype, out)

    def uniform(
        self,
        low: ArrayLike = 0.0,
        high: ArrayLike = 1.0,
        size: Any = None,
        *,
        dtype: Any = None,
        out: Any = None,
    ) -> Any:
        """Draw from between the bounds. `dtype` and `out` are as in `initfast.uniform`."""
        return _two_parameters(self, "uniform", low, high, size, dtype, out)

    def normal(
        self,
        loc: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
        size: Any = None,
        *,
        dtype: Any = None,
        out: Any = None,
    ) -> Any:
        """Draw from N(loc, scale²). `dtype` and `out` are as in `initfast.normal`."""
        return _two_parameters(self, "normal", loc, scale, size, dtype, out)


def default_rng(seed: Any = None) -> Generator:
    """Return a `Generator`, from whatever `numpy.random.default_rng` takes, or a `Key`.

    Examples
    --------
    >>> rng = initfast.random.default_rng(0)
    >>> rng.normal([0, 100], 1, (3, 2)).mean(axis=0).round(-1) + 0
    array([  0., 100.])
    """
    if isinstance(seed, Generator):
        return seed
    return Generator(
        np.random.default_rng(seed.bits if isinstance(seed, Key) else seed).bit_generator
    )


def random(size: Any = None) -> Any:
    """Draw uniformly from between 0 and 1, keyed from NumPy's global generator."""
    return _new(np.random, _STANDARD["uniform"], size, _FLOAT64)


def standard_normal(size: Any = None) -> Any:
    """Draw from N(0, 1), keyed from NumPy's global generator."""
    return _new(np.random, _STANDARD["normal"], size, _FLOAT64)


def rand(*shape: int) -> Any:
    """As `random`, with the extents as arguments."""
    return random(shape or None)


def randn(*shape: int) -> Any:
    """As `standard_normal`, with the extents as arguments.

    Examples
    --------
    >>> np.random.seed(0)
    >>> initfast.random.randn(784, 128).shape
    (784, 128)
    """
    return standard_normal(shape or None)


def uniform(
    low: ArrayLike = 0.0,
    high: ArrayLike = 1.0,
    size: Any = None,
    *,
    dtype: Any = None,
    out: Any = None,
) -> Any:
    """As `Generator.uniform`, keyed from NumPy's global generator."""
    return _two_parameters(np.random, "uniform", low, high, size, dtype, out)


def normal(
    loc: ArrayLike = 0.0,
    scale: ArrayLike = 1.0,
    size: Any = None,
    *,
    dtype: Any = None,
    out: Any = None,
) -> Any:
    """As `Generator.normal`, keyed from NumPy's global generator."""
    return _two_parameters(np.random, "normal", loc, scale, size, dtype, out)
