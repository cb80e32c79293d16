"""Keys by name: a tensor's first draw takes ``key.child(name)``, and its n-th further one that
key's ``child(n)``. A draw into a temporary counts for the tensor that it is written to."""

from collections.abc import Iterable
from typing import Any

from ..._weights.keys import Key


class PendingKey(Key):
    """The key of a draw that has yet to reach a tensor with a name. It is settled once."""

    __slots__ = ("is_settled",)
    is_settled: bool

    def __new__(cls, root: Key) -> "PendingKey":
        key = object.__new__(cls)
        key._become(root, is_settled=False)  # until then, ranks can compare their seeds by it
        return key

    def _become(self, key: Key, is_settled: bool) -> None:
        object.__setattr__(self, "_words", key._words)
        object.__setattr__(self, "is_settled", is_settled)


# The draws that have reached a storage, in order. Equal keys are different draws, so they go by id.
Draws = dict[int, Key]


def check_settled(key: Key | None) -> None:
    if isinstance(key, PendingKey) and not key.is_settled:
        raise RuntimeError(
            "with keys by name, random values exist only once they are in a parameter or buffer, "
            "whose name gives their key. They cannot be read before that, as by item(), numpy() "
            "or an if, or kept anywhere else; for those, pass a generator of your own."
        )


def are_settled(draws: Draws) -> bool:
    return all(getattr(key, "is_settled", True) for key in draws.values())


class Named:
    """A tensor that has a name, and the draws that it has had."""

    __slots__ = ("draws", "first", "name", "root", "was_written")

    def __init__(self, root: Key, name: str) -> None:
        self.root, self.name = root, name
        self.first: Key | None = None
        self.draws: Draws = {}
        self.was_written = False

    def _key(self) -> Key:
        first = self.first = self.first or self.root.child(self.name)
        return first.child(len(self.draws)) if self.draws else first

    def next_key(self) -> Key:
        key = self._key()
        self.draws[id(key)] = key
        return key

    def receive(self, draws: Iterable[Key]) -> None:
        """Count draws that were made elsewhere. Those that have no key yet take this name's."""
        for key in draws:
            if id(key) not in self.draws:
                if isinstance(key, PendingKey) and not key.is_settled:
                    key._become(self._key(), is_settled=True)
                self.draws[id(key)] = key


class Naming:
    """The names that are known during one call of `initialize` or `defer`."""

    def __init__(self, root: Key) -> None:
        self.root = root
        self.by_storage: dict[Any, Named] = {}
        self.current: Named | None = None  # the tensor that a rule is working on
