"""Haar-distributed orthogonal matrices."""

import math
from typing import Any, SupportsFloat

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._arguments import Shape, ShapeLike, non_negative
from ._config import checked_threads
from ._constants import write_zeros
from ._destination import Destination, destination
from ._distributions import Constant, Normal, check_fits
from ._fans import LayoutLike, Roles, roles
from ._fill import given, planned
from ._formats import Format
from ._keys import RngLike, Words, key_words
from ._regions import RegionLike

Array = NDArray[Any]

_UNBLOCKED_WORK = 100**3  # below this, calling BLAS costs more than it saves


def _reflect(q: Array, normals: Array, gain: float) -> None:
    """Make `q`, a stack of tall matrices of zeros, orthogonal. `normals` has its transposed shape.

    A QR factorization of a Gaussian matrix would find Householder vectors that are themselves
    built from independent normals, so they are drawn directly (Stewart, 1980). Blocks of them
    are applied as I - V T V', where the inverse of T is the upper half of V' V.
    """
    _, rows, columns = q.shape
    block = 256 if columns >= 1536 else 128 if rows >= 768 and columns >= 256 else 64
    update = np.empty_like(q)
    for first in reversed(range(0, columns, block)):
        v = normals[:, first : first + block, first:]
        width = v.shape[1]
        diagonal = np.s_[:, np.arange(width), np.arange(width)]
        upper = ~np.tri(width, k=-1, dtype=bool)
        v[..., :width] *= upper
        signs = np.copysign(1, v[diagonal])
        # A float32 sum of many millions of squares would drift by several percent.
        norms = np.sqrt(np.einsum("...i,...i", v, v, dtype=np.float64))
        v[diagonal] += signs * norms
        inverse_t = (v @ v.mT) * upper
        inverse_t[diagonal] = norms * abs(v[diagonal])  # half of the new squared norm

        # These signs make R's diagonal positive, without which Q is not Haar-distributed.
        corner = q[:, first:, first:]
        corner[diagonal] = start = -gain * signs
        projected = np.concatenate(
            [v[..., :width] * start[:, None], v[..., width:] @ corner[:, width:, width:]], axis=-1
        )
        weights = np.linalg.inv(inverse_t) @ projected
        corner -= np.matmul(v.mT, weights, out=update[:, first:, first:])


def _haar(
    axes: Roles, across: Shape, format: Format, gain: float, key: Words, threads: int | None
) -> Array:
    """Return a tensor whose matrices of outputs by `across` axes are orthogonal."""
    stack, rows, columns = axes.size(axes.batch), axes.size(axes.outputs), axes.size(across)
    dtype = format.working.numpy_dtype
    normals = np.empty((stack, min(rows, columns), max(rows, columns)), dtype)
    standard = planned(given, (Normal, 0.0, 1.0), (), format.working)
    _core.fill_contiguous(standard, key, _core.address(normals), normals.size, threads)
    # Computing in the result's own memory order saves a transposition.
    if axes.outputs > across:
        matrices = np.zeros((stack, columns, rows), dtype).mT
    else:
        matrices = np.zeros((stack, rows, columns), dtype)
    tall = matrices if rows >= columns else matrices.mT
    if rows * columns * min(rows, columns) <= _UNBLOCKED_WORK:
        tall[...] = _core.reflect(normals.astype(np.float64), gain).mT
    else:
        _reflect(tall, normals, gain)
    order = axes.batch + axes.outputs + across
    back = sorted(range(len(order)), key=order.__getitem__)
    return matrices.reshape([axes.shape[axis] for axis in order]).transpose(back)


def _checked(
    target: Destination, axes: Roles, across: Shape, gain: Any, rng: Any, threads: Any
) -> tuple[float, Words, int | None]:
    gain = non_negative(gain, "gain")
    longer = max(axes.size(axes.outputs), axes.size(across), 1)
    check_fits(Constant(gain), target.format)
    entries = Normal(0.0, gain / math.sqrt(longer))
    if entries.scale < 1:
        check_fits(entries, target.format)
    threads = checked_threads(threads)
    return gain, key_words(rng), threads


def write_orthogonal(
    target: Destination, axes: Roles, gain: float, key: Words, threads: int | None
) -> None:
    if boxes := target.boxes():
        across = tuple(sorted(axes.inputs + axes.kernel))
        whole = _haar(axes, across, target.format, gain, key, threads).reshape(target.whole)
        for box in boxes:
            box.assign((...,), whole if box.shape == whole.shape else whole[box.slices()])


def write_delta_orthogonal(
    target: Destination, axes: Roles, gain: float, key: Words, threads: int | None
) -> None:
    if not (boxes := target.boxes()):
        return
    centres = {axes.unsplit(axis): (axes.shape[axis] - 1) // 2 for axis in axes.kernel}
    one_tap = [1 if axis in centres else n for axis, n in enumerate(target.whole)]
    taps = _haar(axes, axes.inputs, target.format, gain, key, threads).reshape(one_tap)
    write_zeros(target, threads)
    for box in boxes:
        source, index = list(box.slices()), [slice(None)] * len(one_tap)
        for axis, centre in centres.items():
            at = centre - source[axis].start
            source[axis], index[axis] = slice(None), slice(max(at, 0), max(at + 1, 0))
        box.assign(tuple(index), taps[tuple(source)])


def orthogonal(
    size: ShapeLike | None = None,
    *,
    gain: SupportsFloat = 1.0,
    layout: LayoutLike = "out_in",
    out: Any = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Any:
    """Draw a uniformly random orthogonal matrix (Saxe et al., 2014).

    The matrix is outputs by all other axes. Its rows or its columns, whichever are fewer, are
    orthonormal. It goes through NumPy's BLAS, which has its own thread setting, so a seed repeats
    only to rounding, and a `region` costs the whole matrix.

    Parameters
    ----------
    gain : float
        Multiplies the matrix.
    layout : "out_in", "in_out" or Layout
        The default is torch's ``(out, in, *kernel)``. Batch axes and groups get a matrix each.
    size, out, dtype, rng, region, threads
        As in `uniform`.

    Examples
    --------
    >>> q = initfast.orthogonal((3, 5), rng=0)
    >>> np.allclose(q @ q.T, np.eye(3), atol=1e-6)
    True
    """
    target = destination(size, out, dtype, region)
    axes = roles(target.whole, layout)
    settings = _checked(target, axes, axes.inputs + axes.kernel, gain, rng, threads)
    write_orthogonal(target, axes, *settings)
    return target.result


def delta_orthogonal(
    size: ShapeLike | None = None,
    *,
    gain: SupportsFloat = 1.0,
    layout: LayoutLike = "out_in",
    out: Any = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Any:
    """Draw a convolution kernel that is orthogonal at its centre and zero elsewhere.

    This is the scheme of Xiao et al. (2018). The centre of k taps is ``(k - 1) // 2``. Norms are
    preserved where there are at least as many outputs as inputs.

    Parameters
    ----------
    gain, layout
        As in `orthogonal`. The default layout is torch's ``(out, in, *kernel)``.
    size, out, dtype, rng, region, threads
        As in `uniform`.

    Examples
    --------
    >>> int(np.count_nonzero(initfast.delta_orthogonal((8, 4, 3, 3), rng=0)))
    32
    """
    target = destination(size, out, dtype, region)
    axes = roles(target.whole, layout)
    if not axes.kernel:
        raise ValueError(f"size {target.whole} has no kernel axes; use orthogonal for a matrix")
    settings = _checked(target, axes, axes.inputs, gain, rng, threads)
    write_delta_orthogonal(target, axes, *settings)
    return target.result
