"""Stream version 1 in plain Python, bit for bit: the specification that the kernels are held to.

It uses neither NumPy nor the extension, and is about ten thousand times slower than they are.
Python's floats are doubles, so every float32 step is spelled `f32(...)` or `fma(...)`.
docs/stream.md gives the reasons behind each step.

>>> from initfast import reference
>>> reference.normal(7, 0, 3, 0.0, 1.0) == initfast.normal(size=3, rng=7).tolist()
True
"""

import functools
import hashlib
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

MASK = 2**32 - 1
USE_UNIFORM, USE_NORMAL, USE_TRUNCATED, USE_TAIL, USE_SPARSE, USE_REFINEMENT = 0, 1, 2, 3, 4, 8
NORMAL_REACH = 6.35  # which no standard normal draw attains
CENTRE_REACH = 2.59  # of QUANTILE's fit


def _table(text: str) -> list[float]:
    return [float.fromhex(word) for word in text.split()]


TWO_LN_2, MEDIAN_DEPTH = _table("1.62e430p0 1.2d6abe44afc43p0")
LOG_BEND = _table("-1.8b9e3cp21 1.0162p-2 1.2c6ea6p-27 1.fc3106p-51 -1.fd3094p-75 1.f6c392p-98")
SINE = _table("1.921f5cp-23 -1.4ab276p-24 1.455cd2p-27 -1.1bf7f0p-31")
COSINE = _table("1.fffffep-24 -1.3bd3a4p-23 1.03bcfcp-25 -1.54f5e8p-29 1.c1f36ap-34")
QUANTILE = _table(
    "1.40d93cp0 1.4ffaeep0 1.0c1a1ep-2 -1.b36344p-3 -1.960d8ap-5 1.694436p-4 -1.97c02cp-6"
)
LOG_RATIO = _table(
    "1.fffffcp0 1.000482p0 1.53e010p-1 1.165388p-1 1.496a1ep-4 1.8f31d2p0 -1.12e858p1 1.2e4ae0p1"
)
TAIL = _table(
    "-1.130616p-1 -1.b51860p-4 -1.18647cp-4 -1.faf8bcp-7 -1.bf4bb4p-7 1.fe0e5ap-9 "
    "-1.0a7d1ap-6 -1.dc42aep-8 1.66cf56p-6 -1.95a906p-11 -1.3f49b2p-6 1.222778p-7"
)


# Keys


def seed_key(seed: int) -> int:
    """Return the first two outputs of NumPy's PCG64, seeded through its SeedSequence."""

    def hasher(state: int, multiplier: int) -> Callable[[int], int]:
        def scramble(word: int) -> int:
            nonlocal state
            word ^= state
            state = state * multiplier & MASK
            word = word * state & MASK
            return word ^ word >> 16

        return scramble

    entropy = [seed >> shift & MASK for shift in range(0, max(seed.bit_length(), 128), 32)]
    scramble = hasher(0x43B0D7E5, 0x931E8875)
    pool = [scramble(word) for word in entropy[:4]]
    for source in range(len(entropy)):
        for i in range(4):
            if i != source:
                word = scramble(pool[source] if source < 4 else entropy[source])
                mixed = (0xCA01F9DD * pool[i] - 0x4973F715 * word) & MASK
                pool[i] = mixed ^ mixed >> 16
    scramble = hasher(0x8B51F9DD, 0x58F38DED)
    w = [scramble(pool[i % 4]) for i in range(8)]
    start, sequence = (w[i] << 64 | w[i + 1] << 96 | w[i + 2] | w[i + 3] << 32 for i in (0, 4))

    increment, multiplier = 2 * sequence + 1, 0x2360ED051FC65DA44385DF649FCCF645
    state, key = (increment + start) * multiplier + increment, 0
    for shift in (0, 64):
        state = (state * multiplier + increment) % 2**128
        folded, rotation = (state >> 64 ^ state) % 2**64, state >> 122
        key |= (folded >> rotation | folded << 64 - rotation) % 2**64 << shift
    return key


def child_key(key: int, name: str | int) -> int:
    label = ("s" if isinstance(name, str) else "i") + str(name)
    message = key.to_bytes(16, "little") + label.encode()
    digest = hashlib.blake2b(message, digest_size=16, person=b"initfast.child").digest()
    return int.from_bytes(digest, "little")


# Arithmetic


class Format(NamedTuple):
    bits: int
    mantissa_bits: int
    least_exponent: int
    largest: float

    def spacing(self, x: float) -> float:
        return 2.0 ** (max(math.frexp(x)[1] - 1, self.least_exponent) - self.mantissa_bits)

    def round(self, x: float) -> float:
        """Round to nearest, ties to even."""
        size = round(abs(x) / self.spacing(x)) * self.spacing(x) if math.isfinite(x) else math.inf
        return math.copysign(size if size <= self.largest else math.inf, x)

    def least_above(self, bound: float) -> float:
        """Return the least finite value above `bound`; for 8-bit formats, at or above it."""
        bound = max(math.nextafter(bound, math.inf) if self.bits > 8 else bound, -self.largest)
        return math.ceil(bound / self.spacing(bound)) * self.spacing(bound) or -0.0


FORMATS = {
    "float64": Format(64, 52, -1022, float.fromhex("1.fffffffffffffp1023")),
    "float32": Format(32, 23, -126, float.fromhex("1.fffffep127")),
    "float16": Format(16, 10, -14, 65504.0),
    "bfloat16": Format(16, 7, -126, float.fromhex("1.fep127")),
    "float8_e4m3fn": Format(8, 3, -6, 448.0),
    "float8_e5m2": Format(8, 2, -14, 57344.0),
}
f32 = FORMATS["float32"].round


def fma(a: float, b: float, c: float) -> float:
    """Return a * b + c, rounded once to float32."""
    product = a * b  # exact, as the factors have 24 bits each
    total = product + c
    lost = math.fsum([product, c, -total])
    # An inexact sum must not pass for a tie: move it to the neighbour whose last bit is odd.
    if lost and struct.pack("<d", total)[0] % 2 == 0:
        total = math.nextafter(total, math.copysign(math.inf, lost))
    return f32(total)


def horner(coefficients: Sequence[float], x: float) -> float:
    return functools.reduce(lambda total, c: fma(total, x, c), reversed(coefficients))


def below_one(u: float) -> int:
    """Return how far the float32 bit pattern of u, in (0, 1], lies below that of 1."""
    return 0x3F800000 - int.from_bytes(struct.pack("<f", u), "little")


def scaled_log(u: float) -> float:
    """Return about -2^47 ln(u), and never zero."""
    fraction = below_one(u) % 2**23
    bend = fma(horner(LOG_BEND, fraction), fraction, 2**21)
    return fma(f32(below_one(u)), 2**23 * TWO_LN_2, bend)


# Random bits


@functools.lru_cache(maxsize=128)
def philox(counter: tuple[int, int, int, int], key: tuple[int, int]) -> tuple[int, int, int, int]:
    """Philox4x32-10."""
    (x0, x1, x2, x3), (k0, k1) = counter, key
    for _ in range(10):
        high0, low0 = divmod(0xD2511F53 * x0, 2**32)
        high2, low2 = divmod(0xCD9E8D57 * x2, 2**32)
        x0, x1, x2, x3 = high2 ^ x1 ^ k0, low2, high0 ^ x3 ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) & MASK, (k1 + 0xBB67AE85) & MASK
    return x0, x1, x2, x3


def words(key: int, use: int, index: int) -> tuple[int, int, int, int]:
    """Return the three words that a value shares with three others, and its place among them."""
    tile, row, column = index // 128, index // 8 % 16, index % 8
    k0, k1, k2, k3 = (key >> shift & MASK for shift in (0, 32, 64, 96))
    positions = (use << 60 | block << 58 | 8 * tile + column for block in range(3))
    a, b, c = (philox((p & MASK, p >> 32, k2, k3), (k0, k1))[row // 4] for p in positions)
    return a, b, c, row % 4


# Standard draws


def standard_uniform(key: int, use: int, index: int) -> float:
    """Return the middle of one of 2^24 cells of (-1, 1)."""
    a, b, c, place = words(key, use, index)
    cell = [a >> 8, b >> 8, c >> 16 << 8 | a % 256, c % 2**16 << 8 | b % 256][place]
    signed = cell - 2**24 if cell >= 2**23 else cell
    return (2 * signed + 1) / 2**24


def box_muller_inputs(key: int, index: int) -> tuple[float, float, int]:
    """Return u in (0, 1), an angle in (-1, 1) quarter turns, and a sign. Each is exact."""
    a, b, c, place = words(key, USE_NORMAL, index)
    own, shared = (a, c >> 16) if place < 2 else (b, c % 2**16)
    u = (2**29 - (own % 2**29 | 1)) / 2**29
    angle = (2 * (own >> 29 << 16 | shared) + 1) / 2**19 - 1
    return u, angle, -1 if own % 2 else 1


def standard_normal(key: int, index: int) -> float:
    u, x, sign = box_muller_inputs(key, index)
    radius = sign * f32(math.sqrt(scaled_log(f32(u))))
    if index // 8 % 2 == 0:
        return f32(radius * horner(COSINE, f32(x * x)))
    return f32(radius * f32(horner(SINE, f32(x * x)) * x))


class Split(NamedTuple):
    """The shares of a tail on either side of a point."""

    within: float
    beyond: float


def centre_draw(key: int, index: int, lower: Split, upper: Split) -> float:
    origin, mass = (upper.within - lower.within) / 2, (upper.within + lower.within) / 2
    x = fma(standard_uniform(key, USE_TRUNCATED, index), f32(mass), f32(origin))
    return f32(horner(QUANTILE, scaled_log(fma(-x, x, 1)) / 2**49) * x)


def tail_draw(key: int, index: int, lower: Split, upper: Split, depth: float) -> float:
    s, extra = standard_uniform(key, USE_TRUNCATED, index), standard_uniform(key, USE_TAIL, index)
    up, down = fma(extra, 2**-25, fma(s, 0.5, 0.5)), fma(extra, -(2**-25), fma(s, -0.5, 0.5))
    mass = f32(lower.within + upper.within)
    inside = fma(up, mass, f32(-lower.within))
    if abs(inside) < 0.5:
        octaves, fraction = 0, abs(inside)
    else:
        beyond = min(fma(up, mass, f32(lower.beyond)), fma(down, mass, f32(upper.beyond)))
        octaves, fraction = below_one(beyond) >> 23, below_one(beyond) % 2**23 / 2**24
    log = fma(horner(LOG_RATIO, fraction), fraction, f32(octaves * TWO_LN_2))
    growth = f32(math.sqrt(fma(log, f32(1 / (depth * depth)), 1)))
    shrink = f32(8 / fma(growth, f32(depth), 3))
    slope = horner([f32(c) for c in chord_slope(depth)], f32(shrink - 1))
    return math.copysign(f32(f32(log / f32(growth + 1)) * fma(slope, shrink, 1)), inside)


# Set-up for truncated normals, in doubles. A point's upper tail is exp(-depth^2 / 2).


def chord_slope(depth: float) -> list[float]:
    t, quotient, slope = 8 / (depth + 3), 0.0, list[float]()
    for coefficient in reversed(TAIL):
        quotient = quotient * (t - 1) + coefficient
        slope.insert(0, quotient * (-t / 8))
    return slope


def deepen(depth: float, distance: float) -> float:
    """Return how much deeper the point `distance` beyond the one at `depth` is."""
    step = distance
    for _ in range(12):
        t, total = 8 / (depth + step + 3), 0.0
        for coefficient in reversed(chord_slope(depth)):
            total = total * (t - 1) + coefficient
        step = distance / (1 + t * total)
    return step


def split_tail(depth: float, distance: float) -> Split:
    step = deepen(depth, min(distance, 64))
    decay = step * (depth + step / 2)
    if decay > 50:
        return Split(1.0, 0.0)
    within = 0.0
    for k in range(8, 0, -1):
        within = decay / 1024 / k * (1 - within)
    beyond = 1 - within
    for _ in range(10):
        within, beyond = within * (2 - within), beyond * beyond
    return Split(within, beyond)


# Values


class Sampler(NamedTuple):
    """A value is loc + scale * draw(key, index), held inside the bounds."""

    draw: Callable[[int, int], float]
    use: int
    loc: float
    scale: float
    bounds: tuple[float, float] | None
    is_uniform: bool = False


def _uniform_sampler(use: int, low: float, high: float) -> Sampler:
    def draw(key: int, index: int) -> float:
        return standard_uniform(key, use, index)

    return Sampler(draw, use, low / 2 + high / 2, high / 2 - low / 2, (low, high), is_uniform=True)


def _constant(value: float, count: int, dtype: str) -> list[float]:
    return [value if dtype == "float64" else FORMATS[dtype].round(f32(value))] * count


def _values(sampler: Sampler, key: Any, start: int, count: int, dtype: str) -> list[float]:
    key, format = seed_key(key) if isinstance(key, int) else key.bits, FORMATS[dtype]
    least, most = (-format.largest, format.largest) if format.bits == 8 else (-math.inf, math.inf)
    if sampler.bounds:
        low, high = sampler.bounds
        least, most = format.least_above(low), -format.least_above(-high)
        if least > most:
            return _constant(low if low == high else low / 2 + high / 2, count, dtype)

    def value(index: int) -> float:
        draw = sampler.draw(key, index)
        if dtype != "float64":
            return fma(draw, f32(sampler.scale), f32(sampler.loc))
        if sampler.is_uniform:
            half_cell = 2.0**-24
        else:  # half the gap to the next float32 toward zero
            half_cell = FORMATS["float32"].spacing(math.nextafter(draw, 0)) / 2 if draw else 0.0
        nudge = standard_uniform(key, sampler.use + USE_REFINEMENT, index) * half_cell
        return (draw + nudge) * sampler.scale + sampler.loc

    return [format.round(min(max(value(i), least), most)) for i in range(start, start + count)]


def uniform(
    key: Any, start: int, count: int, low: float = 0.0, high: float = 1.0, dtype: str = "float32"
) -> list[float]:
    """Return `count` values from flat index `start` on. `key` is a `Key` or an integer seed."""
    return _values(_uniform_sampler(USE_UNIFORM, low, high), key, start, count, dtype)


def normal(
    key: Any, start: int, count: int, loc: float = 0.0, scale: float = 1.0, dtype: str = "float32"
) -> list[float]:
    """Return normal values, as `uniform` does uniform ones."""
    if scale == 0:
        return _constant(loc, count, dtype)
    return _values(Sampler(standard_normal, USE_NORMAL, loc, scale, None), key, start, count, dtype)


def truncated_normal(
    key: Any,
    start: int,
    count: int,
    loc: float = 0.0,
    scale: float = 1.0,
    dtype: str = "float32",
    *,
    cut: float | tuple[float, float] = 2.0,
    bounds: tuple[float, float] | None = None,
) -> list[float]:
    """Return truncated normal values. `bounds`, if given, replaces `cut`."""
    if scale == 0:
        return _constant(min(max(loc, bounds[0]), bounds[1]) if bounds else loc, count, dtype)
    ends = cut if isinstance(cut, tuple) else (-cut, cut)
    low, high = bounds = bounds or (loc + ends[0] * scale, loc + ends[1] * scale)
    a, b, width = (low - loc) / scale, (high - loc) / scale, (high - low) / scale

    if width * max(-a, b) < 2**-26:  # the density is flat, to within a float32's rounding
        sampler = _uniform_sampler(USE_TRUNCATED, low, high)
    elif a <= -NORMAL_REACH and b >= NORMAL_REACH:
        sampler = Sampler(standard_normal, USE_NORMAL, loc, scale, bounds)
    else:
        if a <= 0 <= b:
            depth, lower, upper = MEDIAN_DEPTH, *(split_tail(MEDIAN_DEPTH, d) for d in (-a, b))
        else:
            depth = MEDIAN_DEPTH + deepen(MEDIAN_DEPTH, min(max(a, -b), 2.0**120))
            lower, upper = Split(0.0, 1.0), split_tail(depth, width)
            loc, scale = (low, scale) if a > 0 else (high, -scale)
        if a <= 0 <= b and max(-a, b) <= CENTRE_REACH:
            draw = functools.partial(centre_draw, lower=lower, upper=upper)
        else:
            draw = functools.partial(tail_draw, lower=lower, upper=upper, depth=depth)
            scale /= depth
        sampler = Sampler(draw, USE_TRUNCATED, loc, scale, bounds)
    return _values(sampler, key, start, count, dtype)


def sparse(
    key: Any, rows: int, columns: int, zeros: int, std: float = 0.01, dtype: str = "float32"
) -> list[float]:
    """Return a matrix in C order with `zeros` zeros in each column."""
    format, count = FORMATS[dtype], rows * columns
    smallest = format.spacing(2.0**format.least_exponent) if std else 0.0
    values = normal(key, 0, count, 0.0, std, dtype)
    lots = _values(_uniform_sampler(USE_SPARSE, 0.0, 1.0), key, 0, count, "float64")
    zeros_left = [zeros] * columns
    for index, lot in enumerate(lots):
        row, column = divmod(index, columns)
        if lot * (rows - row) < zeros_left[column]:
            values[index] = 0.0
            zeros_left[column] -= 1
        else:
            values[index] = values[index] or math.copysign(smallest, values[index])
    return values
