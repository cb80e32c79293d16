"""What `diagnose` found, for a plain network or for a model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from .tables import Table, figure, listed

Verdict = Literal["healthy", "vanishing", "exploding", "saturated", "symmetric"]

KEEP = "keep this initialization"
# Beyond these inputs, the slope is under 7.1% of its peak.
FLAT_BEYOND = {"sigmoid": 4, "tanh": 2}


def is_saturated(share: float, activation: str) -> bool:
    """ReLUs have a higher limit, since depth alone silences half of them."""
    return share > (0.9 if activation == "relu" else 1 / 3)


class Layer(NamedTuple):
    width: int
    variance: float  # of the pre-activations
    predicted_variance: float  # for independent weights of mean zero
    gradient_variance: float  # at the pre-activations, given variance 1 at the last layer's
    saturated: float  # share of outputs on a flat end; for ReLU, of units that never fire
    distinct: int  # units with different incoming weights


class ModuleCall(NamedTuple):
    name: str
    kind: str  # the module's class
    shape: tuple[int, ...]  # of its output
    variance: float
    gradient_variance: float | None  # None if no gradient arrived
    saturated: float | None  # for sigmoid, tanh and ReLU modules
    has_weights: bool


@dataclass(frozen=True)
class Diagnosis:
    """What `diagnose` found. It prints as a table.

    Attributes
    ----------
    layers : tuple
        For a plain network, each has `width`, `variance`, `predicted_variance`,
        `gradient_variance`, `saturated` and `distinct`. For a model, each call of a module has
        `name`, `kind`, `shape`, `variance`, `gradient_variance`, `saturated` and `has_weights`.
    verdict : str
        "healthy", "vanishing", "exploding", "saturated" or "symmetric".
    advice : str
        What to do about it.
    culprit : str or None
        The name of a model's module where the trouble starts.
    rules : mapping
        The advice as rules for `initfast.torch.initialize`; empty if none would help.
    no_gradient : tuple of str
        A model's trainable parameters that the backward pass did not reach.
    """

    layers: tuple[Any, ...]
    verdict: Verdict
    advice: str
    culprit: str | None = None
    rules: Mapping[Any, Callable[..., Any]] = field(default_factory=dict, hash=False)
    no_gradient: tuple[str, ...] = ()

    def _is_of_a_model(self) -> bool:
        return not self.layers or isinstance(self.layers[0], ModuleCall)

    def _table(self) -> Table:
        where = "" if self.culprit is None else f" at {self.culprit or 'the model itself'}"
        notes = [f"no gradient reaches {listed(self.no_gradient)}"] if self.no_gradient else []
        notes.append(f"{self.verdict}{where}: {self.advice}")
        if self._is_of_a_model():
            header = ["module", "kind", "output", "variance", "gradient", "saturated"]
            rows = [
                [
                    name or "(model)",
                    kind,
                    "x".join(map(str, shape)),
                    figure(variance),
                    figure(gradient),
                    figure(share, ".1%"),
                ]
                for name, kind, shape, variance, gradient, share, _ in self.layers
            ]
            return Table(header, rows, notes, words=header[:3])
        header = ["layer", "width", "variance", "predicted", "gradient", "saturated", "distinct"]
        rows = [
            [
                str(number),
                str(width),
                *map(figure, variances),
                figure(saturated, ".1%"),
                str(distinct),
            ]
            for number, (width, *variances, saturated, distinct) in enumerate(self.layers, 1)
        ]
        return Table(header, rows, notes)

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def plot(self, ax: Any = None) -> Any:
        """Draw the variances by depth, on `ax` or a new figure, and return the figure.

        Of a model, it draws the modules that have weights. It needs ``initfast[plot]``.
        """
        from matplotlib import pyplot, ticker

        ax = ax or pyplot.subplots(layout="constrained")[1]
        is_model = self._is_of_a_model()
        layers = [layer for layer in self.layers if not is_model or layer.has_weights]
        depths = range(1, len(layers) + 1)
        label = "output" if is_model else "pre-activations"
        ax.plot(depths, [layer.variance for layer in layers], "o", markersize=4, label=label)
        if not is_model:
            predicted = [layer.predicted_variance for layer in layers]
            ax.plot(depths, predicted, color="C0", linewidth=1, label="predicted")
        gradients = [layer.gradient_variance for layer in layers]
        ax.plot(depths, gradients, "s", color="C1", markersize=3, label="gradient")
        if is_model and self.culprit in (names := [layer.name for layer in layers]):
            ax.axvline(depths[names.index(self.culprit)], color="C3", linewidth=1, zorder=0)
        ax.set_yscale("log", nonpositive="mask")
        ax.set(xlabel="layer", ylabel="variance")
        ax.set_title(
            self.verdict + (f" at {self.culprit}" if self.culprit else ""), parse_math=False
        )
        ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
        ax.legend()
        return ax.figure
