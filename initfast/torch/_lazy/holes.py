"""Finds values that depend on memory which nothing wrote. Call everything here `plainly`."""

import torch

from ..._weights.recipes import Step, showing
from . import replay
from .as_recipe import Copied, restate
from .history import Blank, View


def _copies_holes(step: Step) -> bool:
    return isinstance(step.recipe, Copied) and step.recipe.source.contents.has_holes


def by_boxes(view: View) -> bool | None:
    """Return whether a view has such values, or None if its writes' boxes do not tell."""
    contents, geometry = view
    if not contents.has_holes or not geometry.nbytes:
        return False
    if isinstance(contents, Blank):
        return True
    if (restated := restate(view, geometry.strides)) is None:
        return None
    steps, is_covered = showing(restated.recipe.steps, restated.box)
    suspects = list(filter(_copies_holes, steps))
    if not is_covered or not suspects:
        return not is_covered
    if suspects != [step for step in steps if not step.reads][-1:]:
        return None  # a later step may have overwritten the holes that were copied
    box, _, copied, _ = suspects[0]
    return by_boxes(copied.box(box.overlap(restated.box).within(box)))  # type: ignore[attr-defined]


def has_any(view: View) -> bool:
    if (answer := by_boxes(view)) is not None:
        return answer
    # Whatever the operations were, such a value changes with what that memory holds.
    first, second = (
        replay.read(view, blank=blank).flatten().clone().view(torch.uint8)
        for blank in (replay.ZEROS, replay.POISON)
    )
    return not torch.equal(first, second)
