"""Statistical checks that take too long for the test suite.

python tools/check_randomness.py normals [count]
python tools/check_randomness.py words    | dieharder -g 200 -a
python tools/check_randomness.py siblings | dieharder -g 200 -a
"""

import itertools
import signal
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import special, stats

import initfast

KEY = initfast.Key(2027)
CHUNK = 1 << 20


def chunks(function: Any, key: initfast.Key, count: int = CHUNK) -> Iterator[Any]:
    for start in itertools.count(0, count):
        yield function(size=2**60, region=slice(start, start + count), rng=key, threads=1)


def raw_words(key: initfast.Key, count: int = CHUNK // 16) -> Iterator[Any]:
    """Yield Philox's words, which the uniform values give back whole: three for every four."""
    for values in chunks(partial(initfast.uniform, -(2**23), 2**23), key, count):
        cells = (values - 0.5).astype(np.int32).view(np.uint32)
        p, q, r, s = cells.reshape(-1, 4, 8).swapaxes(0, 1).copy()
        words = p << 8 | r & 255, q << 8 | s & 255, r >> 8 << 16 | s >> 8 & 65535
        yield np.stack(words, axis=1).ravel()


def sibling_words() -> Iterator[Any]:
    """Yield one word from each of 16 sibling keys in turn."""
    streams = (raw_words(KEY.child(f"layers.{i}.weight"), CHUNK // 64) for i in range(16))
    for words in zip(*streams, strict=True):
        yield np.stack(words, axis=1)


def check_normals(count: float) -> bool:
    """Print how far each statistic is from its expectation, in standard errors."""
    edges, lags, bins = np.array([3, 4, 4.5, 5, 5.5, 6]), (1, 8, 16, 32, 128), 64
    powers, tails, near_zero = np.zeros(6), np.zeros((2, len(edges))), 0
    products, grids = np.zeros((2, len(lags))), np.zeros((len(lags), bins * bins))
    steps = int(-(-count // CHUNK))
    for chunk in itertools.islice(chunks(initfast.normal, KEY), steps):
        z = chunk.astype(np.float64)
        square = z * z
        cube = square * z
        powers += z.sum(), z @ z, square @ z, square @ square, cube @ square, cube @ cube
        far = z[square > edges[0] ** 2, None]
        tails += (far > edges).sum(axis=0), (far < -edges).sum(axis=0)
        near_zero += np.count_nonzero(square < 1e-8)
        # Cells of width 1/8 out to 4, beyond which the outermost gather the tails.
        cell = np.clip(chunk * 8 + bins / 2, 0, bins - 1).astype(np.int16)
        square -= 1
        for i, lag in enumerate(lags):
            products[:, i] += z[lag:] @ z[:-lag], square[lag:] @ square[:-lag] / 2
            first, second = cell.reshape(-1, 2, lag).swapaxes(0, 1)
            grids[i] += np.bincount((first * bins + second).ravel(), minlength=bins * bins)

    n, scores = steps * CHUNK, {}
    for k, total in enumerate(powers, 1):
        mean = stats.norm.moment(k)
        scores[f"moment {k}"] = (total / n - mean) / np.sqrt(
            (stats.norm.moment(2 * k) - mean**2) / n
        )
    counted = {"within 1e-4 of 0": (near_zero, special.erf(1e-4 / 2**0.5))}
    for sign, row in zip("+-", tails, strict=True):
        counted |= {
            f"beyond {sign}{e}": (c, special.ndtr(-e)) for e, c in zip(edges, row, strict=True)
        }
    for name, (seen, share) in counted.items():
        scores[f"{name} ({seen:.0f})"] = (seen - n * share) / np.sqrt(n * share)
    shares = np.diff(special.ndtr([-np.inf, *np.arange(1 - bins / 2, bins / 2) / 8, np.inf]))
    expected = np.outer(shares, shares).ravel() * n / 2
    for lag, (plain, squared), grid in zip(lags, products.T, grids, strict=True):
        scores[f"correlation at lag {lag}"] = plain / np.sqrt(n)
        scores[f"correlation of squares at lag {lag}"] = squared / np.sqrt(n)
        scores[f"joint histogram at lag {lag}"] = stats.norm.isf(
            stats.chisquare(grid, expected).pvalue
        )
    print(f"{n:,} values", *(f"{score:+6.2f}  {name}" for name, score in scores.items()), sep="\n")
    return all(abs(score) < 4 for score in scores.values())


def main(what: str = "", count: str = "1e10") -> None:
    if what == "normals":
        sys.exit(not check_normals(float(count)))
    if what not in ("words", "siblings"):
        sys.exit(__doc__)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    for words in raw_words(KEY) if what == "words" else sibling_words():
        sys.stdout.buffer.write(words)


if __name__ == "__main__":
    main(*sys.argv[1:])
