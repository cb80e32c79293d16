"""Normal matrices with the same number of zeros in every column."""

import math
from typing import Any, SupportsFloat

import numpy as np

from . import _core
from ._arguments import ShapeLike, check_matrix, non_negative, real
from ._config import checked_threads
from ._constants import write_zeros
from ._destination import Destination, destination
from ._distributions import Normal, check_fits
from ._fill import given, planned
from ._keys import RngLike, Words, key_words
from ._regions import RegionLike

_BLOCK_VALUES = 1 << 16  # of a sparse matrix at a time, so that its scratch stays in cache
_BLOCK_COLUMNS = 1 << 13
_MANY_VALUES = 1 << 23
_LOTTERY = _core.in_default_environment(_core.Plan.sparse_lots)


def write_sparse(
    target: Destination, zeros: int, std: float, key: Words, threads: int | None
) -> None:
    """Write normal values, of which exactly `zeros` in each column are zero."""
    working = target.format.working
    normal = planned(given, (Normal, 0.0, std), (), working, False)
    smallest = target.format.smallest if std else 0.0
    if target.count > _MANY_VALUES:  # a whole fill touches fresh pages far faster than blocks do
        write_zeros(target, threads)
    for box in target.boxes():
        rows, columns = box.slices()
        for left in range(columns.start, columns.stop, _BLOCK_COLUMNS):
            width = min(_BLOCK_COLUMNS, columns.stop - left)
            zeros_left = np.full(width, float(zeros))
            values = np.empty((min(_BLOCK_VALUES // width, rows.stop), width), working.name)
            lots = np.empty(values.shape)
            # A row's zeros depend on those above it, also where the box does not hold them.
            for top in range(0, rows.stop, len(values)):
                height = min(len(values), rows.stop - top)
                for plan, scratch in (normal, values), (_LOTTERY, lots):
                    Destination(scratch[:height]).at(target.whole, (top, left)).write(plan, key, 1)
                arguments = lots[:height], zeros_left, target.whole[0] - top, smallest
                _core.in_default_environment(_core.thin, values, working.code, *arguments)
                if (first := max(top, rows.start)) < top + height:
                    index = np.s_[
                        first - rows.start : top + height - rows.start,
                        left - columns.start : left - columns.start + width,
                    ]
                    _core.in_default_environment(box.assign, index, values[first - top : height])


def _zero_count(share: float, rows: int) -> int:
    # 0.07 * 100 is 7.000000000000001, and should not round up; nor should float32's 0.1 * 10.
    exact = share * rows
    return round(exact) if math.isclose(exact, round(exact), rel_tol=1e-7) else math.ceil(exact)


def sparse(
    size: ShapeLike | None = None,
    *,
    sparsity: SupportsFloat,
    std: SupportsFloat = 0.01,
    out: Any = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Any:
    """Draw a normal matrix with the same number of zeros in every column (Martens, 2010).

    Parameters
    ----------
    sparsity : float
        The share of each column that is zero, rounded up to whole elements. No other value is
        zero: one that would round to it takes the dtype's smallest size.
    std : float
        The standard deviation of the other values.
    size, out, dtype, rng, region, threads
        As in `uniform`. A `region` also costs the rows above it.

    Examples
    --------
    >>> (initfast.sparse((10, 3), sparsity=0.7, rng=0) == 0).sum(axis=0)
    array([7, 7, 7])
    """
    share, std = real(sparsity, "sparsity"), non_negative(std, "std")
    if not 0 <= share <= 1:
        raise ValueError(f"sparsity must be between 0 and 1, not {share}")
    target = destination(size, out, dtype, region)
    check_matrix(target.whole, "sparse")
    check_fits(Normal(0.0, std), target.format)
    threads = checked_threads(threads)
    zeros = _core.in_default_environment(_zero_count, share, target.whole[0])
    write_sparse(target, zeros, std, key_words(rng), threads)
    return target.result
