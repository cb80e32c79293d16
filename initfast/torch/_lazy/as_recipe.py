"""Restates a history as a recipe, of which the core can render any box."""

import math
from typing import NamedTuple

from ..._weights.arguments import Shape
from ..._weights.boxes import Box
from ..._weights.recipes import Draw, Edited, Step
from .geometry import Geometry, Pairing, frame_for, place
from .history import Blank, Contents, Drawn, Elementwise, View, Written


class Copied(NamedTuple):
    """A recipe: another tensor's values, cast as torch casts."""

    source: View

    @property
    def shape(self) -> Shape:
        return self.source.geometry.shape

    def box(self, box: Box) -> View:
        return View(self.source.contents, self.source.geometry.box(box))


class Applied(NamedTuple):
    """A recipe: one of torch's own operations, so that it rounds as in an eager model."""

    shape: Shape
    change: Elementwise


class Restated(NamedTuple):
    recipe: Edited
    box: Box  # the view that was asked for
    twin_strides: Shape  # the strides given for that view, along the recipe's axes


def writes_of(contents: Contents) -> tuple[Contents, list[Written]]:
    """Return the node that a chain of writes starts from, and the writes in order."""
    writes = []
    while isinstance(contents, Written):
        writes.append(contents)
        contents = contents.previous
    return contents, writes[::-1]


def restate(view: View, twin_strides: Shape, shallow: bool = False) -> Restated | None:
    """Return None unless there is a shape of the storage in which every write is a box.

    If `shallow`, the recipe is only to be read, and may copy from values that cost their whole.
    """
    dtype = view.geometry.dtype
    base, writes = writes_of(view.contents)
    is_dear = view.contents.steps == math.inf and not shallow
    if is_dear or any(each.geometry.dtype != dtype for each in writes):
        return None
    if isinstance(base, Drawn) and base.geometry.dtype != dtype:
        return None
    pairings = [Pairing.of(view.geometry, twin_strides)]
    for write in writes:
        twin = write.source.geometry if isinstance(write.source, View) else write.geometry
        pairings.append(Pairing.of(write.geometry, twin.strides))
    if (shape := frame_for(pairings, view.contents.nbytes // dtype.itemsize)) is None:
        return None
    frame, order = Geometry.contiguous(dtype, shape), tuple(range(len(shape)))
    wanted, *places = (place(pairing, frame) for pairing in pairings)

    steps = []
    if isinstance(base, Drawn) and isinstance(base.recipe, Draw):
        # A value depends on its flat index alone, so the draw can take the frame's shape.
        steps.append(Step(Box.all_of(shape), order, base.recipe._replace(shape=shape)))
    elif not isinstance(base, Blank):
        steps.append(Step(Box.all_of(shape), order, Copied(View(base, frame))))
    for write, placed in zip(writes, places, strict=True):
        if placed is None:
            return None
        (box, strides), source = placed, write.source
        if isinstance(source, View):
            geometry = source.geometry._replace(shape=box.shape, strides=strides)
            steps.append(Step(box, order, Copied(View(source.contents, geometry))))
        else:
            steps.append(Step(box, order, Applied(box.shape, source), source.reads))
    return wanted and Restated(Edited(shape, tuple(steps)), *wanted)
