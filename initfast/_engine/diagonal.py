"""Renders weights that pass their inputs through: identity and Dirac."""

import functools
from typing import Any

import numpy as np

from .._weights.boxes import Box
from .._weights.distributions import ZERO
from .._weights.layouts import Roles
from .._weights.recipes import Diagonal, Draw
from .binding import with_default_rounding
from .render import RENDERERS, render
from .target import Target


@functools.lru_cache(maxsize=16)
def _positions(axes: Roles, box: Box) -> tuple[Any, ...]:
    """Return the index, within a box, of the weights that connect each input i to output i.

    There is one for each channel i of each stacked matrix (a batch index or a group), at the
    kernel's centre. `axes` has the groups on an axis of their own, while `box` is in the weight's
    real shape, where channel i of group g lies at ``g * channels + i``.
    """
    first, stop = 0, min(axes.size(axes.inputs), axes.size(axes.outputs))
    for axis in axes.inputs + axes.outputs:
        is_grouped = axis - 1 == axes.split
        if not is_grouped:  # the box's range along it is then a range of channels
            held = axes.unsplit(axis)
            first, stop = max(first, box.start[held]), min(stop, box.stop[held])
    stacked = []
    for axis in axes.batch:
        held, step = axes.unsplit(axis), axes.shape[axis + 1] if axis == axes.split else 1
        stacked.append(np.arange(box.start[held] // step, -(-box.stop[held] // step)))
        if axis == axes.split and len(stacked[-1]) == 1:  # then its channels are a range too
            skipped = int(stacked[-1][0]) * step
            first, stop = max(first, box.start[held] - skipped), min(stop, box.stop[held] - skipped)
    *stacks, channels = (grid.ravel() for grid in np.meshgrid(*stacked, np.arange(first, stop)))
    stack_along = dict(zip(axes.batch, stacks, strict=True))

    index = np.zeros((len(box.shape), len(channels)), np.int64) - np.array(box.start)[:, None]
    for axis, extent in enumerate(axes.shape):
        place = extent // 2 if axis in axes.kernel else stack_along.get(axis, channels)
        channels_per_step = axes.shape[axis + 1] if axis == axes.split else 1
        index[axes.unsplit(axis)] += place * channels_per_step
    inside = ((index >= 0) & (index < np.array(box.shape)[:, None])).all(axis=0)
    return tuple(index[:, inside])


def _render_diagonal(recipe: Diagonal, box: Box, target: Target, threads: int | None) -> None:
    if not target.is_zeros:
        render(Draw(recipe.shape, ZERO), box, target, threads)
    gain = with_default_rounding(np.array, recipe.gain, target.format.working.name)
    target.assign(_positions(recipe.axes, box), gain)


RENDERERS[Diagonal] = _render_diagonal
