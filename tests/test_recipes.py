"""A weight as a value, and the one function that writes it."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import initfast
from initfast._engine.render import render
from initfast._engine.target import ArrayTarget
from initfast._weights import recipes
from initfast._weights.boxes import Box
from initfast._weights.distributions import Constant, Normal, Uniform
from initfast._weights.layouts import roles
from initfast._weights.recipes import Draw, Edited, Step, showing

from .support import assert_same_bits

KEY, SHAPE = initfast.Key(0), (6, 5, 3)
RECIPES = {
    initfast.normal: Draw(SHAPE, Normal(0.0, 1.0), KEY),
    initfast.ones: Draw(SHAPE, Constant(1.0)),
    initfast.dirac: recipes.Diagonal(SHAPE, roles(SHAPE, "out_in"), 1.0),
    initfast.orthogonal: recipes.orthogonal(SHAPE, roles(SHAPE, "out_in"), 1.0, KEY),
    initfast.delta_orthogonal: recipes.delta_orthogonal(SHAPE, roles(SHAPE, "out_in"), 1.0, KEY),
}
boxes = st.tuples(
    *(st.tuples(st.integers(0, n), st.integers(0, n)).map(sorted) for n in SHAPE)
).map(lambda ends: Box(tuple(low for low, _ in ends), tuple(high - low for low, high in ends)))


def rendered(recipe, box):
    render(recipe, box, target := ArrayTarget(np.full(box.shape, np.nan, np.float32)))
    return target.array


@pytest.mark.parametrize("scheme", RECIPES)
@given(boxes)
def test_a_pickled_recipe_renders_any_box(scheme, box):
    recipe = pickle.loads(pickle.dumps(RECIPES[scheme]))
    assert (recipe, hash(recipe)) == (RECIPES[scheme], hash(RECIPES[scheme]))
    assert_same_bits(rendered(recipe, box), scheme(size=SHAPE, rng=KEY)[box.slices])


def test_a_recipe_can_be_read_but_not_changed():
    recipe = RECIPES[initfast.normal]
    assert "Normal(loc=0.0, scale=1.0)" in repr(recipe)
    with pytest.raises(AttributeError):
        recipe.distribution.scale = 2
    assert Normal(0.0, 1.0) != Uniform(0.0, 1.0) and Constant(0.0) != Constant(-0.0)


@given(st.lists(st.tuples(boxes, st.permutations(range(3))), max_size=5), boxes)
def test_steps_are_laid_over_one_another(placed, wanted):
    expected, last_writer, steps = np.full(SHAPE, np.nan, np.float32), np.full(SHAPE, -1), []
    for number, (box, order) in enumerate(placed):
        draw = Draw(box.along(order).shape, Normal(0.0, 1.0), KEY.child(number))
        steps.append(Step(box, tuple(order), draw))
        initfast.normal(out=expected[box.slices].transpose(order), rng=draw.key)
        last_writer[box.slices] = number
    assert_same_bits(rendered(Edited(SHAPE, tuple(steps)), wanted), expected[wanted.slices])
    if wanted.size:
        writers = sorted(set(last_writer[wanted.slices].ravel()))
        assert showing(steps, wanted) == ([steps[n] for n in writers if n >= 0], writers[0] >= 0)
