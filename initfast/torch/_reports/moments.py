"""The mean and variance of a tensor: measured, or worked out from a deferred one's history."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._weights.boxes import Box
from ..._weights.distributions import Constant, Normal, TruncatedNormal, Uniform
from ..._weights.recipes import Diagonal, Draw, Edited, Orthogonal, Sparse, cells_of, showing
from .._lazy import replay
from .._lazy.as_recipe import Applied, Copied, restate, writes_of
from .._lazy.history import Blank, Computed, Drawn, Stored, View, ancestry
from .._source import Source

_CPU_PIECE, _DEVICE_PIECE = 1 << 18, 1 << 24  # values at a time: within the cache, or few launches
SMALL_BYTES = 1 << 20  # a deferred tensor that is made from no more than this is simply drawn
GIVEN = "given values"  # the words for those that were loaded


class Moments(NamedTuple):
    size: int
    mean: float
    variance: float

    @property
    def mean_square(self) -> float:
        return self.variance + self.mean * self.mean

    @classmethod
    def pooled(cls, parts: Iterable["Moments"]) -> "Moments":
        parts = [part for part in parts if part.size]
        if len(parts) == 1:
            return parts[0]
        size = sum(part.size for part in parts)
        mean = sum(part.size / size * part.mean for part in parts)
        deviations = (part.mean - mean for part in parts)
        spread = (
            p.size / size * (p.variance + d * d) for p, d in zip(parts, deviations, strict=True)
        )
        return cls(size, mean, sum(spread))


def _of_vector(values: Tensor, is_shifted: bool = False) -> Moments:
    size = values.numel()
    mean, mean_square = values.sum().item() / size, values.dot(values).item() / size
    if is_shifted or not 2 * mean * mean > mean_square:
        return Moments(size, mean, max(mean_square - mean * mean, 0.0))
    # Counting from a value of its own keeps a constant exact, and a large mean from cancelling.
    origin = values[0]
    _, mean, variance = _of_vector(values - origin, is_shifted=True)
    return Moments(size, origin.item() + mean, variance)


def measured(tensor: Tensor, dtype: torch.dtype = torch.float32) -> Moments:
    """Return a real tensor's moments, with one piece of it converted at a time."""
    values = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    dtype = torch.float64 if values.dtype == torch.float64 else dtype
    most = _CPU_PIECE if values.is_cpu else _DEVICE_PIECE
    if not values.numel():
        return Moments(0, math.nan, math.nan)
    if values.numel() <= most:
        pieces: Iterable[Tensor] = [values]
    elif values.is_contiguous():
        pieces = values.view(-1).split(most)
    else:
        pieces = (values[box.slices] for box in Box.all_of(tuple(values.shape)).pieces(most))
    moments = Moments.pooled([_of_vector(piece.to(dtype).flatten()) for piece in pieces])
    has_overflowed = dtype != torch.float64 and not math.isfinite(moments.mean + moments.variance)
    return measured(tensor.cpu(), torch.float64) if has_overflowed else moments


class Account(NamedTuple):
    """What a history says of some values. The moments are None if only drawing would tell."""

    mean: float | None
    variance: float | None
    words: str
    source: Source | None = None


def _truncated_moments(distribution: TruncatedNormal) -> tuple[float, float]:
    low, high = distribution.within(8)
    points = low + (high - low) * (np.arange(4000) + 0.5) / 4000
    exponents = -0.5 * ((points - distribution.loc) / distribution.scale) ** 2
    weights = np.exp(exponents - exponents.max())
    mean = float(np.average(points, weights=weights))
    return mean, float(np.average((points - mean) ** 2, weights=weights))


def _of_recipe(recipe: Any) -> Account:
    match recipe:
        case Draw(distribution=Constant(value)):
            return Account(value, 0.0, f"constant({value:.3g})")
        case Draw(distribution=Normal(loc, scale)):
            return Account(loc, scale * scale, f"normal({loc:.3g}, {scale:.3g})")
        case Draw(distribution=Uniform(low, high)):
            return Account(
                low / 2 + high / 2, (high - low) ** 2 / 12, f"uniform({low:.3g}, {high:.3g})"
            )
        case Draw(distribution=TruncatedNormal(loc, scale, low, high) as distribution):
            moments = _truncated_moments(distribution) if scale else (min(max(loc, low), high), 0.0)
            return Account(
                *moments, f"truncated_normal({loc:.3g}, {scale:.3g}, {low:.3g} to {high:.3g})"
            )
        case Orthogonal(axes=axes, across=across, gain=gain):
            longer = max(axes.size(axes.outputs), axes.size(across))
            return Account(0.0, gain * gain / longer, f"orthogonal({gain:.3g})")
        case Sparse(shape=(rows, _), zeros=zeros, std=std):
            return Account(
                0.0, std * std * (1 - zeros / rows), f"sparse({zeros / rows:.3g}, {std:.3g})"
            )
        case Diagonal(shape=shape, axes=axes, gain=gain):
            channels = min(axes.size(axes.inputs), axes.size(axes.outputs))
            share = axes.size(axes.batch) * channels / math.prod(shape)
            return Account(gain * share, gain * gain * share * (1 - share), f"identity({gain:.3g})")
        case Copied(source):
            return account_of(source)
    return _of_steps(recipe, Box.all_of(recipe.shape))


def _changed(before: Account, applied: Applied) -> Account:
    op, scalars, reads = applied.change
    name = op.__name__.partition(".")[0].rstrip("_")
    number = next(
        (float(abs(n) if isinstance(n, complex) else n) for n in scalars if n is not None), 0.0
    )
    if not reads:
        return Account(number, 0.0, f"constant({number:.3g})")
    if name in ("mul", "div") and number == 1:
        return before
    factor, shift = {
        "mul": (number, 0.0),
        "div": (1 / number if number else math.inf, 0.0),
        "neg": (-1.0, 0.0),
        "add": (1.0, number),
        "sub": (1.0, -number),
    }.get(name, (None, 0.0))
    if factor is None:
        return Account(None, None, f"{before.words}, clamped", before.source)
    words = before.words + (f" {'+-'[shift < 0]} {abs(shift):.3g}" if shift else f" * {factor:.3g}")
    if before.mean is None or before.variance is None:
        return before._replace(words=words)
    return Account(
        before.mean * factor + shift, before.variance * factor * factor, words, before.source
    )


def _of_steps(recipe: Edited, box: Box, first_source: Source | None = None) -> Account:
    """Follow each cell of the box through the steps, and pool the cells."""
    steps = showing(recipe.steps, box)[0]
    parts = [step.box.overlap(box) for step in steps]
    sizes, indices = cells_of(box, parts)
    accounts, cells = [Account(0.0, 0.0, "unwritten")], np.zeros(sizes.shape, np.intp)
    for step, part, index in zip(steps, parts, indices, strict=True):
        if isinstance(step.recipe, Applied):
            earlier, places = np.unique(cells[index], return_inverse=True)
            cells[index] = len(accounts) + places
            accounts += [_changed(accounts[number], step.recipe) for number in earlier]
            continue
        cells[index] = len(accounts)
        if isinstance(step.recipe, Copied):
            accounts.append(account_of(step.recipe.box(part.within(step.box))))
        else:
            accounts.append(_of_recipe(step.recipe)._replace(source=first_source))
    counts = np.bincount(cells.ravel(), sizes.ravel())
    present = [
        (int(counts[n]), accounts[n]) for n in np.argsort(-counts, kind="stable") if counts[n]
    ]
    kinds = list(dict.fromkeys(account.words for _, account in present))
    words = (
        kinds[0]
        + (", in part " + kinds[1] if len(kinds) > 1 else "")
        + (", ..." if len(kinds) > 2 else "")
    )
    source = next((account.source for _, account in present if account.source), None)
    if any(account.mean is None for _, account in present):
        return Account(None, None, words, source)
    return Account(
        *Moments.pooled(Moments(n, *account[:2]) for n, account in present)[1:], words, source
    )


def is_small(view: View) -> bool:
    return view.contents.nbytes <= SMALL_BYTES and all(
        node.nbytes <= SMALL_BYTES for node in ancestry([view.contents])
    )


def account_of(view: View) -> Account:
    contents, geometry = view
    if isinstance(contents, Blank):
        return Account(0.0, 0.0, "unwritten")
    if isinstance(contents, Stored):
        return Account(*measured(geometry.over(contents.memory))[1:], GIVEN)
    if isinstance(contents, Drawn):
        return _of_recipe(contents.recipe)._replace(source=contents.source)
    if not isinstance(contents, Computed) and (
        restated := restate(view, geometry.strides, shallow=True)
    ):
        base, _ = writes_of(contents)
        return _of_steps(restated.recipe, restated.box, getattr(base, "source", None))
    draws = [node for node in ancestry([contents]) if isinstance(node, Drawn) and node.is_random]
    if not draws:
        return Account(None, None, "computed")
    return Account(
        None, None, f"computed from {_of_recipe(draws[-1].recipe).words}", draws[-1].source
    )


def moments_of(view: View, account: Account) -> Moments | None:
    """Return a deferred view's moments, drawing nothing large."""
    size = math.prod(view.geometry.shape)
    if is_small(view):
        return measured(replay.read(view))
    if account.mean is not None and account.variance is not None:
        return Moments(size, account.mean, account.variance)
    first = next(Box.all_of(view.geometry.shape).pieces(SMALL_BYTES // 4))
    sample = View(view.contents, view.geometry.box(first))
    return measured(replay.read(sample))._replace(size=size) if can_render(sample) else None


def can_render(view: View) -> bool:
    """Return whether a view costs only its own values."""
    return is_small(view) or restate(view, view.geometry.strides) is not None
