"""The initializers of `jax.nn.initializers`. Whatever they do not serve goes to JAX's own, which
is how they come to raise as it does."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import initializers as stock
from jax.nn.initializers import Initializer

from .._engine.binding import with_default_rounding
from .._weights import arguments, recipes, schemes
from .._weights.arguments import Shape
from .._weights.formats import format_of
from .._weights.keys import WORDS, Key
from .._weights.layouts import Layout, roles
from ._primitive import Unkeyed, fill

Axes = int | Sequence[int]

jax.tree_util.register_static(Key)


def _draw(formula: schemes.Formula, shape: Shape, *parameters: Any) -> Unkeyed:
    return Unkeyed(recipes.Draw, (shape, with_default_rounding(formula, shape, *parameters)))


class _Preset(Protocol):
    def __call__(
        self, in_axis: Axes = -2, out_axis: Axes = -1, batch_axis: Axes = (), dtype: Any = None
    ) -> Initializer: ...


def _key_words(key: Any) -> Any:
    if isinstance(key, Key):
        return np.frombuffer(WORDS.pack(*key._words), np.uint32)
    data = jax.random.key_data(key)
    if data.ndim != 1 or len(data) > 4:
        raise ValueError("not a single key")
    return data


def _raised(scale: Any, power: float, kind: Any) -> Any:
    """A variance may be beyond a narrow type's range when its square root is not."""
    narrow, wide = jnp.asarray(scale, kind), jnp.asarray(scale, float)
    is_lost = ~jnp.isfinite(narrow) | ((narrow == 0) & (wide != 0))
    # Each branch gets a harmless value where it is not used, or its gradient would be NaN.
    from_wide = (jnp.where(is_lost, wide, 1) ** power).astype(kind)
    return jnp.where(is_lost, from_wide, jnp.where(is_lost, 1, narrow) ** power)


def _initializer(
    theirs: Initializer,
    recipe_for: Callable[[Shape, float], Unkeyed],
    scale: Any,
    dtype: Any,
    power: float = 1,
) -> Initializer:
    """Return an initializer whose values are proportional to ``scale ** power``."""
    known = isinstance(scale, numbers.Real) and 0 <= float(scale) < np.inf

    def init(key: Any, shape: Any, dtype: Any = dtype, out_sharding: Any = None) -> Any:
        try:
            kind = jax.dtypes.canonicalize_dtype(float if dtype is None else dtype)
            format_of(kind)
            extents = arguments.shape(shape)
            if 0 in extents or max(extents, default=0) >= 2**32:
                raise ValueError("no values, or an axis that JAX's integers cannot count")
            if not isinstance(out_sharding, jax.NamedSharding | jax.P | None):
                raise TypeError("not a sharding that JAX takes here")
            recipe, words = recipe_for(extents, float(scale) if known else 1.0), _key_words(key)
        except (TypeError, ValueError):
            if isinstance(key, Key):
                key = jax.random.wrap_key_data(_key_words(key), impl="rbg")
            return theirs(key, shape, dtype, out_sharding)
        values = fill(recipe, words, extents, kind, out_sharding)
        # A traced or array scale is applied by JAX, which can then differentiate it.
        return values if known else values * _raised(scale, power, kind)

    return init


def uniform(scale: Any = 1e-2, dtype: Any = None) -> Initializer:
    """Return an initializer that draws uniformly from between 0 and `scale`."""
    theirs = stock.uniform(scale, dtype)
    return _initializer(
        theirs, lambda shape, high: _draw(schemes.uniform, shape, 0, high), scale, dtype
    )


def normal(stddev: Any = 1e-2, dtype: Any = None) -> Initializer:
    """Return an initializer that draws from N(0, stddev²)."""
    theirs = stock.normal(stddev, dtype)
    return _initializer(
        theirs, lambda shape, std: _draw(schemes.normal, shape, 0, std), stddev, dtype
    )


def truncated_normal(
    stddev: Any = 1e-2, dtype: Any = None, lower: Any = -2.0, upper: Any = 2.0
) -> Initializer:
    """Return an initializer that draws from N(0, stddev²), cut at `lower` and `upper` stddevs."""

    def recipe_for(shape: Shape, scale: float) -> Unkeyed:
        return _draw(schemes.truncated, shape, 0, scale, (lower, upper), None)

    return _initializer(
        stock.truncated_normal(stddev, dtype, lower, upper), recipe_for, stddev, dtype
    )


def variance_scaling(
    scale: Any,
    mode: Any,
    distribution: Any,
    in_axis: Axes = -2,
    out_axis: Axes = -1,
    batch_axis: Axes = (),
    dtype: Any = None,
) -> Initializer:
    """Return an initializer of variance ``scale / n``, where n is the fan that `mode` names."""

    def recipe_for(shape: Shape, factor: float) -> Unkeyed:
        layout = Layout(in_axis=in_axis, out_axis=out_axis, batch_axis=batch_axis)
        return _draw(schemes.variance_scaling, shape, factor, mode, distribution, 1, None, layout)

    theirs = stock.variance_scaling(scale, mode, distribution, in_axis, out_axis, batch_axis, dtype)
    return _initializer(theirs, recipe_for, scale, dtype, power=0.5)


def _preset(name: str, scale: float, mode: str, distribution: str) -> _Preset:
    def preset(
        in_axis: Axes = -2, out_axis: Axes = -1, batch_axis: Axes = (), dtype: Any = None
    ) -> Initializer:
        return variance_scaling(scale, mode, distribution, in_axis, out_axis, batch_axis, dtype)

    preset.__name__ = preset.__qualname__ = name
    preset.__doc__ = f"Return ``variance_scaling({scale}, {mode!r}, {distribution!r}, ...)``."
    return preset


glorot_uniform = xavier_uniform = _preset("glorot_uniform", 1.0, "fan_avg", "uniform")
glorot_normal = xavier_normal = _preset("glorot_normal", 1.0, "fan_avg", "truncated_normal")
lecun_uniform = _preset("lecun_uniform", 1.0, "fan_in", "uniform")
lecun_normal = _preset("lecun_normal", 1.0, "fan_in", "truncated_normal")
he_uniform = kaiming_uniform = _preset("he_uniform", 2.0, "fan_in", "uniform")
he_normal = kaiming_normal = _preset("he_normal", 2.0, "fan_in", "truncated_normal")


def orthogonal(scale: Any = 1.0, column_axis: int = -1, dtype: Any = None) -> Initializer:
    """Return an initializer of random orthogonal matrices, of all other axes by `column_axis`."""

    def recipe_for(shape: Shape, gain: float) -> Unkeyed:
        if len(shape) < 2:
            raise ValueError("not a matrix")
        axes = roles(shape, Layout(in_axis=(), out_axis=column_axis))
        return Unkeyed(recipes.orthogonal, (shape, axes, gain))

    return _initializer(stock.orthogonal(scale, column_axis, dtype), recipe_for, scale, dtype)


def delta_orthogonal(scale: Any = 1.0, column_axis: int = -1, dtype: Any = None) -> Initializer:
    """Return an initializer of convolution kernels that are zero but for an orthogonal centre."""

    def recipe_for(shape: Shape, gain: float) -> Unkeyed:
        if not (3 <= len(shape) <= 5 and shape[-2] <= shape[-1] and column_axis in (-1, 1)):
            raise ValueError("not a kernel that preserves norms")
        return Unkeyed(recipes.delta_orthogonal, (shape, roles(shape, "in_out"), gain))

    return _initializer(stock.delta_orthogonal(scale, column_axis, dtype), recipe_for, scale, dtype)
