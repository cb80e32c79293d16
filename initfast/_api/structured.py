"""Initializers whose values depend on one another: diagonal, orthogonal and sparse."""

import dataclasses
import math
from typing import Any, SupportsFloat

from .._engine.plans import cached
from .._engine.render import render
from .._engine.settings import checked_threads
from .._targets.destination import destination
from .._weights import recipes
from .._weights.arguments import Shape, ShapeLike, check_matrix, has_axes, non_negative, real
from .._weights.boxes import RegionLike
from .._weights.distributions import Constant, Normal, check_fits, unsigned
from .._weights.formats import Format
from .._weights.keys import RngLike, key_of
from .._weights.layouts import LayoutLike, Roles, as_layout, roles
from .fill import Out


def _kernel_roles(whole: Shape, layout: LayoutLike, for_a_matrix: str) -> Roles:
    axes = roles(whole, layout)
    if not axes.kernel:
        raise ValueError(f"size {whole} has no kernel axes; use {for_a_matrix} for a matrix")
    return axes


def _diagonal(whole: Shape, axes: Roles, gain: Any, format: Format) -> recipes.Diagonal:
    if len(axes.inputs) != 1 or len(axes.outputs) != 1:
        raise ValueError("layout must have one in_axis and one out_axis")
    value = unsigned(real(gain, "gain"))
    check_fits(Constant(value), format)
    return recipes.Diagonal(whole, axes, value)


def _identity(whole: Shape, format: Format, gain: Any) -> recipes.Diagonal:
    check_matrix(whole, "identity")
    return _diagonal(whole, roles(whole, "out_in"), gain, format)


def _dirac(whole: Shape, format: Format, gain: Any, groups: Any, layout: Any) -> recipes.Diagonal:
    if groups != 1:
        if as_layout(layout).groups not in (1, groups):
            raise ValueError(f"groups is {groups}, but layout has {as_layout(layout).groups}")
        layout = dataclasses.replace(as_layout(layout), groups=groups)
    return _diagonal(whole, _kernel_roles(whole, layout, "identity"), gain, format)


def identity(
    size: ShapeLike | None = None,
    *,
    gain: SupportsFloat = 1.0,
    out: Out | None = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Out:
    """Fill a matrix with `gain` on its diagonal and zeros elsewhere.

    Parameters
    ----------
    size : int or pair of int, optional
        An integer n means n by n.
    gain : float
        The diagonal's value.
    out, dtype, rng, region, threads
        As in `constant`.

    Examples
    --------
    >>> initfast.identity(2)
    array([[1., 0.],
           [0., 1.]], dtype=float32)
    """
    square: Any = (size, size) if hasattr(size, "__index__") and not has_axes(size) else size
    result: Out
    result, target, whole, box = destination(square, out, dtype, region, zeroed=True)
    render(cached(_identity, whole, target.format, (gain,)), box, target, checked_threads(threads))
    return result


def dirac(
    size: ShapeLike | None = None,
    *,
    gain: SupportsFloat = 1.0,
    groups: int = 1,
    layout: LayoutLike = "out_in",
    out: Out | None = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Out:
    """Fill a convolution kernel so that it passes as many channels through as it can.

    Parameters
    ----------
    gain : float
        The value at the centre, which for k taps is ``k // 2``, as in torch.
    groups : int
        The convolution's groups, unless `layout` gives them.
    layout : "out_in", "in_out" or Layout
        The default is torch's ``(out, in, *kernel)``.
    size, out, dtype, rng, region, threads
        As in `constant`.

    Examples
    --------
    >>> initfast.dirac((1, 1, 3))
    array([[[0., 1., 0.]]], dtype=float32)
    """
    result: Out
    result, target, whole, box = destination(size, out, dtype, region, zeroed=True)
    recipe = cached(_dirac, whole, target.format, (gain, groups, layout))
    render(recipe, box, target, checked_threads(threads))
    return result


def _orthogonal_gain(axes: Roles, format: Format, gain: Any, across: Shape) -> float:
    """Return the gain, if the format holds both the largest entry and a typical one."""
    largest = unsigned(non_negative(gain, "gain"))
    check_fits(Constant(largest), format)
    typical = largest / math.sqrt(max(axes.size(axes.outputs), axes.size(across), 1))
    if typical < 1:
        check_fits(Normal(0.0, typical), format)
    return largest


def orthogonal(
    size: ShapeLike | None = None,
    *,
    gain: SupportsFloat = 1.0,
    layout: LayoutLike = "out_in",
    out: Out | None = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Out:
    """Draw a uniformly random orthogonal matrix (Saxe et al., 2014).

    The matrix is outputs by all other axes. Its rows or its columns, whichever are fewer, are
    orthonormal. It goes through NumPy's BLAS, which has its own thread setting, so a seed repeats
    only to rounding, and a `region` costs the whole matrix.

    Parameters
    ----------
    gain : float
        Multiplies the matrix.
    layout : "out_in", "in_out" or Layout
        The default is torch's ``(out, in, *kernel)``. Batch axes and groups get a matrix each.
    size, out, dtype, rng, region, threads
        As in `uniform`.

    Examples
    --------
    >>> q = initfast.orthogonal((3, 5), rng=0)
    >>> np.allclose(q @ q.T, np.eye(3), atol=1e-6)
    True
    """
    result: Out
    result, target, whole, box = destination(size, out, dtype, region)
    axes, threads = roles(whole, layout), checked_threads(threads)
    factor = cached(_orthogonal_gain, axes, target.format, (gain, axes.inputs + axes.kernel))
    render(recipes.orthogonal(whole, axes, factor, key_of(rng, result)), box, target, threads)
    return result


def delta_orthogonal(
    size: ShapeLike | None = None,
    *,
    gain: SupportsFloat = 1.0,
    layout: LayoutLike = "out_in",
    out: Out | None = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Out:
    """Draw a convolution kernel that is orthogonal at its centre and zero elsewhere.

    This is the scheme of Xiao et al. (2018). The centre of k taps is ``(k - 1) // 2``. Norms are
    preserved where there are at least as many outputs as inputs.

    Parameters
    ----------
    gain, layout
        As in `orthogonal`. The default layout is torch's ``(out, in, *kernel)``.
    size, out, dtype, rng, region, threads
        As in `uniform`.

    Examples
    --------
    >>> int(np.count_nonzero(initfast.delta_orthogonal((8, 4, 3, 3), rng=0)))
    32
    """
    result: Out
    result, target, whole, box = destination(size, out, dtype, region)
    axes, threads = _kernel_roles(whole, layout, "orthogonal"), checked_threads(threads)
    factor = cached(_orthogonal_gain, axes, target.format, (gain, axes.inputs))
    render(recipes.delta_orthogonal(whole, axes, factor, key_of(rng, result)), box, target, threads)
    return result


def _zeros_and_std(whole: Shape, format: Format, sparsity: Any, std: Any) -> tuple[int, float]:
    share, std = real(sparsity, "sparsity"), non_negative(std, "std")
    if not 0 <= share <= 1:
        raise ValueError(f"sparsity must be between 0 and 1, not {share}")
    check_matrix(whole, "sparse")
    check_fits(Normal(0.0, std), format)
    # 0.07 * 100 is 7.000000000000001, and should not round up; nor should float32's 0.1 * 10.
    exact = share * whole[0]
    is_whole = math.isclose(exact, round(exact), rel_tol=1e-7)
    return round(exact) if is_whole else math.ceil(exact), std


def sparse(
    size: ShapeLike | None = None,
    *,
    sparsity: SupportsFloat,
    std: SupportsFloat = 0.01,
    out: Out | None = None,
    dtype: Any = None,
    rng: RngLike = None,
    region: RegionLike | None = None,
    threads: int | None = None,
) -> Out:
    """Draw a normal matrix with the same number of zeros in every column (Martens, 2010).

    Parameters
    ----------
    sparsity : float
        The share of each column that is zero, rounded up to whole elements. No other value is
        zero: one that would round to it takes the dtype's smallest size.
    std : float
        The standard deviation of the other values.
    size, out, dtype, rng, region, threads
        As in `uniform`. A `region` also costs the rows above it.

    Examples
    --------
    >>> (initfast.sparse((10, 3), sparsity=0.7, rng=0) == 0).sum(axis=0)
    array([7, 7, 7])
    """
    result: Out
    result, target, whole, box = destination(size, out, dtype, region)
    zeros, deviation = cached(_zeros_and_std, whole, target.format, (sparsity, std))
    threads = checked_threads(threads)
    render(recipes.Sparse(whole, zeros, deviation, key_of(rng, result)), box, target, threads)
    return result
