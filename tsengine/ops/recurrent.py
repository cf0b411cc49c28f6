"""Stacked recurrent layers over sequences of any length."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Literal

import torch
from torch import Tensor

from tsengine.backends import backend_for
from tsengine.backends.memory import require_room
from tsengine.layers import GRU, LSTM, RNN, Chain, Layer
from tsengine.layers.limits import MAX_LAYERS, one_of, whole_number
from tsengine.ops import checks
from tsengine.ops.library import define

Cell = Literal["tanh", "relu", "gru", "lstm"]
State = Tensor | tuple[Tensor, Tensor]

_CELLS: dict[str, Callable[..., Layer]] = {
    "tanh": partial(RNN, activation="tanh"),
    "relu": partial(RNN, activation="relu"),
    "gru": GRU,
    "lstm": LSTM,
}
_GATES = {"tanh": 1, "relu": 1, "gru": 3, "lstm": 4}


def recurrence(
    x: Tensor,
    weights: Sequence[Sequence[Tensor]],
    cell: Cell,
    state: State | None = None,
    *,
    model_index: checks.Indices | None = None,
) -> tuple[Tensor, State]:
    """The output and final state of a `torch.nn` recurrent module with `batch_first=True`.

    `x` is [batch, steps, channels]. `weights` is as the module's `all_weights`: for each layer
    `weight_ih`, `weight_hh`, and up to two biases. With a leading axis on all of them, there is a
    model for each sequence, or the one that `model_index` names. A state is [layers, batch, units];
    an LSTM has a pair.
    """
    checks.check_tensor("x", x)
    checks.check_shape("x", x, "batch", "steps", "channels")
    one_of("cell", cell, _CELLS)
    rows, units = _flatten_weights(weights, _GATES[cell], x.shape[2])
    layers, batch, parts = len(weights), x.shape[0], 2 if cell == "lstm" else 1

    if state is None:
        initial = x.new_zeros(batch, layers * parts * units)
    else:
        given = (state,) if isinstance(state, Tensor) else state
        if len(given) != parts:
            raise ValueError(f"the state of {cell!r} is {parts} tensor(s), got {len(given)}")
        for part in given:
            checks.check_shape("state", part, layers, batch, units)
        initial = torch.stack(given, dim=2).transpose(0, 1).flatten(1)

    index = checks.as_indices(model_index, x)
    y, final = _recurrence(x, rows, initial, cell, units, layers, len(weights[0]) - 2, index)
    final = final.view(batch, layers, parts, units).permute(2, 1, 0, 3).contiguous()
    return y, (final[0], final[1]) if cell == "lstm" else final[0]


def _flatten_weights(
    weights: Sequence[Sequence[Tensor]], gates: int, channels: int
) -> tuple[Tensor, int]:
    """The weights as [models, parameters], and the number of units."""
    counts = [len(layer) for layer in weights]
    if len(set(counts)) != 1 or not 2 <= counts[0] <= 4:
        raise ValueError(f"weights must hold the same 2 to 4 tensors for each layer, got {counts}")
    first = weights[0][1]
    models = first.shape[:1] if first.dim() == 3 else ()
    checks.check_shape("weight_hh of layer 0", first, *models, "gates * units", "units")
    units = first.shape[-1]
    flat = []
    for depth, layer in enumerate(weights):
        columns = ((units if depth else channels,), (units,), (), ())
        for position, tensor in enumerate(layer):
            name = f"weights[{depth}][{position}]"
            checks.check_shape(name, tensor, *models, gates * units, *columns[position])
            flat.append(tensor.flatten(len(models)))
    rows = torch.cat(flat, dim=-1)
    return rows if models else rows[None], units


@lru_cache(maxsize=256)
def _chain(steps: int, channels: int, cell: str, units: int, layers: int, biases: int) -> Chain:
    one_of("cell", cell, _CELLS)
    whole_number("the number of steps in x", steps, 1)
    whole_number("the number of layers", layers, 1, MAX_LAYERS)
    return Chain(steps, channels, [_CELLS[cell](units, biases=biases)] * layers)


def _check(
    x: Tensor,
    weights: Tensor,
    state: Tensor,
    cell: str,
    units: int,
    layers: int,
    biases: int,
    model_index: Tensor | None,
) -> Chain:
    checks.check_shape("x", x, "batch", "steps", "channels")
    batch, steps, channels = x.shape
    chain = _chain(steps, channels, cell, units, layers, biases)
    checks.check_weights(weights, chain.parameter_count, "x", x)
    checks.check_alike("state", state, "x", x)
    checks.check_shape("state", state, batch, chain.state_size)
    checks.check_model_index(model_index, weights, batch)
    checks.check_model_values(model_index, weights)
    return chain


def _forward(
    x: Tensor,
    weights: Tensor,
    state: Tensor,
    cell: str,
    units: int,
    layers: int,
    biases: int,
    model_index: Tensor | None = None,
) -> tuple[Tensor, Tensor | None]:
    chain = _check(x, weights, state, cell, units, layers, biases, model_index)
    require_room("the output", chain.output_size(x.shape[0]), x)
    return backend_for(x).forward(chain, x, weights, model_index, state)


def _fake_forward(
    x: Tensor, weights: Tensor, state: Tensor, cell: str, units: int, *options: object
) -> tuple[Tensor, Tensor]:
    return x.new_empty(*x.shape[:2], units), state.new_empty(state.shape)


def _backward(
    dy: Tensor,
    dfinal: Tensor,
    x: Tensor,
    weights: Tensor,
    state: Tensor,
    cell: str,
    units: int,
    layers: int,
    biases: int,
    model_index: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    chain = _check(x, weights, state, cell, units, layers, biases, model_index)
    checks.check_gradient("dy", dy, chain.output_size(x.shape[0]), x, weights)
    checks.check_gradient("dfinal", dfinal, state.shape, state)
    return backend_for(x).backward(chain, x, weights, model_index, dy, state, dfinal)


def _fake_backward(
    dy: Tensor, dfinal: Tensor, x: Tensor, weights: Tensor, state: Tensor, *options: object
) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in (x, weights, state))


_ARGUMENTS = (
    "Tensor x, Tensor weights, Tensor state, str cell, SymInt units, int layers, int biases, "
    "Tensor? model_index"
)
_recurrence_backward = define(
    f"recurrence_backward(Tensor dy, Tensor dfinal, {_ARGUMENTS}) -> (Tensor, Tensor, Tensor)",
    _backward,
    _fake_backward,
)
_recurrence = define(
    f"recurrence({_ARGUMENTS}=None) -> (Tensor, Tensor)",
    _forward,
    _fake_forward,
    lambda inputs, dy, dfinal: _recurrence_backward(dy, dfinal, *inputs),
)
