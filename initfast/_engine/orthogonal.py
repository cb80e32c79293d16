"""Renders Haar-distributed orthogonal matrices."""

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


def _haar(recipe: Orthogonal, format: Format, threads: int | None) -> Array:
    shape, axes, across, gain, key = recipe
    stack, rows, columns = axes.size(axes.batch), axes.size(axes.outputs), axes.size(across)
    dtype = format.working.numpy_dtype
    normals = np.empty((stack, min(rows, columns), max(rows, columns)), dtype)
    render(Draw(normals.shape, _STANDARD, key), None, ArrayTarget(normals), threads)
    # Computing in the result's own memory order saves a transposition.
    if axes.outputs > across:
        matrices = np.zeros((stack, columns, rows), dtype).mT
    else:
        matrices = np.zeros((stack, rows, columns), dtype)
    tall = matrices if rows >= columns else matrices.mT
    work = rows * columns * min(rows, columns)
    for first in range(0, stack, at_once := max(1, _WORK_AT_ONCE // work)):
        some = np.s_[first : first + at_once]
        if work <= _UNBLOCKED_WORK:
            tall[some] = binding.reflect(normals[some].astype(np.float64), gain).mT
        else:
            _reflect(tall[some], normals[some], gain)
    order = axes.batch + axes.outputs + across
    back = sorted(range(len(order)), key=order.__getitem__)
    return matrices.reshape([axes.shape[axis] for axis in order]).transpose(back).reshape(shape)


def _render_orthogonal(recipe: Orthogonal, box: Box, target: Target, threads: int | None) -> None:
    whole = _haar(recipe, target.format, threads)
    target.assign((...,), whole if box.shape == whole.shape else whole[box.slices])


RENDERERS[Orthogonal] = _render_orthogonal
