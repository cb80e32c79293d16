"""Keys by name: a tensor's first draw takes ``key.child(name)``, and its n-th further one that
key's ``child(n)``. A draw into a temporary counts for the tensor that it is written to."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from torch import Tensor

from ..._weights.keys import Key
from .geometry import Geometry


class PendingKey(Key):
    """The key of a draw that has yet to reach a tensor with a name. It is settled once."""

    __slots__ = ("is_settled", "naming")
    is_settled: bool
    naming: "Naming"  # which alone may settle it, as builds can nest

    def __new__(cls, naming: "Naming") -> "PendingKey":
        key = object.__new__(cls)
        object.__setattr__(key, "naming", naming)
        key._become(naming.root, is_settled=False)  # until then, ranks compare their seeds by it
        return key

    def _become(self, key: Key, is_settled: bool) -> None:
        object.__setattr__(self, "_words", key._words)
        object.__setattr__(self, "is_settled", is_settled)


class Arrival(NamedTuple):
    key: Key
    hops: int = 0  # copies and other operations that lie between the draw and here
    span: range | None = None  # the bytes of the storage that it was written to, if known


# The draws that have reached a storage, in order. Equal keys are different draws, so they go by id.
Draws = dict[int, Arrival]


def one_hop_on(draws: Draws) -> Draws:
    return {draw: Arrival(key, hops + 1) for draw, (key, hops, _) in draws.items()}


def check_settled(key: Key | None) -> None:
    if isinstance(key, PendingKey) and not key.is_settled:
        raise RuntimeError(
            "with keys by name, random values exist only once they are in a parameter or buffer, "
            "whose name gives their key. They cannot be read before that, as by item(), numpy() "
            "or an if, or kept anywhere else; for those, pass a generator of your own."
        )


def are_settled(draws: Draws) -> bool:
    return all(getattr(key, "is_settled", True) for key, *_ in draws.values())


class Named:
    """A tensor that has a name, and the draws that it has had."""

    __slots__ = ("first", "keys", "name", "naming", "shard_shape", "was_written")

    def __init__(self, naming: "Naming", name: str, shard_shape: Any = None) -> None:
        self.naming, self.name = naming, name
        self.shard_shape = shard_shape  # of this rank's part, if the tensor is sharded
        self.first: Key | None = None
        self.keys: dict[int, Key] = {}
        self.was_written = False

    def _key(self) -> Key:
        first = self.first = self.first or self.naming.root.child(self.name)
        return first.child(len(self.keys)) if self.keys else first

    def next_key(self) -> Key:
        key = self._key()
        self.keys[id(key)] = key
        return key

    def receive(self, arrivals: Iterable[Arrival], may_settle: bool = True) -> None:
        """Count draws that were made elsewhere. Those that have no key yet take this name's."""
        for key, *_ in arrivals:
            if id(key) not in self.keys and self.naming.owns(key):
                if may_settle and isinstance(key, PendingKey) and not key.is_settled:
                    key._become(self._key(), is_settled=True)
                self.keys[id(key)] = key


class Naming:
    """The names that are known during one call of `initialize` or `defer`."""

    def __init__(self, root: Key) -> None:
        self.root = root
        # By offset, since one storage may hold several tensors, as cuDNN's recurrent layers do.
        self.by_storage: dict[Any, dict[int, Named]] = {}
        self.current: Named | None = None  # the tensor that a rule is working on
        # What the NumPy interface is about to fill, which may reach it as the tensor's `numpy()`.
        self.last_out: Tensor | None = None

    def owns(self, key: Key) -> bool:
        return getattr(key, "naming", self) is self

    def add(self, tensor: Tensor, named: Named) -> None:
        self.by_storage.setdefault(tensor.untyped_storage(), {}).setdefault(_start(tensor), named)

    def holder_of(self, view: Tensor) -> Named | None:
        """Return the named tensor that a view starts in."""
        if (tensors := self.by_storage.get(view.untyped_storage())) is None:
            return None
        start = _start(view)
        return tensors[max((each for each in tensors if each <= start), default=min(tensors))]


def span_of(tensor: Tensor) -> range:
    return range(_start(tensor), Geometry.of(tensor).reach)


def _start(tensor: Tensor) -> int:
    return int(tensor.storage_offset()) * tensor.itemsize
