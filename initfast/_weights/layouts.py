"""Which axes of a weight are its inputs and outputs."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from . import arguments
from .arguments import Shape, ShapeLike

Axes = int | Sequence[int]


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The roles of a weight's axes. Axes that are not named form the kernel.

    Parameters
    ----------
    in_axis, out_axis : int or sequence of int
        The input and output features.
    batch_axis : int or sequence of int
        Axes that stack separate weights, such as experts. They count toward neither fan.
    groups : int
        The number of groups of a grouped convolution.
    group_axis : int, optional
        The input or output axis that holds all groups' channels; by default `out_axis`.

    Examples
    --------
    >>> initfast.fans((8, 2048, 512), initfast.Layout(in_axis=2, out_axis=1, batch_axis=0))
    (512, 2048)
    >>> initfast.fans((4, 1, 3, 3), initfast.Layout(in_axis=1, out_axis=0, groups=4))
    (9, 9)
    """

    __module__ = "initfast"  # pickles name the public path

    in_axis: Axes
    out_axis: Axes
    batch_axis: Axes = ()
    groups: int = 1
    group_axis: int | None = None

    def __post_init__(self) -> None:
        for name in ("in_axis", "out_axis", "batch_axis"):
            axes = arguments.integers(getattr(self, name), name)
            object.__setattr__(self, name, axes[0] if len(axes) == 1 else axes)
        object.__setattr__(self, "groups", arguments.integer(self.groups, "groups", 1))
        if self.group_axis is not None:
            object.__setattr__(self, "group_axis", arguments.integer(self.group_axis, "group_axis"))


LayoutLike = Layout | Literal["out_in", "in_out"]
_NAMED = {"out_in": Layout(in_axis=1, out_axis=0), "in_out": Layout(in_axis=-2, out_axis=-1)}


def as_layout(layout: Any) -> Layout:
    if isinstance(layout, Layout):
        return layout
    return _NAMED[arguments.choice(layout, "layout", _NAMED)]


class Roles(NamedTuple):
    """A layout applied to a shape, whose group axis is split in two: groups, then channels."""

    shape: Shape
    batch: Shape
    outputs: Shape
    inputs: Shape
    kernel: Shape
    split: int | None = None  # the axis of groups

    def unsplit(self, axis: int) -> int:
        """Return the axis of the original shape that holds this one."""
        return axis - (self.split is not None and axis > self.split)

    def size(self, axes: Shape) -> int:
        return math.prod(map(self.shape.__getitem__, axes))


@functools.lru_cache(maxsize=512)
def _axes_by_role(ndim: int, layout: Layout | str) -> tuple[Shape, Shape, Shape, Shape]:
    spec = as_layout(layout)
    named = [
        arguments.integers(axes, "axis") for axes in (spec.batch_axis, spec.out_axis, spec.in_axis)
    ]
    every = [axis for axes in named for axis in axes]
    if not all(-ndim <= axis < ndim for axis in every):
        raise ValueError(
            f"size has too few axes ({ndim}) for layout {layout!r}, which needs an input axis "
            "and an output axis; use zeros for a bias"
        )
    if len({axis % ndim for axis in every}) < len(every):
        raise ValueError(f"layout {layout!r} names one of size's {ndim} axes twice")
    batch, outputs, inputs = (tuple(axis % ndim for axis in axes) for axes in named)
    kernel = tuple(axis for axis in range(ndim) if axis not in batch + outputs + inputs)
    return batch, outputs, inputs, kernel


def roles(shape: Shape, layout: Layout | str) -> Roles:
    spec, ndim = as_layout(layout), len(shape)
    batch, outputs, inputs, kernel = _axes_by_role(ndim, layout)
    if spec.groups == 1:
        return Roles(shape, batch, outputs, inputs, kernel)

    split = spec.group_axis if spec.group_axis is not None else (*outputs, ndim)[0]
    if not -ndim <= split < ndim or (split := split % ndim) not in outputs + inputs:
        raise ValueError(f"the group_axis of {layout!r} must be an input or output axis")
    if shape[split] % spec.groups:
        raise ValueError(f"groups={spec.groups} does not divide axis {split} of size {shape}")
    batch, outputs, inputs, kernel = (
        tuple(axis + (axis >= split) for axis in axes) for axes in (batch, outputs, inputs, kernel)
    )
    shape = (*shape[:split], spec.groups, shape[split] // spec.groups, *shape[split + 1 :])
    return Roles(shape, (*batch, split), outputs, inputs, kernel, split)


def fans(shape: ShapeLike, layout: LayoutLike = "out_in") -> tuple[int, int]:
    """Return ``(fan_in, fan_out)``: how many inputs feed an output, and the reverse.

    Parameters
    ----------
    shape : tuple of int
        The weight's shape.
    layout : "out_in", "in_out" or Layout
        The default is torch's ``(out, in, *kernel)``. "in_out" is ``(*kernel, in, out)``, as in
        ``x @ W``, JAX and Keras.

    Examples
    --------
    >>> initfast.fans((64, 3, 5, 5))
    (75, 1600)
    """
    axes = roles(arguments.shape(shape, "shape"), layout)
    return axes.size(axes.inputs + axes.kernel), axes.size(axes.outputs + axes.kernel)
