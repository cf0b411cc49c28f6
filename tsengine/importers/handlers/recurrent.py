from collections.abc import Callable
from dataclasses import replace
from functools import partial

from torch import Tensor

from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.handlers.registry import reads
from tsengine.importers.special_values import CellState, FinalState, SpecialValue
from tsengine.importers.traced_value import TracedValue, WeightedLayer
from tsengine.layers import GRU, LSTM, RNN
from tsengine.layers.recurrent import Recurrent

WEIGHT_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


def recur(
    kind: Callable[..., Recurrent],
    x: TracedValue,
    hx: Tensor | list[Tensor],
    params: list[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[TracedValue | SpecialValue, ...]:
    states = [hx] if isinstance(hx, Tensor) else hx
    per_layer = 4 if has_biases else 2
    drops = dropout > 0 and num_layers > 1
    if bidirectional:
        raise UnsupportedModel("it is bidirectional, and the engine only runs forward in time")
    if len(params) != per_layer * num_layers:
        raise UnsupportedModel("it has a proj_size, and the engine has no projections")
    if drops and train:
        raise UnsupportedModel("its dropout stays on in evaluation mode")
    require_zero(states)
    require_sequences(x, x.index if batch_first else x.index.transpose(0, 1))

    outputs: tuple[TracedValue, ...] = ()
    x = replace(x, mode_dependent=x.mode_dependent or drops)
    for start in range(0, len(params), per_layer):
        x = x.then(fill(kind, params[start : start + per_layer]))
        outputs += (x,)
    index = x.count(states[0].numel()).view(states[0].shape)
    y = x.at(x.grid if batch_first else x.grid.transpose(0, 1))
    return (y, FinalState(index, outputs), CellState(index, outputs))[: 1 + len(states)]


def fill(kind: Callable[..., Recurrent], params: list[Tensor]) -> WeightedLayer:
    weights = dict(zip(WEIGHT_NAMES, params, strict=False))
    second = weights.get("bias_hh")
    if second is not None and not second.requires_grad and not second.any():
        del weights["bias_hh"]  # held at zero, which is how torch spells a single bias
    return WeightedLayer(kind(weights["weight_hh"].shape[1], biases=len(weights) - 2), weights)


def require_zero(states: list[Tensor]) -> None:
    if any(state.any() for state in states):
        raise UnsupportedModel("its initial state is not zero, and a network starts from zero")


def require_sequences(x: TracedValue, index: Tensor) -> None:
    """`index` is what the recurrence takes for [batch, steps, channels]."""
    sequence = index // x.shape.size
    if (sequence != sequence[:, :1]).any():
        raise UnsupportedModel(
            "its recurrence runs across the batch: set batch_first=True if the batch comes first, "
            "or pass layout='TBC' if time does"
        )
    if not index.equal(x.grid):
        raise UnsupportedModel(
            f"it does not read all {x.shape.steps} steps of all {x.shape.width} channels, in order"
        )


reads("rnn_tanh")(partial(recur, partial(RNN, activation="tanh")))
reads("rnn_relu")(partial(recur, partial(RNN, activation="relu")))
reads("gru")(partial(recur, GRU))
reads("lstm")(partial(recur, LSTM))
