"""What each activation asks of the layer before it."""

import math
from collections.abc import Callable
from typing import Any, SupportsFloat

from .._engine.binding import with_default_rounding
from .._weights.arguments import choice, real
from .._weights.schemes import GAINS, activation_name, rectifier_factor
from .scaled import he_normal, lecun_normal, xavier_uniform

_FOR_ACTIVATION: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["sigmoid", "tanh"], xavier_uniform),
    **dict.fromkeys(["relu", "leaky_relu", "prelu", "relu6", "elu"], he_normal),
    **dict.fromkeys(["gelu", "silu", "swish", "mish"], he_normal),
    **dict.fromkeys(["selu", "linear", "identity"], lecun_normal),
}


def for_activation(name: str) -> Callable[..., Any]:
    """Return the initializer for a layer that feeds this activation.

    That is `xavier_uniform` for sigmoid and tanh, `he_normal` for the ReLU family (GELU and SiLU
    too), and `lecun_normal` for SELU and linear layers. Case does not matter.

    Examples
    --------
    >>> initfast.for_activation("GELU") is initfast.he_normal
    True
    """
    return _FOR_ACTIVATION[activation_name(name, _FOR_ACTIVATION)]


def gain(name: str, param: SupportsFloat | None = None) -> float:
    """Return the factor on the standard deviation that torch recommends for an activation.

    Parameters
    ----------
    name : str
        "linear", "sigmoid" or a convolution (1), "tanh" (5/3), "relu" (√2), "leaky_relu" or
        "selu" (3/4).
    param : float, optional
        The negative slope of "leaky_relu"; 0.01 by default.

    Examples
    --------
    >>> initfast.gain("leaky_relu", 1.0)
    1.0
    """
    if choice(name, "activation name", [*GAINS, "leaky_relu"]) in GAINS:
        return GAINS[name]
    slope = 0.01 if param is None else real(param, "param")
    return with_default_rounding(lambda: math.sqrt(rectifier_factor(slope)))
