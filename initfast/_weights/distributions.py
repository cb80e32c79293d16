"""Distributions, and whether a format can hold them."""

from dataclasses import dataclass
from typing import Any

from .formats import FLOAT64, Format

# In standard deviations: the largest draws, and half the width of a uniform distribution whose
# median size is the normal's.
_NORMAL_REACH = 6.35
_TAIL_REACH = 8.3
_BULK = 1.349

Interval = tuple[float, float]


class _Base:
    __slots__ = ("__dict__", "plans")

    plans: dict[Format, Any]  # where the engine keeps its work on this object; no part of the value

    def __post_init__(self) -> None:
        object.__setattr__(self, "plans", {})

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(vars(self).values())


# -0.0 equals 0.0, so a cache may answer for one with the other. That is safe because only a
# constant keeps the sign of a zero, and constants of different signs are not equal.
class _Random(_Base):
    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update({name: unsigned(number) for name, number in vars(self).items()})


def unsigned(number: float) -> float:
    """Return the number, or +0.0 for either zero."""
    return number or 0.0


@dataclass(frozen=True, eq=False)
class Constant(_Base):
    value: float

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self.value.hex() == other.value.hex()

    def __hash__(self) -> int:
        return hash(self.value)

    def within(self, deviations: float) -> Interval:
        return self.value, self.value


@dataclass(frozen=True)
class Uniform(_Random):
    low: float
    high: float

    def within(self, deviations: float) -> Interval:
        return self.low, self.high


@dataclass(frozen=True)
class Normal(_Random):
    loc: float
    scale: float

    def within(self, deviations: float) -> Interval:
        reach = min(deviations, _NORMAL_REACH) * self.scale
        return self.loc - reach, self.loc + reach


@dataclass(frozen=True)
class TruncatedNormal(_Random):
    loc: float
    scale: float
    low: float
    high: float

    def within(self, deviations: float) -> Interval:
        densest = min(max(self.loc, self.low), self.high)
        # Far from loc the density decays exponentially, and ever faster.
        distance = abs(densest - self.loc) / self.scale if self.scale else 0.0
        reach = self.scale * deviations**2 / max(deviations, 2 * distance)
        return max(self.low, densest - reach), min(self.high, densest + reach)


Distribution = Constant | Uniform | Normal | TruncatedNormal
ZERO = Constant(0.0)


def check_fits(distribution: Distribution, format: Format) -> None:
    """Refuse a distribution that would overflow the format, or round mostly to zero in it."""
    low, high = distribution.within(_TAIL_REACH)
    scale = getattr(distribution, "scale", 0.0)
    if not max(-low, high) < format.overflow or scale >= format.working.overflow:
        raise ValueError(f"{distribution} overflows dtype {format.name}")
    if low == high == 0 or format is FLOAT64:
        return
    low, high = distribution.within(_BULK)
    if min(high, format.smallest / 2) - max(low, -format.smallest / 2) >= (high - low) / 2:
        raise ValueError(
            f"{distribution} would be mostly zeros in dtype {format.name}, "
            f"whose smallest value is {format.smallest:.3g}"
        )
