"""Derive the stream's polynomials and print them as csrc/stream/polynomials.h spells them.

The printed coefficients are part of the stream: a refit that changes a bit changes weights.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

Array = NDArray[np.float64]

RADIUS_UNIT = 2.0**23


def nodes(low: float, high: float, count: int = 3000) -> Array:
    return low + (high - low) * (1 - np.cos(np.pi * (np.arange(count) + 0.5) / count)) / 2


def minimax(basis: Array, target: Array) -> Array:
    """Return the c that minimizes max |basis @ c - target|."""
    # The solver's tolerance is near the errors sought, so solve for a scaled correction.
    q, r = np.linalg.qr(basis)
    start = q.T @ target
    residual = target - q @ start
    unit = np.abs(residual).max()
    ones = np.ones((len(target), 1))
    solution = optimize.linprog(
        np.r_[np.zeros(q.shape[1]), 1],
        A_ub=np.block([[q, -ones], [-q, -ones]]),
        b_ub=np.r_[residual, -residual] / unit,
        bounds=(None, None),
    )
    return np.asarray(np.linalg.solve(r, start + unit * solution.x[:-1]))


def fit(name: str, basis: Array, target: Array, weight: Array, units: Array | float = 1.0) -> None:
    """Round to float32 one coefficient at a time, letting the rest absorb each rounding."""
    basis, target = basis * weight[:, None], target * weight
    rounded = np.zeros(basis.shape[1])
    for k in range(len(rounded)):
        rounded[k] = np.float32(minimax(basis[:, k:], target - basis @ rounded)[0])
    error = np.abs(basis @ rounded - target).max()
    spelled = (f"{c.hex().replace('0000000p', 'p')}f" for c in rounded * units)
    print(f"{name}: weighted error {error:.2g}\n    {', '.join(spelled)}")


def powers(x: Array, exponents: range) -> Array:
    return x[:, None] ** np.array(exponents)


def main() -> None:
    # Weighted so that the error is that of the radius, the square root of the logarithm.
    g = nodes(0, 1)
    log = -2 * np.log1p(-g / 2)
    chord = float(np.float32(2 * np.log(2)))
    units = RADIUS_UNIT ** (2.0 - np.arange(1, 7))
    fit("LOG_BEND", powers(g, range(1, 7)), log - chord * g, 0.5 / np.sqrt(log), units)

    x = nodes(0, 1)
    flat = np.ones_like(x)
    fit("SINE", powers(x, range(1, 9, 2)), np.sin(np.pi / 2 * x), flat, 1 / RADIUS_UNIT)
    fit("COSINE", powers(x, range(0, 10, 2)), np.cos(np.pi / 2 * x), flat, 1 / RADIUS_UNIT)

    z = nodes(0, 2.6)
    x = special.erf(z / np.sqrt(2))
    fit("QUANTILE", powers(-np.log1p(-x * x) / 4, range(7)), z / x, flat)

    g = nodes(0, 0.5)
    ratio = -2 * np.log1p(-g) / g
    fit("LOG_RATIO", powers(g, range(8)), ratio, 1 / ratio)

    # z = w + TAIL(8 / (w + 3) - 1) has the upper tail exp(-w^2 / 2). Only differences of z are
    # used, so it is the slope dz/dw that is fitted, more tightly where draws can spread widely.
    z = np.r_[nodes(0, 12), 12 / nodes(0, 1, 1000)[10:]]
    w = np.sqrt(-2 * special.log_ndtr(-z))
    slope = w * np.sqrt(np.pi / 2) * special.erfcx(z / np.sqrt(2))
    t = 8 / (w + 3)
    basis = powers(t - 1, range(12)) * np.arange(1, 13) * (-t * t / 8)[:, None]
    fit("TAIL", basis, slope - 1, 1 / np.clip(w / 8, 1, 3))


if __name__ == "__main__":
    main()
