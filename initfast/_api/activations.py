"""What each activation asks of the layer before it."""

import math
from collections.abc import Callable
from typing import Any, SupportsFloat

from .._engine.binding import with_default_rounding
from .._weights.arguments import real
from .._weights.schemes import GAINS, RECTIFIERS, activation_name, rectifier_factor
from .scaled import he_normal, lecun_normal, xavier_uniform

_FOR_ACTIVATION: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["sigmoid", "tanh"], xavier_uniform),
    **dict.fromkeys(RECTIFIERS, he_normal),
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
    """Return the factor on the standard deviation for an activation: torch's, where it has one.

    Parameters
    ----------
    name : str
        "linear", "sigmoid" or a convolution (1), "tanh" (5/3), "selu" (3/4), or any of the ReLU
        family for which `for_activation` gives `he_normal` (√2). Case does not matter.
    param : float, optional
        The negative slope of "leaky_relu" (0.01 by default) or "prelu" (0).

    Examples
    --------
    >>> initfast.gain("leaky_relu", 1.0)
    1.0
    """
    name = activation_name(name, GAINS)
    if name != "leaky_relu" and (name != "prelu" or param is None):
        return GAINS[name]
    slope = 0.01 if param is None else real(param, "param")
    return with_default_rounding(lambda: math.sqrt(rectifier_factor(slope)))
