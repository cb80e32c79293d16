"""The classic results on initialization, by training on scikit-learn's handwritten digits.

    python examples/classic_results.py [figure.png]

The digits are E. Alpaydin and C. Kaynak's, from the UCI Machine Learning Repository.
"""

import itertools
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

import initfast

Init = Callable[..., Any]
UNIT_NORMAL = partial(initfast.normal, 0, 1)
WIDTH, DEPTH = 128, 30

# Each activation, and its slope in terms of its output.
ACTIVATIONS = {
    "sigmoid": (lambda z: 0.5 + 0.5 * np.tanh(z / 2), lambda y: y * (1 - y)),
    "tanh": (np.tanh, lambda y: 1 - y * y),
    "relu": (lambda z: np.maximum(z, 0), lambda y: y > 0),
}


def digits() -> tuple[Any, Any]:
    images, labels = load_digits(return_X_y=True)
    centred = images - images.mean(axis=0)
    order = np.random.default_rng(0).permutation(len(labels))
    return (centred / centred.std())[order], labels[order]


def train(
    hidden: Sequence[int], init: Init, activation: str, rate: float, epochs: int = 12
) -> tuple[list[float], list[Any]]:
    """Run plain SGD. Return the held-out accuracy as the epochs pass, and the weights."""
    (images, labels), (function, slope) = digits(), ACTIVATIONS[activation]
    shapes = [(outputs, inputs) for inputs, outputs in itertools.pairwise([64, *hidden, 10])]
    key = initfast.Key(0)
    weights = [
        init(size=shape, rng=key.child(i), dtype="float64") for i, shape in enumerate(shapes)
    ]
    biases = [np.zeros(len(weight)) for weight in weights]

    def forward(x: Any) -> list[Any]:
        signals = [x]
        for weight, bias in zip(weights, biases, strict=True):
            z = signals[-1] @ weight.T + bias
            signals.append(z if weight is weights[-1] else function(z))
        return signals

    def accuracy() -> float:
        return float(np.mean(forward(images[1400:])[-1].argmax(axis=1) == labels[1400:]))

    history = [accuracy()]
    for _ in range(epochs):
        for batch in np.arange(1400).reshape(-1, 50):
            *signals, logits = forward(images[batch])
            odds = np.exp(logits - logits.max(axis=1, keepdims=True))
            shares = odds / odds.sum(axis=1, keepdims=True)
            error = (shares - np.eye(10)[labels[batch]]) / len(batch)
            for weight, bias, signal in reversed(list(zip(weights, biases, signals, strict=True))):
                earlier = error @ weight * slope(signal)
                weight -= rate * error.T @ signal
                bias -= rate * error.sum(axis=0)
                error = earlier
        history.append(accuracy())
    return history, weights


def zero_weights() -> dict[str, float]:
    history, weights = train([32], initfast.zeros, "sigmoid", 0.5)
    return {
        "accuracy with a hidden layer": history[-1],
        "spread between hidden units": float(np.ptp(weights[0], axis=0).max()),
        "spread within a hidden unit": float(np.ptp(weights[0][0])),
        "accuracy of softmax regression": train([], initfast.zeros, "sigmoid", 0.5)[0][-1],
    }


def fan_in_uniform(d: int) -> dict[str, float]:
    """Mix the 64 pixels into d inputs of mean square 1, then apply one layer."""
    x = digits()[0] @ initfast.lecun_normal((d, 64), rng=1).T
    z = x / x.std() @ initfast.fan_in_uniform((512, d), rng=2).T
    return {"variance": float(z.var()), "share outside [-4, 4]": float(np.mean(abs(z) > 4))}


def fixed_scales() -> dict[str, float]:
    z = digits()[0] @ UNIT_NORMAL((WIDTH, 64), rng=0).T
    shallow, deep = (train([WIDTH] * n, initfast.small_normal, "tanh", 0.1)[0] for n in (1, 8))
    return {
        "N(0, 1): share of saturated sigmoids": float(np.mean(abs(z) > 4)),
        "0.01 N(0, 1): shallow accuracy": shallow[-1],
        "0.01 N(0, 1): deep accuracy": deep[-1],
    }


DEEP = {
    "tanh": {"xavier_uniform": initfast.xavier_uniform, "small_normal": initfast.small_normal},
    "relu": {
        "xavier_uniform": initfast.xavier_uniform,
        "he_normal": initfast.he_normal,
        "msra": initfast.msra,
    },
}


def deep_network(activation: str, name: str) -> tuple[initfast.Diagnosis, list[float]]:
    init = DEEP[activation][name]
    diagnosis = initfast.diagnose([64] + [WIDTH] * DEPTH, init, activation, rng=0)
    return diagnosis, train([WIDTH] * DEPTH, init, activation, 0.005)[0]


def main(figure_path: str = "classic_results.png") -> None:
    from matplotlib import pyplot

    results = {"all-zero weights": zero_weights(), "fixed scales": fixed_scales()}
    results |= {f"U(±1/√d), d = {d}": fan_in_uniform(d) for d in (16, 256, 4096)}
    for title, figures in results.items():
        print(title, *(f"  {name}: {value:.3g}" for name, value in figures.items()), sep="\n")

    figure, axes = pyplot.subplots(2, 2, figsize=(9, 6), layout="constrained", sharey="row")
    colours = {"xavier_uniform": "C0", "small_normal": "C3", "he_normal": "C1", "msra": "C2"}
    for (activation, schemes), (signal, learning) in zip(DEEP.items(), axes.T, strict=True):
        for name in schemes:
            diagnosis, history = deep_network(activation, name)
            print(f"deep {activation}, {name}: {diagnosis.verdict}, accuracy {history[-1]:.2f}")
            _, measured, predicted, *_ = zip(*diagnosis.layers, strict=True)
            depths, style = range(1, DEPTH + 1), {"color": colours[name]}
            signal.plot(
                depths, measured, "o", markersize=3, label=f"{name}: {diagnosis.verdict}", **style
            )
            signal.plot(depths, predicted, linewidth=1, **style)
            learning.plot(history, label=name, **style)
        signal.set(
            title=f"{DEPTH} {activation} layers", xlabel="layer", yscale="log", ylim=(1e-10, 1e2)
        )
        signal.legend(loc="lower left" if activation == "relu" else "lower right")
        learning.set(xlabel="epoch", ylim=(0, 1))
    axes[0, 0].set_ylabel("pre-activation variance\n(dots measured, lines predicted)")
    axes[1, 0].set_ylabel("held-out accuracy")
    figure.savefig(figure_path, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
