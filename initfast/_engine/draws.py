"""Renders independent values, which the other kinds of recipe are made from."""

from .._weights.boxes import Box
from .._weights.recipes import Draw
from .plans import cached, plan_for
from .target import Target


def render_draw(recipe: Draw, box: Box | None, target: Target, threads: int | None) -> None:
    whole, distribution, key = recipe
    plan = cached(plan_for, distribution, target.format)
    target.draw(plan, key._words, whole, box and box.start, threads)
