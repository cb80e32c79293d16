"""initfast for Keras: the random initializers of `keras.initializers`, with Keras's meanings.

Each is a subclass of Keras's own, which checks its arguments and keeps its seed and configuration.
Import this module before loading a model that was saved with them.
"""

import math
import sys
from collections.abc import Callable
from typing import Any

import keras
from keras import initializers as stock

from ._engine.binding import with_default_rounding
from ._engine.render import render
from ._engine.target import ArrayTarget, aligned_array
from ._weights import arguments, recipes, schemes
from ._weights.arguments import Shape
from ._weights.formats import format_of
from ._weights.keys import Key
from ._weights.layouts import Layout, fans, roles

Unkeyed = Callable[[Key], recipes.Recipe]

_saved = keras.saving.register_keras_serializable("initfast")


def _draw(formula: schemes.Formula, shape: Shape, *parameters: Any) -> Unkeyed:
    distribution = with_default_rounding(formula, shape, *parameters)
    return lambda key: recipes.Draw(shape, distribution, key)


def _key(seed: Any) -> Key:
    """A seed is two 32-bit words, lowest first. An integer gives its own bits."""
    if isinstance(seed, int):
        return Key.from_bits(seed % 2**128)
    low, high = (int(word) % 2**32 for word in keras.ops.convert_to_numpy(seed))
    return Key.from_bits(high << 32 | low)


class _OnOurKernels:
    seed: Any

    def _recipe(self, shape: Shape) -> Unkeyed:
        raise NotImplementedError

    def __call__(self, shape: Any, dtype: Any = None) -> Any:
        name = keras.backend.standardize_dtype(dtype)
        try:
            extents, kind = arguments.shape(tuple(shape)), format_of(name).numpy_dtype
            recipe = self._recipe(extents)
        except (TypeError, ValueError):  # Keras refuses it too, or gives it a meaning of its own
            return super().__call__(shape, dtype)  # type: ignore[misc]

        def rendered(seed: Any) -> Any:
            render(recipe(_key(seed)), None, ArrayTarget(values := aligned_array(extents, kind)))
            return values

        seed = self.seed if isinstance(self.seed, int) else self.seed.next()
        if keras.backend.backend() != "jax":
            return keras.ops.convert_to_tensor(rendered(seed), name)
        jax = sys.modules["jax"]
        kind = jax.dtypes.canonicalize_dtype(kind)
        if isinstance(seed, jax.core.Tracer):
            return jax.pure_callback(
                rendered, jax.ShapeDtypeStruct(extents, kind), seed, vmap_method="sequential"
            )
        return jax.device_put(rendered(seed), may_alias=True)


@_saved
class RandomNormal(_OnOurKernels, stock.RandomNormal):
    """Draws from N(mean, stddev²)."""

    def _recipe(self, shape: Shape) -> Unkeyed:
        return _draw(schemes.normal, shape, self.mean, self.stddev)


@_saved
class TruncatedNormal(_OnOurKernels, stock.TruncatedNormal):
    """Draws from N(mean, stddev²), cut at two standard deviations."""

    def _recipe(self, shape: Shape) -> Unkeyed:
        return _draw(schemes.truncated, shape, self.mean, self.stddev, None, None)


@_saved
class RandomUniform(_OnOurKernels, stock.RandomUniform):
    """Draws uniformly from between `minval` and `maxval`."""

    def _recipe(self, shape: Shape) -> Unkeyed:
        return _draw(schemes.uniform, shape, self.minval, self.maxval)


@_saved
class Orthogonal(_OnOurKernels, stock.Orthogonal):
    """Draws a random orthogonal matrix, of all other axes by the last."""

    def _recipe(self, shape: Shape) -> Unkeyed:
        axes, gain = roles(shape, "in_out"), arguments.real(self.gain, "gain")
        return lambda key: recipes.orthogonal(shape, axes, gain, key)


class _Scaled(_OnOurKernels):
    def _recipe(self: Any, shape: Shape) -> Unkeyed:
        inputs, outputs = (getattr(self, name, None) for name in ("input_axes", "output_axes"))
        if inputs is not None and outputs is not None:  # then no other axis counts
            named = {axis % len(shape) for axis in (*inputs, *outputs)}
            others = [axis for axis in range(len(shape)) if axis not in named]
            both = fans(shape, Layout(in_axis=inputs, out_axis=outputs, batch_axis=others))
        else:
            both = fans(shape, "in_out") if len(shape) > 1 else (math.prod(shape),) * 2
        distribution = self.distribution.removeprefix("untruncated_")
        return _draw(
            schemes.variance_scaling, shape, self.scale, self.mode, distribution, 1, both, "out_in"
        )


@_saved
class VarianceScaling(_Scaled, stock.VarianceScaling):
    """Draws with variance ``scale / n``, where n is the fan that `mode` names."""


@_saved
class GlorotNormal(_Scaled, stock.GlorotNormal):
    """Draws a truncated normal of variance 2 / (fan_in + fan_out)."""


@_saved
class GlorotUniform(_Scaled, stock.GlorotUniform):
    """Draws uniformly with variance 2 / (fan_in + fan_out)."""


@_saved
class HeNormal(_Scaled, stock.HeNormal):
    """Draws a truncated normal of variance 2 / fan_in."""


@_saved
class HeUniform(_Scaled, stock.HeUniform):
    """Draws uniformly with variance 2 / fan_in."""


@_saved
class LecunNormal(_Scaled, stock.LecunNormal):
    """Draws a truncated normal of variance 1 / fan_in."""


@_saved
class LecunUniform(_Scaled, stock.LecunUniform):
    """Draws uniformly with variance 1 / fan_in."""


random_normal, random_uniform, truncated_normal = RandomNormal, RandomUniform, TruncatedNormal
glorot_normal, glorot_uniform = GlorotNormal, GlorotUniform
he_normal, he_uniform = HeNormal, HeUniform
lecun_normal, lecun_uniform, variance_scaling = LecunNormal, LecunUniform, VarianceScaling
orthogonal = OrthogonalInitializer = Orthogonal
