"""Distributions, and whether a format can hold them."""

from typing import NamedTuple

from ._core import Plan
from ._formats import FLOAT64, Format

# In standard deviations: the largest draws, and half the width of a uniform distribution whose
# median size is the normal's.
_NORMAL_REACH = 6.35
_TAIL_REACH = 8.3
_BULK = 1.349

Interval = tuple[float, float]


class Constant(NamedTuple):
    value: float

    def plan(self, format: Format) -> Plan:
        return Plan.constant(format.code, self.value)

    def within(self, deviations: float) -> Interval:
        return self.value, self.value


class Uniform(NamedTuple):
    low: float
    high: float

    def plan(self, format: Format) -> Plan:
        return Plan.uniform(format.code, *self)

    def within(self, deviations: float) -> Interval:
        return self.low, self.high


class Normal(NamedTuple):
    loc: float
    scale: float

    def plan(self, format: Format) -> Plan:
        return Plan.normal(format.code, *self)

    def within(self, deviations: float) -> Interval:
        reach = min(deviations, _NORMAL_REACH) * self.scale
        return self.loc - reach, self.loc + reach


class TruncatedNormal(NamedTuple):
    loc: float
    scale: float
    low: float
    high: float

    def plan(self, format: Format) -> Plan:
        return Plan.truncated(format.code, *self)

    def within(self, deviations: float) -> Interval:
        densest = min(max(self.loc, self.low), self.high)
        # Far from loc the density decays exponentially, and ever faster.
        distance = abs(densest - self.loc) / self.scale if self.scale else 0.0
        reach = self.scale * deviations**2 / max(deviations, 2 * distance)
        return max(self.low, densest - reach), min(self.high, densest + reach)


Distribution = Constant | Uniform | Normal | TruncatedNormal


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
