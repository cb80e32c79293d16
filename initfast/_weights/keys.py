"""From seeds and generators to the 128 bits that select a stream."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import hashlib
import os
import struct
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn, SupportsIndex, TypeAlias

import numpy as np

from . import arguments

Words = tuple[int, int]  # the low 64 bits, then the high
WORDS = struct.Struct("<QQ")

if TYPE_CHECKING:
    from numpy.random import BitGenerator, Generator, SeedSequence

    RngLike: TypeAlias = (
        "Key | SupportsIndex | Sequence[int] | SeedSequence | Generator | BitGenerator"
        " | ModuleType | None"
    )
else:
    RngLike = Any  # importing numpy.random would take longer than importing initfast


class Key:
    """An immutable 128-bit identity for a tensor's random values.

    Parameters
    ----------
    seed : int, SeedSequence, Generator, BitGenerator, Key or None
        Anything that ``rng=`` accepts; ``rng=Key(7)`` equals ``rng=7``. None takes fresh entropy.

    Examples
    --------
    >>> model = initfast.Key(7)
    >>> weight = initfast.he_normal((4, 8), rng=model.child("layers.0.weight"))
    >>> model.child("a") == initfast.Key(7).child("a") != model.child("b")
    True
    """

    __slots__ = ("_words",)
    __module__ = "initfast"  # pickles name the public path
    _words: Words

    def __new__(cls, seed: RngLike = None) -> Key:
        return key_of(seed, name="seed")

    @classmethod
    def from_bits(cls, bits: SupportsIndex) -> Key:
        """Return the key with these very bits: the inverse of `bits`."""
        high, low = divmod(arguments.integer(bits, "bits", 0), 2**64)
        if high >= 2**64:
            raise ValueError(f"bits must be less than 2**128, not {bits}")
        return key_from_words((low, high))

    @property
    def bits(self) -> int:
        """The key as an integer below 2**128."""
        return self._words[1] << 64 | self._words[0]

    def child(self, name: str | SupportsIndex) -> Key:
        """Return an independent key that depends on this key and `name` alone."""
        if isinstance(name, str):
            label = b"s" + name.encode()
        else:
            label = b"i%d" % arguments.integer(name, "a child's name, if not a string,")
        message = WORDS.pack(*self._words) + label
        digest = hashlib.blake2b(message, digest_size=16, person=b"initfast.child").digest()
        return key_from_words(WORDS.unpack(digest))

    def __eq__(self, other: object) -> bool:
        return self._words == other._words if isinstance(other, Key) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._words)

    def __repr__(self) -> str:
        return f"Key.from_bits({self.bits:#034x})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Key.from_bits, (self.bits,)

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError("a Key is immutable")

    __delattr__ = __setattr__


_set_words = vars(Key)["_words"].__set__


def key_from_words(words: Words) -> Key:
    key = object.__new__(Key)
    _set_words(key, words)
    return key


# The next 128 bits of one of NumPy's bit generators. The engine, which calls C, supplies it.
next_words: Callable[[BitGenerator], Words] = NotImplemented


@functools.lru_cache(maxsize=256)
def _integer_key(seed: int) -> Key:
    return key_from_words(next_words(np.random.PCG64(seed)))


KeySource = Callable[[Any], Key]  # from the array that is to be filled, or None


def fresh_key(out: Any) -> Key:
    return key_from_words(WORDS.unpack(os.urandom(WORDS.size)))


_unseeded = contextvars.ContextVar[KeySource]("unseeded", default=fresh_key)


@contextlib.contextmanager
def unseeded_keys(source: KeySource) -> Iterator[None]:
    """Give calls that have no `rng` their keys from `source`."""
    token = _unseeded.set(source)
    try:
        yield
    finally:
        _unseeded.reset(token)


def key_of(rng: Any, out: Any = None, name: str = "rng") -> Key:
    """Return the key that `rng` gives for `out`. A generator advances, so call this last."""
    if isinstance(rng, Key):
        return rng
    if rng is None:
        return _unseeded.get()(out)
    try:
        if isinstance(rng, bool):
            raise TypeError
        if type(rng) is int:
            return _integer_key(rng)
        if isinstance(rng, ModuleType) and rng.__name__ in ("numpy.random", "initfast.random"):
            generator = np.random.get_bit_generator()  # type: ignore[attr-defined]
        else:
            generator = np.random.default_rng(rng).bit_generator
    except (TypeError, ValueError) as error:
        raise (TypeError if isinstance(error, TypeError) else ValueError)(
            f"{name} must be None, a non-negative integer, a Key, or NumPy's SeedSequence, "
            f"Generator, BitGenerator or np.random itself, not {rng!r}"
        ) from None
    return key_from_words(next_words(generator))
