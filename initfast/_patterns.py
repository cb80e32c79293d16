"""Initializers that place zeros by a pattern: identity, Dirac and sparse."""

import dataclasses
import functools
import math
from typing import Any, SupportsFloat

import numpy as np

from . import _core
from ._arguments import Shape, ShapeLike, has_axes, non_negative, real
from ._config import checked_threads
from ._destination import Destination, destination
from ._distributions import Constant, Normal, check_fits
from ._fans import LayoutLike, Roles, as_layout, roles
from ._fill import given, planned
from ._keys import RngLike, Words, key_words
from ._plain import UNUSED_KEY, clear, write_zeros
from ._regions import RegionLike
from ._repeats import remember, repeat

_BLOCK_VALUES = 1 << 16  # of a sparse matrix at a time, so that its scratch stays in cache
_BLOCK_COLUMNS = 1 << 13
_MANY_VALUES = 1 << 23
_LOTTERY = _core.in_default_environment(_core.Plan.sparse_lots)


@functools.lru_cache(maxsize=16)
def _diagonal(axes: Roles, start: Shape, shape: Shape) -> tuple[Any, ...]:
    """Return the index, within a box, of the weights that connect each input i to output i."""
    low, high = 0, min(axes.size(axes.inputs), axes.size(axes.outputs))
    for axis in axes.inputs + axes.outputs:
        if axis - 1 != axes.split:  # the cost should follow the part
            held = axes.unsplit(axis)
            low, high = max(low, start[held]), min(high, start[held] + shape[held])
    stacked = (np.arange(axes.shape[axis]) for axis in axes.batch)
    *stacks, channels = (grid.ravel() for grid in np.meshgrid(*stacked, np.arange(low, high)))
    places = dict(zip(axes.batch, stacks, strict=True))
    index = np.zeros((len(shape), len(channels)), np.int64) - np.array(start)[:, None]
    for axis, extent in enumerate(axes.shape):
        place = extent // 2 if axis in axes.kernel else places.get(axis, channels)
        index[axes.unsplit(axis)] += place * (axes.shape[axis + 1] if axis == axes.split else 1)
    return tuple(index[:, ((index >= 0) & (index < np.array(shape)[:, None])).all(axis=0)])


def _write_diagonal(
    target: Destination, axes: Roles, gain: Any, call: Any, out: Any, threads: Any
) -> Any:
    if len(axes.inputs) != 1 or len(axes.outputs) != 1:
        raise ValueError("layout must have one in_axis and one out_axis")
    value = real(gain, "gain")
    planned(given, (Constant, value), (), target.format)  # refuses one that does not fit
    background = clear(target, out, threads)
    rounded = _core.in_default_environment(np.array, value, target.format.working.name)
    for box in target.boxes():
        spots = _diagonal(axes, box.start, box.shape)
        box.assign(spots, rounded)
        remember(call, target.result, background, spots, rounded)
    return target.result


def identity(
    size: ShapeLike | None = None,
    *,
    gain: SupportsFloat = 1.0,
    out: Any = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Any:
    """Fill a matrix with `gain` on its diagonal and zeros elsewhere.

    Parameters
    ----------
    size : int or pair of int, optional
        An integer n means n by n.
    gain : float
        The diagonal's value.
    out, dtype, rng, region, threads
        As in `constant`.

    Examples
    --------
    >>> initfast.identity(2)
    array([[1., 0.],
           [0., 1.]], dtype=float32)
    """
    call = identity, (gain,), size, out, dtype, region
    if (result := repeat(call, UNUSED_KEY, threads)) is not None:
        return result
    square: Any = (size, size) if hasattr(size, "__index__") and not has_axes(size) else size
    target = destination(square, out, dtype, region, np.zeros)
    _check_matrix(target, "identity")
    return _write_diagonal(target, roles(target.whole, "out_in"), gain, call, out, threads)


def dirac(
    size: ShapeLike | None = None,
    *,
    gain: SupportsFloat = 1.0,
    groups: int = 1,
    layout: LayoutLike = "out_in",
    out: Any = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Any:
    """Fill a convolution kernel so that it passes as many channels through as it can.

    Parameters
    ----------
    gain : float
        The value at the centre, which for k taps is ``k // 2``, as in torch.
    groups : int
        The convolution's groups, unless `layout` gives them.
    layout : "out_in", "in_out" or Layout
        The default is torch's ``(out, in, *kernel)``.
    size, out, dtype, rng, region, threads
        As in `constant`.

    Examples
    --------
    >>> initfast.dirac((1, 1, 3))
    array([[[0., 1., 0.]]], dtype=float32)
    """
    call = dirac, (gain, groups, layout), size, out, dtype, region
    if (result := repeat(call, UNUSED_KEY, threads)) is not None:
        return result
    target = destination(size, out, dtype, region, np.zeros)
    if groups != 1:
        if as_layout(layout).groups not in (1, groups):
            raise ValueError(f"groups is {groups}, but layout has {as_layout(layout).groups}")
        layout = dataclasses.replace(as_layout(layout), groups=groups)
    axes = roles(target.whole, layout)
    if not axes.kernel:
        raise ValueError(f"size {target.whole} has no kernel axes; use identity for a matrix")
    return _write_diagonal(target, axes, gain, call, out, threads)


def _check_matrix(target: Destination, scheme: str) -> None:
    if len(target.whole) != 2:
        raise ValueError(f"{scheme} needs a size or out of two axes, not {target.whole}")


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
    _check_matrix(target, "sparse")
    check_fits(Normal(0.0, std), target.format)
    threads = checked_threads(threads)
    zeros = _core.in_default_environment(_zero_count, share, target.whole[0])
    write_sparse(target, zeros, std, key_words(rng), threads)
    return target.result
