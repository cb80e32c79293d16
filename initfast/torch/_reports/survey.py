"""What is known of each tensor, from every rank that holds a part of it."""

import hashlib
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..._weights.boxes import Box
from ..._weights.layouts import as_layout, roles
from .. import _compat, _layers
from .._lazy import history, holes, logs, replay
from .._lazy.history import View
from .._modules import Held
from .._targets import held_parts, whole_shape
from . import moments
from .moments import Account, Moments

_SAMPLE_SIDE = 48
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class PartSurvey(NamedTuple):
    box: Box
    moments: Moments | None
    account: Account | None  # of a deferred part
    is_unwritten: bool
    is_nan: bool
    is_random: bool
    identity: bytes  # equal for parts with the same values
    has_alike_units: bool | None  # None if the part holds fewer than two


def _bits(values: Tensor) -> Tensor:
    values = torch.view_as_real(values.resolve_conj()) if values.is_complex() else values
    return values.resolve_neg().view(_INTEGERS[values.itemsize])


def _bits_on_host(values: Tensor) -> NDArray[Any]:
    """This copies, as `numpy()` would forbid resizing the model's storage, which FSDP does."""
    return _bits(values.to("cpu", copy=True, memory_format=torch.contiguous_format)).numpy()


def _spread_sample(values: Tensor) -> Tensor:
    """Return a small matrix of values from all over a tensor, on the host."""
    steps = [-(-extent // _SAMPLE_SIDE) for extent in values.shape[:2]] + list(values.shape[2:])
    if values.ndim > 2 and min(values.shape[:2]) < 8:  # the first two axes alone hold too few
        side = 8 if sum(extent > 1 for extent in values.shape) > 1 else _SAMPLE_SIDE**2
        steps = [-(-extent // side) for extent in values.shape]
    sample = values[tuple(slice(None, None, step) for step in steps)]
    return sample.reshape(len(sample), -1).to("cpu", copy=True)


def _looks_random(sample: Tensor) -> bool:
    """Tell draws from tables, such as sinusoids or an identity, whose neighbours are related."""
    matrix = sample.real.double().numpy()
    if matrix.size < 4 or len(set(matrix.ravel()[-256:].tolist())) < min(matrix.size / 2, 8):
        return False
    matrix = matrix - matrix.sum() / matrix.size
    variance = np.vdot(matrix, matrix) / matrix.size
    pairs = ((m[1:], m[:-1]) for m in (matrix, matrix.T) if len(m) > 1)
    return all(
        abs(np.vdot(a, b)) / a.size < (0.15 + 4 / math.sqrt(a.size)) * variance for a, b in pairs
    )


def _are_alike(units: Tensor) -> bool:
    """Return whether half or more of the rows repeat another.

    Rows of zeros do not count, nor rows that pass one input on, as an upsampler's do.
    """
    # One value of each row usually settles it: the middle one, as a padding token's comes first.
    middle: list[Any] = [extent // 2 for extent in units.shape[1:]]
    screen = _bits_on_host(units[(slice(None), *middle)])
    if len(set(screen.ravel().tolist())) > len(units) / 2 * (screen.size // len(units)):
        return False
    digests, ignored = [], min(1, units[0].numel() - 1)
    for rows in units.split(max(1, (1 << 20) // units[0].numel())):
        block = _bits_on_host(rows).reshape(len(rows), -1)
        digests += [hash(row.tobytes()) for row in block[np.count_nonzero(block, 1) > ignored]]
    return len(digests) > 1 and len(set(digests)) <= len(digests) / 2


def unit_axis(held: Held) -> tuple[int, list[int], int] | None:
    """Return a weight matrix's axis of units, its axes of stacked matrices, and its groups."""
    if not _layers.is_matrix(held) or (layout := _layers.layout_of(held)) is None:
        return None
    if layout is _layers.LOOKUP:
        return None if _layers.is_table_of_gains(held) else (1, [], 1)
    axes = roles(whole_shape(held.tensor), layout)
    stacked = [axes.unsplit(axis) for axis in axes.batch if axis != axes.split]
    groups = as_layout(layout).groups
    return (axes.unsplit(axes.outputs[0]), stacked, groups) if axes.size(axes.outputs) > 1 else None


def _first_matrix(held: Held, shape: tuple[int, ...], most_units: float) -> tuple[Box, int] | None:
    """Return the box of a part whose units are compared, and their axis."""
    if (found := unit_axis(held)) is None:
        return None
    axis, stacked, groups = found
    extents = [1 if i in stacked else n for i, n in enumerate(shape)]
    extents[0] = min(extents[0], max(whole_shape(held.tensor)[0] // groups, 1))
    if most_units < math.inf:
        extents = [
            int(min(n, most_units if i == axis else 64 * most_units)) for i, n in enumerate(extents)
        ]
    return (Box.all_of(tuple(extents)), axis) if extents[axis] > 1 else None


def _of_values(held: Held, box: Box, values: Tensor, has_replicas: bool) -> PartSurvey:
    figures, is_random, identity, alike = moments.measured(values), False, b"", None
    is_nan = not math.isfinite(figures.mean) and bool(values.isnan().any())
    if held.is_parameter and values.ndim >= 2:
        sample = _spread_sample(values)
        is_random = math.isfinite(figures.variance) and _looks_random(sample)
        identity = _bits(sample).numpy().tobytes()
        if first := _first_matrix(held, box.shape, math.inf):
            alike = _are_alike(values[first[0].slices].movedim(first[1], 0))
    if has_replicas:  # then every bit counts
        digest = hashlib.blake2b(identity)
        for piece in Box.all_of(box.shape).pieces(1 << 20):
            digest.update(_bits_on_host(values[piece.slices]).tobytes())
        identity = digest.digest()
    return PartSurvey(
        box, figures, None, False, is_nan, is_random, hashlib.sha256(identity).digest(), alike
    )


def _of_history(held: Held, box: Box, view: View) -> PartSurvey:
    account = moments.account_of(view)
    figures, alike = moments.moments_of(view, account), None
    is_nan = figures is not None and math.isnan(figures.mean)
    if is_nan and moments.is_small(view):
        is_nan = bool(replay.read(view).isnan().any())
    if first := _first_matrix(held, box.shape, 16):
        corner = View(view.contents, view.geometry.box(first[0]))
        alike = moments.can_render(corner) and _are_alike(
            replay.read(corner, compact=True).movedim(first[1], 0)
        )
    is_unwritten = holes.has_any(view) if moments.is_small(view) else bool(holes.by_boxes(view))
    is_random = (
        held.is_parameter
        and len(box.shape) >= 2
        and view.contents.is_random
        and bool(figures is None or figures.variance)
    )
    return PartSurvey(
        box, figures, account, is_unwritten, is_nan, is_random, history.fingerprint([view]), alike
    )


def _own_parts(held: Held, parts: list[tuple[Box, Tensor]]) -> list[PartSurvey]:
    tensor, surveys = held.tensor, []
    has_replicas = _compat.is_dtensor(tensor) and any(p.is_replicate() for p in tensor.placements)  # type: ignore[attr-defined]
    for box, values in parts:
        log = logs.log_of(values)
        if values.is_meta:
            surveys.append(PartSurvey(box, None, None, True, False, False, b"", None))
        elif log is not None and (log.memory is None or log.is_poisoned):
            surveys.append(_of_history(held, box, logs.view_of(values)))
        else:
            surveys.append(_of_values(held, box, logs.real_view(values), has_replicas))
    return surveys


def _readable_parts(tensor: Tensor) -> list[tuple[Box, Tensor]]:
    parts = []
    for box, values in held_parts(tensor):
        # Of a wrapper, such as a float8 weight, the inner tensor of its own shape stands for it.
        for inner in _compat.inner_tensors(values):
            if inner.shape == box.shape and inner.layout is torch.strided and inner.numel():
                parts.append((box, inner.dequantize() if inner.is_quantized else inner))
                break
    return parts


def _groups(tensor: Any) -> tuple[Any, ...]:
    if _compat.is_dtensor(tensor):
        mesh = tensor.device_mesh
        return tuple(mesh.get_all_groups()) if mesh.get_coordinate() is not None else ()
    partition = None if tensor.numel() else _compat.zero_partition(tensor)
    return () if partition is None else (partition.group,)


def survey(members: list[Held]) -> list[list[PartSurvey]]:
    """Return every rank's parts of each tensor. Only these figures travel, once for each mesh."""
    readable = [_readable_parts(held.tensor) for held in members]
    try:
        with _compat.plainly():
            surveys = [
                _own_parts(held, parts) for held, parts in zip(members, readable, strict=True)
            ]
    finally:
        replay.forget()
    by_mesh: dict[tuple[Any, ...], list[int]] = {}
    for number, held in enumerate(members):
        by_mesh.setdefault(_groups(held.tensor), []).append(number)
    for groups, numbers in by_mesh.items():
        for group in groups:
            gathered: list[Any] = [None] * group.size()
            torch.distributed.all_gather_object(gathered, [surveys[n] for n in numbers], group)
            for place, number in enumerate(numbers):
                surveys[number] = [part for rank in gathered for part in rank[place]]
    return surveys
