"""What the tensors of known layers are: which are weights, and how their axes are used."""

import functools
from typing import NamedTuple

from torch import nn
from torch.nn.utils.parametrize import ParametrizationList

from .._weights.layouts import Layout, LayoutLike
from . import _compat
from ._modules import Held, named_layers
from ._targets import whole_shape

CONVOLUTIONS = nn.Conv1d, nn.Conv2d, nn.Conv3d
TRANSPOSED = nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d
EMBEDDINGS = nn.Embedding, nn.EmbeddingBag
BATCH_NORMS = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm
_GATES = {nn.LSTM: 4, nn.LSTMCell: 4, nn.GRU: 3, nn.GRUCell: 3}
_GAIN_NAMES = {"weight", "gamma", "scale", "gain", "g"}
# A lookup has one input, whatever the number of rows.
LOOKUP = Layout(in_axis=(), out_axis=1, batch_axis=0)


def is_bias(held: Held) -> bool:
    return "bias" in held.attribute


def own_weights(members: list[Held]) -> list[Held]:
    """Of one layer's tensors, return its weight matrices, or failing those a norm's gain."""
    weights = [held for held in members if held.is_parameter and not is_bias(held)]
    matrices = [held for held in weights if len(whole_shape(held.tensor)) >= 2]
    return matrices or [
        held for held in weights if held.attribute in _GAIN_NAMES or len(weights) == 1
    ]


def is_norm(layer: nn.Module) -> bool:
    return any(
        "Norm" in kind.__name__ and "Conv" not in kind.__name__ for kind in type(layer).__mro__
    )


def is_gain(held: Held) -> bool:
    """Return whether a parameter scales a norm's output, or a branch's as LayerScale does."""
    names = _GAIN_NAMES if is_norm(held.owner) else ("gamma", "gain")
    return held.is_parameter and held.attribute in names


def is_table_of_gains(held: Held) -> bool:
    """Return whether an embedding holds a conditional norm's gains, one row for each class."""
    return held.path.rpartition(".")[2] in _GAIN_NAMES


def _is_named_as_a_matrix(layer: nn.Module, attribute: str) -> bool:
    is_named = attribute.startswith("weight") or attribute.endswith(("_proj_weight", "_proj"))
    return is_named and not attribute.endswith("_g") and not is_norm(layer)


class Derived(NamedTuple):
    """A weight that its layer computes from a parameter, as under weight norm or pruning."""

    attribute: str
    magnitude: str | None = None  # weight norm's other parameter
    keeps_scale: bool = False  # whether it is known to be as large as the parameter


def as_their_layers_hold(model: nn.Module, members: list[Held]) -> list[Held]:
    """Give what a parametrization starts from to the layer that it serves. Names stay."""
    layers = functools.cache(lambda: dict(named_layers(model)))

    def in_its_layer(held: Held) -> Held:
        if not isinstance(held.owner, ParametrizationList):
            return held
        if held.attribute != "original" and not _compat.is_weight_norm(held.owner):
            return held  # one of several factors
        path, folder, rest = held.name.rpartition("parametrizations.")
        path = path.removesuffix(".")
        if not folder:  # the list itself was given as the model
            return held
        return held._replace(path=path, owner=layers()[path], attribute=folder + rest)

    return list(map(in_its_layer, members))


def derived(held: Held) -> Derived | None:
    """Return the weight that is computed from a parameter, in torch's newer or older way."""
    match held.attribute.split("."):
        case ["parametrizations", weight, "original1"]:
            return Derived(weight, f"parametrizations.{weight}.original0")
        case ["parametrizations", weight, "original"]:
            return Derived(weight)
    weight, _, ending = held.attribute.rpartition("_")
    if ending == "v" and hasattr(held.owner, f"{weight}_g"):
        return Derived(weight, f"{weight}_g")
    if ending == "orig" and weight in vars(held.owner):
        return Derived(weight, keeps_scale=hasattr(held.owner, f"{weight}_mask"))
    return None


def _role(held: Held) -> str:
    """Return the attribute by which a tensor's layer knows it."""
    return (derived(held) or held).attribute


def is_matrix(held: Held) -> bool:
    """Return whether a tensor connects inputs to units, unlike a table of positions or a scale."""
    is_wide = held.is_parameter and len(whole_shape(held.tensor)) >= 2
    return is_wide and _is_named_as_a_matrix(held.owner, _role(held))


def has_weights(layer: nn.Module) -> bool:
    """Return whether a layer multiplies by a matrix of its own, or looks rows up in one."""
    names = [*_compat.own_tensors(layer)[0], *computed_weights(layer)]
    is_elementwise = isinstance(layer, nn.PReLU)
    return not is_elementwise and any(_is_named_as_a_matrix(layer, name) for name in names)


def computed_weights(layer: nn.Module) -> list[str]:
    """Return the attributes that a layer computes from other parameters, as weight norm does."""
    parameters, _ = _compat.own_tensors(layer)
    # The older way keeps a plain attribute beside parameters with these endings.
    stems = [name.rpartition("_")[0] for name in parameters if name.endswith(("_v", "_orig"))]
    names = [stem for stem in stems if stem in vars(layer)]
    return [*names, *_compat.own_children(layer).get("parametrizations", ())]


@functools.cache
def _stacked(matrices: int) -> Layout:
    return Layout(in_axis=1, out_axis=0, groups=matrices)


def _expert_layout(layer: nn.Module, attribute: str) -> Layout | None:
    """transformers keeps a layer's experts in one tensor, as (expert, out, in) or transposed."""
    if attribute not in ("gate_up_proj", "up_proj", "gate_proj", "down_proj"):
        return None
    is_transposed = getattr(layer, "is_transposed", None)
    up, down = (getattr(layer, name, None) for name in ("gate_up_proj", "down_proj"))
    if is_transposed is None and isinstance(up, nn.Parameter) and isinstance(down, nn.Parameter):
        (_, *fused), (_, rows, columns) = whole_shape(up), whole_shape(down)
        is_transposed = {(2 * columns, rows): False, (columns, 2 * rows): True}.get((*fused,))  # type: ignore[arg-type]
    if is_transposed is None:
        return None
    return Layout(
        batch_axis=0, in_axis=1 if is_transposed else 2, out_axis=2 if is_transposed else 1
    )


def layout_of(held: Held) -> LayoutLike | None:
    """Return the roles of a tensor's axes in its layer, or None if they are not known."""
    layer, attribute, ndim = held.owner, _role(held), len(whole_shape(held.tensor))
    if attribute == "weight":
        if isinstance(layer, CONVOLUTIONS):
            return _stacked(layer.groups)
        if isinstance(layer, TRANSPOSED):
            return Layout(in_axis=0, out_axis=1, groups=layer.groups, group_axis=0)
        if isinstance(layer, EMBEDDINGS):
            return LOOKUP
        if isinstance(layer, _compat.imported_class("transformers.pytorch_utils", "Conv1D")):
            return "in_out"
    if isinstance(layer, nn.MultiheadAttention) and attribute == "in_proj_weight":
        return _stacked(3)
    if attribute.startswith(("weight_ih", "weight_hh")):
        return _stacked(next((n for kind, n in _GATES.items() if isinstance(layer, kind)), 1))
    if ndim == 3:
        return _expert_layout(layer, attribute)
    return "out_in" if ndim <= 2 else None
