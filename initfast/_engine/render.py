"""The one road from a recipe to memory."""

from collections.abc import Callable
from typing import Any

from .._weights.boxes import Box
from .._weights.recipes import Draw, Edited, Recipe, showing
from .plans import plan_for
from .target import Relay, Target


def render(recipe: Recipe, box: Box | None, target: Target, threads: int | None = None) -> None:
    """Write a box of a recipe, or all of it, into a target of that box's shape."""
    if isinstance(target, Relay):
        target.receive(recipe, box or Box.all_of(recipe.shape), threads)
    elif type(recipe) is Draw:
        distribution = recipe.distribution
        plan = distribution.plans.get(target.format) or plan_for(distribution, target.format)
        target.draw(plan, recipe.key._words, recipe.shape, box and box.start, threads)
    elif 0 not in target.shape:
        RENDERERS[type(recipe)](recipe, box or Box.all_of(recipe.shape), target, threads)


def _render_edited(recipe: Edited, box: Box, target: Target, threads: int | None) -> None:
    for step in showing(recipe.steps, box)[0]:
        shared = step.box.overlap(box)
        part = target.view((*shared.within(box).slices, ...), step.order)
        render(step.recipe, shared.within(step.box).along(step.order), part, threads)


# Each other kind of recipe adds itself, as do an adapter's that must round as its framework does.
RENDERERS: dict[type, Callable[[Any, Box, Any, int | None], None]] = {Edited: _render_edited}
