"""``python -m initfast``: show the configuration, and fill a large buffer beside NumPy."""

import time
from collections.abc import Callable

import numpy as np

import initfast


def main() -> None:
    initfast.show_config()
    buffer = initfast.ones((8192, 8192))
    generator = np.random.default_rng(0)
    deviation = (2 / sum(buffer.shape)) ** 0.5

    def numpy_uniform() -> None:
        generator.random(out=buffer, dtype=np.float32)
        np.subtract(buffer, 0.5, out=buffer)
        np.multiply(buffer, 12**0.5 * deviation, out=buffer)

    def numpy_normal() -> None:
        generator.standard_normal(out=buffer, dtype=np.float32)
        np.multiply(buffer, deviation, out=buffer)

    def report(label: str, fill: Callable[[], object]) -> float:
        start = time.perf_counter()
        fill()
        rate: float = buffer.size / (time.perf_counter() - start) / 1e9
        print(
            f"  {label:<9}{rate:6.2f} billion values/s   mean {buffer.mean():+.6f}   "
            f"std {buffer.std():.6f}   range {buffer.min():+.4f} to {buffer.max():+.4f}"
        )
        return rate

    def compare(scheme: Callable[..., object], with_numpy: Callable[[], None]) -> None:
        print(f"\n{scheme.__name__} on {buffer.shape} float32; the std should be {deviation:.6f}")
        ours = report("initfast", lambda: scheme(out=buffer, rng=key))
        print(f"  {ours / report('NumPy', with_numpy):.0f} times as fast")

    key = initfast.Key(0)
    compare(initfast.xavier_uniform, numpy_uniform)
    compare(initfast.xavier_normal, numpy_normal)


if __name__ == "__main__":
    main()
