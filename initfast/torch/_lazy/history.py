"""What a storage contains, as the writes that made it. A write adds a node and changes none."""

import hashlib
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import UntypedStorage

from ..._weights.keys import Key
from ..._weights.recipes import Draw, Recipe, key_in
from .._compat import Op
from .._source import calling_line
from .geometry import Geometry
from .settings import Settings

# Rendering a box goes through every step, and through each copied source's steps in turn. Sources
# of more than this many are evaluated once and shared, which keeps time linear and recursion short.
FEW_STEPS = 64

_serials = itertools.count()


class Contents:
    """A storage's bytes at one moment."""

    __slots__ = ("has_holes", "is_random", "nbytes", "serial", "steps")

    def __init__(self, nbytes: int, steps: float, has_holes: bool, is_random: bool) -> None:
        self.nbytes = nbytes
        self.steps = steps  # to render a box of it; infinite if only the whole can be computed
        self.has_holes = has_holes  # whether it may depend on memory that nothing wrote
        self.is_random = is_random
        self.serial = next(_serials)  # which puts nodes in the order of the program

    def inputs(self) -> list["Contents"]:
        return []

    def own_description(self) -> bytes:
        return b""


class View(NamedTuple):
    """A tensor's values at one moment."""

    contents: Contents
    geometry: Geometry


class Blank(Contents):
    __slots__ = ()

    def __init__(self, nbytes: int) -> None:
        super().__init__(nbytes, 0, has_holes=nbytes > 0, is_random=False)


class Drawn(Contents):
    """A recipe's values, laid out contiguously."""

    __slots__ = ("geometry", "recipe", "source")

    def __init__(self, recipe: Recipe, dtype: torch.dtype) -> None:
        self.source = calling_line()
        self.recipe, self.geometry = recipe, Geometry.contiguous(dtype, recipe.shape)
        steps = 1 if isinstance(recipe, Draw) else math.inf
        super().__init__(self.geometry.nbytes, steps, False, key_in(recipe) is not None)

    def own_description(self) -> bytes:
        return repr((self.recipe, self.geometry)).encode()


class Stored(Contents):
    """A private copy of real values, such as a checkpoint's."""

    __slots__ = ("memory",)

    def __init__(self, memory: UntypedStorage) -> None:
        super().__init__(memory.nbytes(), 1, has_holes=False, is_random=False)
        self.memory = memory

    def own_description(self) -> bytes:
        values = Geometry.flat(self.nbytes).over(self.memory)
        return hashlib.sha256(values.cpu().clone().numpy().data).digest()


class Elementwise(NamedTuple):
    """An in-place operation with scalars, which gives the same bits on any part of a tensor."""

    op: Op
    scalars: tuple[Any, ...]
    reads: bool  # the values that it replaces


class Written(Contents):
    """Earlier contents, with a view of them overwritten from `source`, or changed by it."""

    __slots__ = ("computes", "geometry", "previous", "source")

    def __init__(self, previous: Contents, geometry: Geometry, source: View | Elementwise) -> None:
        reads = isinstance(source, Elementwise) and source.reads
        overwrites_all = not reads and geometry.covers(previous.nbytes)
        if overwrites_all and type(previous) is not Blank:
            previous = Blank(previous.nbytes)
        has_holes = previous.has_holes and not overwrites_all
        super().__init__(previous.nbytes, previous.steps + 1, has_holes, previous.is_random)
        self.previous, self.geometry, self.source = previous, geometry, source
        # An accelerator's arithmetic may round differently from the CPU's.
        self.computes: bool = reads or computes(previous)
        if isinstance(source, View):
            copied = source.contents
            self.steps += copied.steps if copied.steps <= FEW_STEPS else math.inf
            self.has_holes |= copied.has_holes
            self.is_random |= copied.is_random
            self.computes |= computes(copied)

    def inputs(self) -> list[Contents]:
        return [self.previous, *([self.source.contents] if isinstance(self.source, View) else [])]

    def own_description(self) -> bytes:
        if isinstance(self.source, View):
            return repr((self.geometry, self.source.geometry)).encode()
        op, scalars, _ = self.source
        exact = [(n.dtype, n.item()) if isinstance(n, torch.Tensor) else n for n in scalars]
        return repr((self.geometry, op, exact)).encode()


def computes(contents: Contents) -> bool:
    return isinstance(contents, Written) and contents.computes


class Operand(NamedTuple):
    """Stands for one of a call's tensors."""

    number: int


class Call(NamedTuple):
    op: Op
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    changed: tuple[int, ...]  # the operands that it writes
    settings: Settings
    key: Key | None = None  # for one of torch's samplers, if keys go by name


class Computed(Contents):
    """What any other operation makes: the operands that it changes, then its results."""

    __slots__ = ("call", "operands", "outputs")

    def __init__(self, call: Call, operands: list[View], outputs: list[Geometry]) -> None:
        has_holes = any(view.contents.has_holes for view in operands)
        is_random = call.key is not None or any(view.contents.is_random for view in operands)
        super().__init__(max(each.reach for each in outputs), math.inf, has_holes, is_random)
        self.call, self.operands, self.outputs = call, operands, outputs

    def inputs(self) -> list[Contents]:
        return [view.contents for view in self.operands]

    def own_description(self) -> bytes:
        return repr((self.call, [view.geometry for view in self.operands])).encode()


def ancestry(
    roots: Iterable[Contents],
    inputs: Callable[[Contents], Iterable[Contents]] = lambda n: n.inputs(),
) -> list[Contents]:
    """Return these nodes and all that they are made from, in the order of the program."""
    waiting = list(dict.fromkeys(roots))
    found = set(waiting)
    while waiting:
        for node in inputs(waiting.pop()):
            if node not in found:
                found.add(node)
                waiting.append(node)
    return sorted(found, key=lambda node: node.serial)


def fingerprint(views: list[View]) -> bytes:
    """Return 16 bytes that are equal in two processes only if these views' values are."""
    nodes = ancestry(view.contents for view in views)
    number = {node: i for i, node in enumerate(nodes)}
    digest = hashlib.blake2b(digest_size=16)
    for node in nodes:
        links = type(node).__name__, node.nbytes, [number[each] for each in node.inputs()]
        digest.update(repr(links).encode() + node.own_description())
    digest.update(repr([(number[contents], geometry) for contents, geometry in views]).encode())
    return digest.digest()
