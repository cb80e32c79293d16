"""A weight as a value: how each of its elements is made.

A recipe is immutable and picklable, and costs no memory. It can be read, laid over another as a
step, and rendered: any box of it, into any memory.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from .arguments import Shape
from .boxes import Box
from .distributions import ZERO, Distribution
from .keys import Key
from .layouts import Roles

NO_KEY = Key.from_bits(0)  # for constants


class Recipe(Protocol):
    @property
    def shape(self) -> Shape: ...


class Draw(NamedTuple):
    """Independent values. Each depends on the key and its flat index alone."""

    shape: Shape
    distribution: Distribution
    key: Key = NO_KEY


class Diagonal(NamedTuple):
    """Zeros, but for `gain` at the kernel's centre where input i meets output i."""

    shape: Shape
    axes: Roles
    gain: float


class Orthogonal(NamedTuple):
    """Haar-distributed matrices of the output axes by those `across`, one for each batch index."""

    shape: Shape
    axes: Roles
    across: Shape
    gain: float
    key: Key


class Sparse(NamedTuple):
    """A normal matrix with exactly `zeros` zeros in each column."""

    shape: Shape
    zeros: int
    std: float
    key: Key


class Step(NamedTuple):
    """Writes `recipe` over `box`. The recipe's axis i runs along the box's axis ``order[i]``."""

    box: Box
    order: Shape
    recipe: Recipe
    reads: bool = False  # whether it works on the values that it replaces, as a scaling does


class Edited(NamedTuple):
    """Steps, carried out in turn."""

    shape: Shape
    steps: tuple[Step, ...]


def orthogonal(shape: Shape, axes: Roles, gain: float, key: Key) -> Orthogonal:
    return Orthogonal(shape, axes, tuple(sorted(axes.inputs + axes.kernel)), gain, key)


def delta_orthogonal(shape: Shape, axes: Roles, gain: float, key: Key) -> Edited:
    """Return zeros, with an orthogonal matrix at the kernel's centre."""
    kernel, order = set(map(axes.unsplit, axes.kernel)), tuple(range(len(shape)))
    centre = Box(
        tuple((n - 1) // 2 if axis in kernel else 0 for axis, n in enumerate(shape)),
        tuple(1 if axis in kernel else n for axis, n in enumerate(shape)),
    )
    background = Step(Box.all_of(shape), order, Draw(shape, ZERO))
    matrix = Step(centre, order, Orthogonal(centre.shape, axes, axes.inputs, gain, key))
    return Edited(shape, (background, matrix))


def key_in(recipe: Recipe) -> Key | None:
    """Return the first key that a recipe's values depend on, or None if they are not random."""
    if isinstance(recipe, Edited):
        return next(filter(None, (key_in(step.recipe) for step in recipe.steps)), None)
    key = getattr(recipe, "key", NO_KEY)
    return None if key is NO_KEY else key


def cells_of(box: Box, parts: Sequence[Box]) -> tuple[NDArray[Any], list[Any]]:
    """Cut a box along the edges of its parts, so that each cell is wholly in a part or outside it.

    Return the cells' sizes, and each part's index among them.
    """
    corners = [corner for part in (box, *parts) for corner in (part.start, part.stop)]
    edges = [sorted(set(along_axis)) for along_axis in zip(*corners, strict=True)]
    numbers = [{edge: number for number, edge in enumerate(axis)} for axis in edges]
    sizes = functools.reduce(np.multiply.outer, map(np.diff, edges), np.ones((), np.int64))

    def index(part: Box) -> tuple[Any, ...]:
        ends = zip(numbers, part.start, part.stop, strict=True)
        return *(slice(axis[start], axis[stop]) for axis, start, stop in ends), ...

    return np.asarray(sizes), list(map(index, parts))


def showing(steps: Sequence[Step], box: Box) -> tuple[list[Step], bool]:
    """Return the steps that affect a box in the end, and whether they write all of it."""
    touching = [step for step in steps if step.box.overlap(box).size]
    sizes, indices = cells_of(box, [step.box.overlap(box) for step in touching])
    written, shown = np.zeros(sizes.shape, bool), []
    for step, index in zip(touching[::-1], indices[::-1], strict=True):
        if not written[index].all():
            shown.append(step)
            written[index] |= not step.reads
    return shown[::-1], bool(written.all())
