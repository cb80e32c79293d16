"""Renders Haar-distributed orthogonal matrices."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._weights.boxes import Box
from .._weights.distributions import Normal
from .._weights.formats import Format
from .._weights.recipes import Draw, Orthogonal
from . import binding
from .render import RENDERERS, render
from .target import ArrayTarget, Target

Array = NDArray[Any]

_STANDARD = Normal(0.0, 1.0)
_WORK_AT_ONCE = 300**3  # of a stack of matrices: some milliseconds, after which Ctrl-C is heard
_STRIP_VALUES, _LEAST_STRIP = 1 << 19, 64
_UNBLOCKED_WORK = 100**3  # below this, calling BLAS costs more than it saves


def _block_size(rows: int, columns: int) -> int:
    return 256 if columns >= 1536 else 128 if rows >= 768 and columns >= 256 else 64


def _reflect(q: Array, normals: Callable[[int, int], Array], gain: float) -> None:
    """Make `q`, a stack of tall matrices of zeros, orthogonal.

    A QR factorization of a Gaussian matrix would find Householder vectors that are themselves
    built from independent normals, so they are drawn directly (Stewart, 1980): ``normals(k, n)``
    gives n of them from the k-th on, without their first k elements. Blocks of them are applied as
    I - V T V', where the inverse of T is the upper half of V' V.
    """
    _, rows, columns = q.shape
    block = _block_size(rows, columns)
    for first in reversed(range(0, columns, block)):
        _reflect_block(q[:, first:, first:], normals(first, min(block, columns - first)), gain)


def _reflect_block(corner: Array, v: Array, gain: float) -> None:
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
    corner[diagonal] = start = -gain * signs
    weights = np.empty((len(v), width, corner.shape[-1]), v.dtype)
    np.multiply(v[..., :width], start[:, None], out=weights[..., :width])
    np.matmul(v[..., width:], corner[:, width:, width:], out=weights[..., width:])
    weights = _upper_inverse(inverse_t) @ weights
    # In strips, which keep the product small, and in the cache until it is subtracted.
    left, right, out = (v.mT, weights, corner)
    if out.strides[-1] > out.strides[-2]:
        left, right, out = weights.mT, v, corner.mT
    strip = max(_LEAST_STRIP, _STRIP_VALUES // out.shape[-1])
    for top in range(0, out.shape[1], strip):
        out[:, top : top + strip] -= left[:, top : top + strip] @ right


def _upper_inverse(matrices: Array) -> Array:
    """Invert upper triangular matrices, by halves: LAPACK's general routine is far slower."""
    if (half := matrices.shape[-1] // 2) < 32:
        return np.linalg.inv(matrices)
    inverse = np.zeros_like(matrices)
    top = inverse[:, :half, :half] = _upper_inverse(matrices[:, :half, :half])
    bottom = inverse[:, half:, half:] = _upper_inverse(matrices[:, half:, half:])
    inverse[:, :half, half:] = -top @ matrices[:, :half, half:] @ bottom
    return inverse


def _haar(recipe: Orthogonal, format: Format, threads: int | None) -> Array:
    shape, axes, across, gain, key = recipe
    stack, rows, columns = axes.size(axes.batch), axes.size(axes.outputs), axes.size(across)
    dtype, shorter, longer = format.working.numpy_dtype, min(rows, columns), max(rows, columns)
    draw = Draw((stack, shorter, longer), _STANDARD, key)

    def normals(some: range, first: int, count: int) -> Array:
        box = Box((some.start, first, first), (len(some), count, longer - first))
        render(draw, box, ArrayTarget(values := np.empty(box.shape, dtype)), threads)
        return values

    # Computing in the result's own memory order saves a transposition.
    if axes.outputs > across:
        matrices = np.zeros((stack, columns, rows), dtype).mT
    else:
        matrices = np.zeros((stack, rows, columns), dtype)
    tall = matrices if rows >= columns else matrices.mT
    work = rows * columns * shorter
    for first in range(0, stack, at_once := max(1, _WORK_AT_ONCE // work)):
        some = range(first, min(first + at_once, stack))
        if work <= _UNBLOCKED_WORK:
            vectors = normals(some, 0, shorter).astype(np.float64)
            tall[first : some.stop] = binding.reflect(vectors, gain).mT
        else:
            _reflect(tall[first : some.stop], functools.partial(normals, some), gain)
    order = axes.batch + axes.outputs + across
    back = sorted(range(len(order)), key=order.__getitem__)
    return matrices.reshape([axes.shape[axis] for axis in order]).transpose(back).reshape(shape)


def _render_orthogonal(recipe: Orthogonal, box: Box, target: Target, threads: int | None) -> None:
    whole = _haar(recipe, target.format, threads)
    target.assign((...,), whole if box.shape == whole.shape else whole[box.slices])


RENDERERS[Orthogonal] = _render_orthogonal
