"""A table of a model's tensors, and what is wrong with them."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from torch import nn

from ..._api.tables import Table, figure, listed
from ..._weights.layouts import fans
from .. import _compat, _layers
from .._loading import restore_ties
from .._modules import Held, check_module, check_not_flattened, tie_of
from .._source import Source
from .._targets import whole_shape
from .moments import GIVEN, Moments
from .survey import PartSurvey, survey, unit_axis

Kind = Literal["unwritten", "not_finite", "symmetric", "duplicate", "replicas_differ"]
_NUMBER = re.compile(r"(?<![^.])\d+(?![^.])")  # a whole part of a name


class Entry(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype
    mean: float | None  # None for a meta tensor, and a large deferred one that is computed
    std: float | None
    ratio: float | None  # of `std` to 1/√fan_in, for a weight matrix
    ties: tuple[str, ...]  # its other names
    distribution: str | None  # for a deferred tensor
    source: Source | None  # the file and line of its draw


class Finding(NamedTuple):
    kind: Kind
    names: tuple[str, ...]
    message: str


def _span(numbers: Sequence[float | None]) -> str:
    """Return one figure for several if they are close, so that an outlier stands out."""
    known = sorted(number for number in numbers if number is not None)
    if not known or any(map(math.isnan, known)):
        return "nan" if known else ""
    is_close = known[-1] - known[0] <= 0.2 * max(map(abs, known))
    return figure(known[len(known) // 2]) if is_close else f"{known[0]:.3g} to {known[-1]:.3g}"


def _folded_name(names: list[str]) -> str:
    columns = iter(zip(*(map(int, _NUMBER.findall(name)) for name in names), strict=True))

    def numbers(_: Any) -> str:
        found = sorted(set(next(columns)))
        if len(found) == 1:
            return str(found[0])
        if found[-1] - found[0] == len(found) - 1:
            return f"{{{found[0]}-{found[-1]}}}"
        return "{" + listed(list(map(str, found)), 6).replace(", ", ",") + "}"

    return _NUMBER.sub(numbers, names[0])


class Description(Mapping[str, Entry]):
    """Each parameter's and buffer's `Entry`, by name. It prints as a table.

    Attributes
    ----------
    findings : tuple of Finding
        Each has a `kind`, the `names` concerned, and a `message` with the cause and the remedy.
    """

    def __init__(self, entries: dict[str, Entry], findings: Sequence[Finding]) -> None:
        self._entries, self.findings = entries, tuple(findings)

    def __getitem__(self, name: str) -> Entry:
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def _row(self, names: list[str]) -> dict[str, str]:
        entries = [self[name] for name in names]
        first = entries[0]
        distribution, *others = dict.fromkeys(entry.distribution or "" for entry in entries)
        # A mean is noise around zero, of which the largest says the most.
        means = [entry.mean for entry in entries if entry.mean is not None]
        source = first.source and f"{Path(first.source.file).name}:{first.source.line}"
        return {
            "name": _folded_name(names),
            "shape": "x".join(map(str, first.shape)),
            "dtype": str(first.dtype).removeprefix("torch."),
            "mean": figure(max(means, key=abs, default=None), ".2g"),
            "std": _span([entry.std for entry in entries]),
            "std·√fan_in": _span([entry.ratio for entry in entries]),
            "distribution": f"{distribution}, ..." if others else distribution,
            "drawn at": source or "",
            "tied to": listed(first.ties, 2),
        }

    def _table(self) -> Table:
        folded: dict[Any, list[str]] = {}
        shown: set[str] = set()
        for name, entry in self.items():
            if shown.isdisjoint(entry.ties):
                shown.add(name)
                pattern = _NUMBER.sub("#", name)
                family = (entry.distribution or "").partition("(")[0]
                like = pattern, entry.shape, entry.dtype, family, entry.source, bool(entry.ties)
                folded.setdefault(like, []).append(name)
        rows = list(map(self._row, folded.values()))
        header = [column for column in next(iter(rows), ()) if any(row[column] for row in rows)]
        notes = [f"{each.kind}: {each.message}" for each in self.findings] or ["no findings"]
        words = {"name", "shape", "dtype", "distribution", "drawn at", "tied to"}
        return Table(header, [[row[column] for column in header] for row in rows], notes, words)

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()


class _Surveyed(NamedTuple):
    places: list[Held]
    parts: list[PartSurvey]  # one for each box
    replicas_differ: bool
    moments: Moments | None

    @classmethod
    def of(cls, places: list[Held], parts: list[PartSurvey]) -> "_Surveyed":
        if len(parts) == 1:
            return cls(places, parts, False, parts[0].moments)
        # Of replicas that differ, the worst stands for all.
        by_box = {
            part.box: part for part in sorted(parts, key=lambda p: (p.is_nan, p.is_unwritten))
        }
        differ = any(part.identity != by_box[part.box].identity for part in parts)
        figures = [part.moments for part in by_box.values() if part.moments]
        is_known = figures and len(figures) == len(by_box)
        return cls(
            places, list(by_box.values()), differ, Moments.pooled(figures) if is_known else None
        )

    @property
    def held(self) -> Held:
        return self.places[0]

    @property
    def is_random(self) -> bool:
        return any(part.is_random for part in self.parts)

    @property
    def is_unwritten(self) -> bool:
        return any(part.is_unwritten for part in self.parts)

    def ratio(self, by_name: Mapping[str, "_Surveyed"]) -> float | None:
        held, shape = self.held, whole_shape(self.held.tensor)
        if not (self.moments and _layers.is_matrix(held) and (layout := _layers.layout_of(held))):
            return None
        variance = self.moments.variance
        if (derived := _layers.derived(held)) and not derived.keeps_scale:
            magnitude = by_name.get(held._replace(attribute=derived.magnitude or "").name)
            if not (norms := magnitude and magnitude.moments):
                return None
            # Along whichever axis, the squares of these norms sum to those of the weight.
            variance = norms.mean_square * norms.size / self.moments.size
        return math.sqrt(variance * fans(shape, layout)[0])

    def entry(self, name: str, by_name: Mapping[str, "_Surveyed"]) -> Entry:
        tensor, mean, std = self.held.tensor, None, None
        if self.moments:
            mean, std = self.moments.mean, math.sqrt(self.moments.variance)
        accounts = (part.account for part in self.parts if part.account)
        fullest = max(accounts, key=lambda account: len(account.words), default=None)
        words, source = fullest[2:] if fullest and fullest.words != GIVEN else (None, None)
        ties = tuple(held.name for held in self.places if held.name != name)
        own = next(held.tensor for held in self.places if held.name == name)  # perhaps transposed
        shape, ratio = whole_shape(own), self.ratio(by_name)
        return Entry(shape, tensor.dtype, mean, std, ratio, ties, words, source)

    def is_not_finite(self) -> bool:
        if any(part.is_nan for part in self.parts):
            return True
        if self.moments is None or not self.held.is_parameter:  # a mask may hold infinities
            return False
        dtype, (_, mean, variance) = self.held.tensor.dtype, self.moments
        is_worked_out = dtype.is_floating_point and any(part.account for part in self.parts)
        largest = torch.finfo(dtype).max if is_worked_out else math.inf
        return not math.isfinite(mean) or abs(mean) + 4 * math.sqrt(variance) > largest

    def is_symmetric(self, zeros_count: bool) -> bool:
        if unit_axis(self.held) is None or self.is_unwritten:
            return False
        if self.moments and self.moments.variance == 0:
            return zeros_count or self.moments.mean != 0
        verdicts = [part.has_alike_units for part in self.parts if part.has_alike_units is not None]
        return bool(verdicts) and all(verdicts)

    def has_cloned_shards(self) -> bool:
        random = [part.identity for part in self.parts if part.is_random]
        return len(set(random)) < len(random)


_REMEDY = "Draw them again with initfast.torch.initialize, which keys each tensor by its name."
_MESSAGES = {
    "unwritten": "nothing has written all of {}. They come from torch.empty or the meta device; "
    "initialize or load them.",
    "not_finite": "NaN or infinity in {}. Memory from torch.empty or to_empty may never have "
    "been initialized, or a scale may overflow the dtype; initialize them again.",
    "symmetric": "the units of {} start alike, so they may never learn different things. "
    + _REMEDY,
    "copies": "{} have the same random values, as after copy.deepcopy of one layer or a seed "
    "that is set twice. Tie them if that is meant. " + _REMEDY,
    "shards": "the shards of {} have the same random values, as when equally seeded ranks each "
    "sample a local tensor. " + _REMEDY,
    "replicas_differ": "the ranks that replicate {} hold different values, as when each has a seed "
    "of its own. Seed them alike, or broadcast one rank's.",
}


def _findings(tensors: list[_Surveyed]) -> Iterator[Finding]:
    def finding(kind: Kind, message: str, found: list[_Surveyed]) -> list[Finding]:
        names = tuple(each.held.name for each in found)
        return [Finding(kind, names, _MESSAGES[message].format(listed(names)))] if names else []

    finite: list[_Surveyed] = []
    not_finite: list[_Surveyed] = []
    for each in tensors:
        (not_finite if each.is_not_finite() else finite).append(each)
    nothing_is_random = not any(each.is_random for each in tensors)
    yield from finding("unwritten", "unwritten", [each for each in tensors if each.is_unwritten])
    yield from finding("not_finite", "not_finite", not_finite)
    yield from finding(
        "symmetric", "symmetric", [t for t in finite if t.is_symmetric(nothing_is_random)]
    )
    alike: dict[Any, list[_Surveyed]] = {}
    for each in (each for each in finite if each.is_random):
        # A frozen copy of a weight that is trained, such as a teacher's or PEFT's, is meant.
        values = tuple((part.box, part.identity) for part in each.parts)
        alike.setdefault((values, each.held.tensor.requires_grad), []).append(each)
    for copies in alike.values():
        yield from finding("duplicate", "copies", copies if len(copies) > 1 else [])
    yield from finding("duplicate", "shards", [each for each in finite if each.has_cloned_shards()])
    yield from finding(
        "replicas_differ", "replicas_differ", [t for t in tensors if t.replicas_differ]
    )


def describe(model: nn.Module) -> Description:
    """Return a table of a model's parameters and buffers, and what is wrong with them.

    A real model is measured. A deferred one is read from its record, which also tells each
    distribution and the line that drew it. On a sharded model every rank must call this, and all
    get the same answer; no weights are gathered.

    Examples
    --------
    >>> layer = torch.nn.TransformerEncoderLayer(32, 2, batch_first=True)
    >>> description = initfast.torch.describe(torch.nn.TransformerEncoder(layer, 2))
    >>> description.findings[0].kind, description.findings[0].names
    ('duplicate', ('layers.0.self_attn.in_proj_weight', 'layers.1.self_attn.in_proj_weight'))
    >>> description["layers.0.norm1.weight"].mean
    1.0
    """
    check_module(model)
    check_not_flattened(model, "describe")
    members = [held for held in restore_ties(model) if not held.is_attribute]
    members = _layers.as_their_layers_hold(model, members)
    places: dict[Any, list[Held]] = {}
    with _compat.no_torch_function(), torch.no_grad():
        ties = [tie_of(held.tensor) for held in members]
        for tie, held in zip(ties, members, strict=True):
            places.setdefault(tie, []).append(held)
        surveys = survey([each[0] for each in places.values()])
        tensors = dict(zip(places, map(_Surveyed.of, places.values(), surveys), strict=True))
        by_name = {held.name: tensors[tie] for tie, held in zip(ties, members, strict=True)}
        entries = {name: each.entry(name, by_name) for name, each in by_name.items()}
        return Description(entries, list(_findings(list(tensors.values()))))
