"""Stacked recurrent layers over sequences of any length. The ops take time first."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, Literal

import torch
from torch import Tensor

from tsengine.backends import backend_for
from tsengine.errors import InputError
from tsengine.layers import GRU, LSTM, RNN, Chain
from tsengine.layers.limits import MAX_LAYERS, check_choice, check_int
from tsengine.layers.recurrent import Recurrent
from tsengine.ops import checks
from tsengine.ops.library import define

Cell = Literal["tanh", "relu", "gru", "lstm"]
State = Tensor | tuple[Tensor, Tensor]

_CELLS: dict[str, Callable[..., Recurrent]] = {
    "tanh": partial(RNN, activation="tanh"),
    "relu": partial(RNN, activation="relu"),
    "gru": GRU,
    "lstm": LSTM,
}
GATES = {name: cell(1).gates for name, cell in _CELLS.items()}


def recurrence(
    x: Tensor,
    weights: Sequence[Sequence[Tensor]],
    cell: Cell,
    state: State | None = None,
    *,
    model_index: checks.Indices | None = None,
) -> tuple[Tensor, State]:
    """The output and final state of a `torch.nn` recurrent module with `batch_first=True`.

    `x` is [batch, steps, channels]. `weights` is as a one-way module's `all_weights`: for each
    layer `weight_ih`, `weight_hh`, and up to two biases. With a leading axis on all of them, there
    is a model for each sequence, or the one that `model_index` names. A state is
    [layers, batch, units]; an LSTM has a pair.
    """
    checks.check_tensor("x", x)
    checks.check_shape("x", x, "batch", "steps", "channels")
    check_choice("cell", cell, _CELLS)
    rows, units = _flatten_weights(weights, GATES[cell], x.shape[2])
    parts = 2 if cell == "lstm" else 1
    given = () if state is None else (state,) if isinstance(state, Tensor) else tuple(state)
    if state is not None and len(given) != parts:
        raise InputError(f"the state of {cell!r} is {parts} tensor(s), got {len(given)}")
    h, c = (*given, None, None)[:2]
    stack = (cell, units, len(weights), len(weights[0]) - 2)
    y, h, c = recurrence_op(x.transpose(0, 1), rows, h, c, *stack, checks.as_integers(model_index))
    return y.transpose(0, 1), (h, c) if cell == "lstm" else h


def _flatten_weights(
    weights: Sequence[Sequence[Tensor]], gates: int, channels: int
) -> tuple[Tensor, int]:
    """The weights as [models, parameters], and the number of units."""
    counts = [len(layer) for layer in weights]
    if len(set(counts)) != 1 or not 2 <= counts[0] <= 4:
        raise InputError(f"weights must hold the same 2 to 4 tensors for each layer, got {counts}")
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
    check_choice("cell", cell, _CELLS)
    check_int("the number of steps in x", steps, 1)
    check_int("the number of layers", layers, 1, MAX_LAYERS)
    return Chain(steps, channels, [_CELLS[cell](units, biases=biases)] * layers)


def _check(
    x: Tensor,
    weights: Tensor,
    h: Tensor | None,
    c: Tensor | None,
    cell: str,
    units: int,
    layers: int,
    biases: int,
    model_index: Tensor | None,
) -> Chain:
    checks.check_shape("x", x, "steps", "batch", "channels")
    steps, batch, channels = x.shape
    chain = _chain(steps, channels, cell, units, layers, biases)
    checks.check_weights(weights, chain.parameter_count, "x", x)
    if (c is not None) != (h is not None and cell == "lstm"):
        raise InputError("a state is h and c for an LSTM, and h alone for other cells")
    _check_state("state", (h, c), x, layers, units)
    checks.check_model_index(model_index, weights, batch)
    return chain


def _check_state(
    name: str, state: Sequence[Tensor | None], x: Tensor, layers: int, units: int
) -> None:
    for part in state:
        if part is not None:
            checks.check_same_type(name, part, "x", x)
            checks.check_shape(name, part, layers, x.shape[1], units)


def _results(
    x: Tensor,
    weights: Tensor,
    h: Tensor | None,
    c: Tensor | None,
    cell: str,
    units: int,
    layers: int,
    biases: int,
    model_index: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Room for y, h and c. Only an LSTM's c has any layers."""
    steps, batch, _ = x.shape
    return (
        x.new_empty(steps, batch, units),
        x.new_empty(layers, batch, units),
        x.new_empty(layers if cell == "lstm" else 0, batch, units),
    )


def _forward(
    x: Tensor,
    weights: Tensor,
    h: Tensor | None,
    c: Tensor | None,
    cell: str,
    units: int,
    layers: int,
    biases: int,
    model_index: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    chain = _check(x, weights, h, c, cell, units, layers, biases, model_index)
    checks.check_memory("the output", (x.shape[0] + 2 * layers, x.shape[1], units), x)
    model_index = checks.checked_models(model_index, weights)
    y, last_h, last_c = _results(x, weights, h, c, cell, units, layers, biases)
    final = (last_h, last_c if cell == "lstm" else None)
    backend_for(x).recur(
        chain, x.transpose(0, 1), weights, model_index, (h, c), y.transpose(0, 1), final
    )
    return y, last_h, last_c


def _backward(
    dy: Tensor | None,
    dh: Tensor | None,
    dc: Tensor | None,
    x: Tensor,
    weights: Tensor,
    h: Tensor | None,
    c: Tensor | None,
    cell: str,
    units: int,
    layers: int,
    biases: int,
    model_index: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """The gradients of x, the weights, h and c. That of an absent h or c is empty."""
    chain = _check(x, weights, h, c, cell, units, layers, biases, model_index)
    checks.check_gradient_memory(x=x, weights=weights, h=h, c=c)
    model_index = checks.checked_models(model_index, weights)
    if dy is not None:
        checks.check_gradient("dy", dy, (*x.shape[:2], units), x)
        dy = dy.transpose(0, 1)
    dfinal = (dh, dc if cell == "lstm" else None)
    _check_state("the state's gradient", dfinal, x, layers, units)
    dh, dc = (None if part is None else part.new_empty(part.shape) for part in (h, c))
    dx, dweights = backend_for(x).recur_backward(
        chain, x.transpose(0, 1), weights, model_index, (h, c), dy, dfinal, (dh, dc)
    )
    dx = dx.transpose(0, 1).contiguous()
    return dx, dweights, *[x.new_empty(0) if part is None else part for part in (dh, dc)]


def _fake_backward(*arguments: Any) -> tuple[Tensor, ...]:
    inputs = arguments[3:7]
    return tuple(inputs[0].new_empty(0 if tensor is None else tensor.shape) for tensor in inputs)


def _gradients(inputs: list[Any], *gradients: Tensor | None) -> list[Tensor | None]:
    results = _recurrence_backward(*gradients, *inputs)
    return [None if inputs[place] is None else result for place, result in enumerate(results)]


_STACK = (
    "Tensor x, Tensor weights, Tensor? h, Tensor? c, str cell, SymInt units, int layers, int biases"
)
_recurrence_backward = define(
    f"recurrence_backward(Tensor? dy, Tensor? dh, Tensor? dc, {_STACK}, "
    "Tensor? model_index=None) -> (Tensor, Tensor, Tensor, Tensor)",
    _backward,
    _fake_backward,
)
recurrence_op = define(
    f"recurrence({_STACK}, Tensor? model_index=None) -> (Tensor, Tensor, Tensor)",
    _forward,
    _results,
    _gradients,
)
