"""Weights that pass their inputs through: identity and Dirac."""

import dataclasses
import functools
from typing import Any, SupportsFloat

import numpy as np

from . import _core
from ._arguments import Shape, ShapeLike, check_matrix, has_axes, real
from ._constants import UNUSED_KEY, clear
from ._destination import Destination, destination
from ._distributions import Constant
from ._fans import LayoutLike, Roles, as_layout, roles
from ._fill import given, planned
from ._keys import RngLike
from ._regions import RegionLike
from ._repeats import remember, repeat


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
    check_matrix(target.whole, "identity")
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
