"""Renders normal matrices with the same number of zeros in every column."""

import numpy as np

from .._weights.boxes import Box
from .._weights.distributions import ZERO, Normal
from .._weights.recipes import Draw, Sparse
from .binding import Plan, thin, with_default_rounding
from .render import RENDERERS, render
from .target import ArrayTarget, Target

_BLOCK_VALUES = 1 << 16  # at a time, so that the scratch stays in cache
_BLOCK_COLUMNS = 1 << 13
_MANY_VALUES = 1 << 23
_LOTS = with_default_rounding(Plan.lots)


def _render_sparse(recipe: Sparse, box: Box, target: Target, threads: int | None) -> None:
    whole, zeros, std, key = recipe
    normal, working = Draw(whole, Normal(0.0, std), key), target.format.working
    smallest = target.format.smallest if std else 0.0
    if box.size > _MANY_VALUES:  # a whole fill touches fresh pages far faster than blocks do
        render(Draw(whole, ZERO), box, target, threads)
    bottom, right = box.stop
    for left in range(box.start[1], right, _BLOCK_COLUMNS):
        width = min(_BLOCK_COLUMNS, right - left)
        zeros_left = np.full(width, float(zeros))
        scratch_shape = min(_BLOCK_VALUES // width, bottom), width
        all_values, all_lots = np.empty(scratch_shape, working.name), np.empty(scratch_shape)
        # A row's zeros depend on those above it, also where the box does not hold them.
        for top in range(0, bottom, len(all_values)):
            values, lots = all_values[: bottom - top], all_lots[: bottom - top]
            block = Box((top, left), values.shape)
            render(normal, block, ArrayTarget(values), 1)
            ArrayTarget(lots).draw(_LOTS, key._words, whole, block.start, 1)
            rows_left = whole[0] - top
            with_default_rounding(thin, values, working.code, lots, zeros_left, rows_left, smallest)
            if (wanted := block.overlap(box)).size:
                kept = values[wanted.start[0] - top :]
                with_default_rounding(target.assign, wanted.within(box).slices, kept)


RENDERERS[Sparse] = _render_sparse
