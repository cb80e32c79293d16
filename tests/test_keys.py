import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import initfast
from initfast import Key, reference

from .support import assert_same_bits, keys


def draw(rng):
    return initfast.normal(size=20, rng=rng)


def test_spellings_of_one_seed():
    pcg = np.random.PCG64
    for rng in Key(7), Key(Key(7)), np.uint8(7), [7], np.random.SeedSequence(7), pcg(7):
        assert_same_bits(draw(rng), draw(7))


@pytest.mark.parametrize("kind", [np.random.PCG64, np.random.MT19937, np.random.Philox])
def test_a_generator_gives_its_next_two_words(kind):
    generator = np.random.Generator(kind(3))
    words = np.random.Generator(kind(3)).integers(2**64, size=4, dtype=np.uint64).tolist()
    for low, high in words[:2], words[2:]:
        assert_same_bits(draw(generator), draw(Key.from_bits(high << 64 | low)))


def test_no_seed_is_fresh_each_time():
    assert not np.array_equal(draw(None), draw(None))
    assert Key() != Key()


@given(st.integers(0, 2**200), st.text() | st.integers())
def test_derivation_matches_the_reference(seed, name):
    assert Key(seed).bits == reference.seed_key(seed)
    assert Key(seed).child(name).bits == reference.child_key(Key(seed).bits, name)


def test_adding_a_layer_changes_no_other():
    def build(names):
        return {name: draw(Key(0).child(name)).tobytes() for name in names}

    before, after = build(["A", "B", "C"]), build(["A", "A2", "B", "C"])
    assert before.items() < after.items()
    assert len(set(after.values())) == 4


def test_children_differ_by_type_and_path():
    key = Key(0)
    family = [key, key.child(3), key.child("3"), key.child("ab"), key.child("a").child("b")]
    assert len(set(family)) == len(family)
    assert key.child(np.int64(3)) == key.child(3)
    with pytest.raises(TypeError, match="name"):
        key.child(1.5)


@given(keys)
def test_a_key_is_a_value(key):
    for twin in pickle.loads(pickle.dumps(key)), copy.deepcopy(key), eval(repr(key)):
        assert (twin, hash(twin)) == (key, hash(key))
    with pytest.raises(AttributeError, match="immutable"):
        key._words = (0, 0)
