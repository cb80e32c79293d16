"""Keys by name: a tensor's first draw takes ``key.child(name)``, and its n-th further one that
key's ``child(n)``. A draw into a temporary counts for the tensor that it is written to."""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeGuard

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
    hops: float = 0  # the steps from tensor to tensor that lie between the draw and here
    nbytes: int = 0  # of the view that it was written to


# Draws in the order they arrived. Equal keys are different draws, so they go by id.
Draws = dict[int, Arrival]
# A storage's draws, once for each view that they were written to.
Placed = dict[tuple[int, Geometry], Arrival]

# `Module.to` puts casts in the place of buffers, which must not change whose a draw is.
CAST_HOPS = 2**-20


def add_nearest(draws: dict[Any, Arrival], where: Any, arrival: Arrival, hops: float = 0) -> None:
    """Add an arrival that has gone some hops further, unless a nearer one is there."""
    if where not in draws or arrival.hops + hops < draws[where].hops:
        draws[where] = arrival._replace(hops=arrival.hops + hops)


def within(placed: Placed, tensor: Tensor) -> Draws:
    """Of a storage's draws, return those that have reached this view of it."""
    draws: Draws = {}
    view = Geometry.of(tensor)
    for (draw, place), arrival in placed.items():
        if view.meets(place):
            add_nearest(draws, draw, arrival)
    return draws


def is_pending(key: Key | None) -> TypeGuard[PendingKey]:
    return isinstance(key, PendingKey) and not key.is_settled


def check_settled(key: Key | None) -> None:
    if is_pending(key):
        raise RuntimeError(
            "with keys by name, random values exist only once they are in a parameter or buffer, "
            "whose name gives their key. They cannot be read before that, as by item(), numpy() "
            "or an if, or kept anywhere else; for those, pass a generator of your own."
        )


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
                if may_settle and is_pending(key):
                    key._become(self._key(), is_settled=True)
                self.keys[id(key)] = key


class Naming:
    """The names that are known during one call of `initialize` or `defer`."""

    def __init__(self, root: Key) -> None:
        self.root = root
        # One storage may hold several tensors, as cuDNN's recurrent layers do.
        self.by_storage: dict[Any, dict[Geometry, Named]] = {}
        self.current: Named | None = None  # the tensor that a rule is working on

    def owns(self, key: Key) -> bool:
        return getattr(key, "naming", self) is self

    def add(self, tensor: Tensor, named: Named) -> None:
        tensors = self.by_storage.setdefault(tensor.untyped_storage(), {})
        tensors.setdefault(Geometry.of(tensor), named)

    def holder_of(self, view: Tensor) -> Named | None:
        """Return the named tensor that a view is, or else the first that it meets."""
        if (tensors := self.by_storage.get(view.untyped_storage())) is None:
            return None
        first = next(iter(tensors.values()))
        if len(tensors) == 1:
            return first
        geometry = Geometry.of(view)
        met = (named for place, named in tensors.items() if geometry.meets(place))
        return tensors.get(geometry) or next(met, first)
