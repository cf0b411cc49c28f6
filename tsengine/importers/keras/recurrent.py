"""Keras's recurrent layers, whose ReLU and single bias no op of torch's has."""

import operator
from functools import partial
from typing import TYPE_CHECKING, Any

import keras
import torch
from torch import Tensor

from tsengine.importers.aten_ops.recurrent import WEIGHT_NAMES, recur
from tsengine.importers.errors import UnsupportedModel, require
from tsengine.importers.keras.layers import Handlers, activation_name
from tsengine.importers.keras.structures import leaves
from tsengine.layers import GRU, LSTM, RNN

if TYPE_CHECKING:
    from tsengine.importers.keras.stand_in import StandIn

#: The engine's layer, and Keras's position for each of its gates.
_CELLS: dict[type, tuple[Any, list[int]]] = {
    keras.layers.SimpleRNNCell: (RNN, [0]),
    keras.layers.GRUCell: (GRU, [1, 0, 2]),
    keras.layers.LSTMCell: (LSTM, [0, 1, 2, 3]),
}
_MERGE_MODES: dict[str | None, Any] = {
    "concat": lambda a, b: torch.cat([a, b], -1),
    "sum": operator.add,
    "mul": operator.mul,
    "ave": lambda a, b: (a + b) / 2,
}


def _recurrent(model: "StandIn", layer: keras.Layer, x: Tensor, initial_state: Any = None) -> Any:
    cell = layer.cell
    if type(cell) not in _CELLS:
        raise UnsupportedModel(f"its {type(cell).__name__} is not supported")
    (kind, gates), activation = _CELLS[type(cell)], activation_name(cell.activation)
    if activation not in ("tanh", "relu"):
        raise UnsupportedModel(f"it has {activation=}, but only 'tanh' and 'relu' are supported")
    if kind is not RNN:
        require(recurrent_activation=(activation_name(cell.recurrent_activation), "sigmoid"))
    if kind is GRU:
        require(reset_after=(cell.reset_after, True))

    biases = torch.atleast_2d(model.tensor(cell.bias)) if cell.use_bias else ()  # a GRU has two
    blocks = (model.tensor(cell.kernel).T, model.tensor(cell.recurrent_kernel).T, *biases)
    weights = {
        name: block.unflatten(0, (len(gates), -1))[gates].flatten(0, 1)
        for name, block in zip(WEIGHT_NAMES, blocks, strict=False)
    }
    zeros = [x.new_zeros(len(x), cell.units)] * (1 + (kind is LSTM))
    state = zeros if initial_state is None else leaves(initial_state)
    x, layer_of = x.flip(1) if layer.go_backwards else x, partial(kind, activation=activation)
    y, state = model.tracer.convert(recur, layer_of, x, state, weights, like=x)
    y = y if layer.return_sequences else y[:, -1]
    return [y, *state] if layer.return_state else y


def _bidirectional(
    model: "StandIn", layer: keras.Layer, x: Tensor, initial_state: Any = None
) -> Any:
    states = [] if initial_state is None else leaves(initial_state)
    halves = (states[: len(states) // 2], states[len(states) // 2 :])
    (forward, *forward_state), (backward, *backward_state) = (
        leaves(model.run(part, x, initial_state=half or None))
        for part, half in zip((layer.forward_layer, layer.backward_layer), halves, strict=True)
    )
    backward = backward.flip(1) if layer.return_sequences else backward
    merge = _MERGE_MODES.get(layer.merge_mode)
    results = [merge(forward, backward)] if merge else [forward, backward]
    results += [*forward_state, *backward_state]
    return results if len(results) > 1 else results[0]


RECURRENT: Handlers = {
    **dict.fromkeys(("RNN", "SimpleRNN", "GRU", "LSTM"), _recurrent),
    "Bidirectional": _bidirectional,
}
