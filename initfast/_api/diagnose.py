"""Whether an initialization lets units differ, and signals neither vanish nor saturate."""

import inspect
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._weights import arguments
from .._weights.keys import Key, RngLike
from .._weights.schemes import activation_name
from .activations import for_activation
from .diagnosis import FLAT_BEYOND, KEEP, Diagnosis, Layer, Verdict, is_saturated
from .plain import normal

Array = NDArray[Any]


def _sigmoid(z: Array) -> Any:
    return 0.5 + 0.5 * np.tanh(z / 2)


def _exponential(z: Array, alpha: float) -> Any:
    return np.where(z.real > 0, z, alpha * np.expm1(np.where(z.real > 0, 0, z)))


# Each takes complex input too: f(z + ih) = f(z) + ih f'(z) gives the derivative to rounding.
_ACTIVATIONS: dict[str, Callable[[Array], Any]] = {
    "sigmoid": _sigmoid,
    "tanh": np.tanh,
    "relu": lambda z: np.where(z.real > 0, z, 0),
    "leaky_relu": lambda z: np.where(z.real > 0, z, 0.01 * z),
    "elu": lambda z: _exponential(z, 1),
    "selu": lambda z: 1.0507009873554805 * _exponential(z, 1.6732632423543772),
    "gelu": lambda z: z * _sigmoid(math.sqrt(8 / math.pi) * (z + 0.044715 * z**3)),
    "silu": lambda z: z * _sigmoid(z),
    "linear": lambda z: z,
}
_GROWTH_LIMIT = 1e3


def _weight(init: Callable[..., Any], shape: tuple[int, int], key: Key) -> Array:
    parameters = inspect.signature(init).parameters
    # A NumPy generator suits initfast's functions and hand-written ones alike.
    options = {"rng": np.random.default_rng(key.bits)}
    if "rng" not in parameters and not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        options = {}
    drawn = init(size=shape, **options) if "size" in parameters else init(shape, **options)
    weight = np.asarray(drawn, np.float64)
    if weight.shape != shape or not np.isfinite(weight).all():
        raise ValueError(f"init must return finite weights of the shape it is given, {shape}")
    return weight


def _mean_square(function: Callable[[Array], Array], variance: float) -> float:
    """Return the mean of function(z)² for normal z."""
    z = np.linspace(-9, 9, 9001)
    return float(np.average(function(z * np.sqrt(variance)) ** 2, weights=np.exp(-z * z / 2)))


def _verdict(layers: Sequence[Layer], activation: str) -> Verdict:
    first, last = layers[0], layers[-1]
    if any(layer.distinct <= layer.width / 2 for layer in layers):
        return "symmetric"
    if any(is_saturated(layer.saturated, activation) and layer.variance > 0 for layer in layers):
        return "saturated"
    if first.variance < _GROWTH_LIMIT**-2:
        return "vanishing"
    # A gradient spreads over a layer's units, so it is their sum that should hold steady.
    growth = [layer.variance / first.variance for layer in layers]
    growth += [layer.gradient_variance * layer.width / last.width for layer in layers]
    if not all(factor < _GROWTH_LIMIT for factor in [*growth, first.variance]):  # or NaN
        return "exploding"
    if min(growth) < 1 / _GROWTH_LIMIT:
        return "vanishing"
    return "healthy"


def diagnose(
    widths: Sequence[int],
    init: Callable[..., Any] | None = None,
    activation: str | None = None,
    *,
    rng: RngLike = None,
    samples: int = 512,
) -> Diagnosis:
    """Push unit-variance inputs through a plain network, and a gradient back, and judge both.

    Parameters
    ----------
    widths : sequence of int
        The input's width, then each layer's. Every layer has the activation, and no bias.
    init : callable
        Called as ``init((outputs, inputs), rng=generator)``, such as `he_normal` or
        ``functools.partial(initfast.normal, 0, 0.01)``.
    activation : str
        "sigmoid", "tanh", "relu", "leaky_relu", "elu", "selu", "gelu", "silu" or "linear".
    rng : int, Key, SeedSequence, Generator or BitGenerator, optional
        Selects the weights and the inputs.
    samples : int
        The number of inputs.

    Examples
    --------
    >>> initfast.diagnose([256] * 21, initfast.xavier_uniform, "relu", rng=0).verdict
    'vanishing'
    >>> initfast.diagnose([256] * 21, initfast.he_normal, "relu", rng=0).verdict
    'healthy'
    """
    if hasattr(widths, "named_parameters"):
        raise TypeError("for a torch model, call initfast.torch.diagnose(model, batch)")
    widths = arguments.integers(widths, "each of widths", 1)
    if len(widths) < 2:
        raise ValueError(f"widths must give the input's and at least one layer's, not {widths}")
    if not callable(init):
        raise TypeError(f"init must be a function, such as initfast.he_normal, not {init!r}")
    activation = activation_name(activation, _ACTIVATIONS)
    function, samples = _ACTIVATIONS[activation], arguments.integer(samples, "samples", 2)
    key = Key(rng)

    def unit_noise(width: int, name: str) -> Any:
        return normal(size=(samples, width), rng=key.child(name), dtype="float64")

    signal, mean_square = unit_noise(widths[0], "inputs"), 1.0
    layers, weights, slopes = [], [], []
    with np.errstate(all="ignore"):  # an exploding network may well overflow
        for depth, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
            weights.append(weight := _weight(init, (outputs, inputs), key.child(depth)))
            z = signal @ weight.T
            predicted = float(inputs * np.mean(weight**2) * mean_square)
            signal, mean_square = function(z), _mean_square(function, predicted)
            slopes.append(function(z + 1e-100j).imag * 1e100)
            if activation == "relu":
                saturated = np.mean((z <= 0).all(axis=0))
            else:
                saturated = np.mean(abs(z) > FLAT_BEYOND.get(activation, np.inf))
            distinct = len({row.tobytes() for row in weight + 0.0})
            layers.append(
                Layer(outputs, float(z.var()), predicted, 0.0, float(saturated), distinct)
            )

        gradient = unit_noise(widths[-1], "gradient")
        for depth in reversed(range(len(layers))):
            layers[depth] = layers[depth]._replace(gradient_variance=float(gradient.var()))
            if depth:
                gradient = gradient @ weights[depth] * slopes[depth - 1]
        verdict = _verdict(layers, activation)

    scheme = for_activation(activation)
    if verdict == "healthy":
        advice = KEEP
    elif init is scheme:
        advice = (
            f"{scheme.__name__} is the scheme for {activation}; "
            "this network needs normalization, skip connections or another activation"
        )
    else:
        advice = f"use initfast.{scheme.__name__}"
    return Diagnosis(tuple(layers), verdict, advice)
