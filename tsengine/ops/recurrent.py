"""Stacked recurrent layers over sequences of any length. The ops take time first."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Literal

import torch
from torch import Tensor

from tsengine.backends.base import Batch, SymInt
from tsengine.errors import InputError, check_choice, check_int
from tsengine.layers import GRU, LSTM, RNN, Graph
from tsengine.layers.limits import MAX_LAYERS
from tsengine.layers.recurrent import Recurrent
from tsengine.ops import checks
from tsengine.ops.library import define, schema_of
from tsengine.ops.tape import Tape, backward_backend, forward_backend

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

    `x` is [batch, steps, channels]. `weights` is a unidirectional module's `all_weights`: for each
    layer `weight_ih`, `weight_hh`, and up to two biases. With a leading axis on all of them, there
    is a model for each sequence, or the one that `model_index` names. A state is
    [layers, batch, units]; an LSTM has a pair. The output is [batch, steps, units].

    >>> import torch, tsengine as te
    >>> y, h = te.ops.recurrence(torch.randn(8, 30, 1), torch.nn.GRU(1, 4).all_weights, "gru")
    >>> y.shape, h.shape
    (torch.Size([8, 30, 4]), torch.Size([1, 8, 4]))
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
            flat.append(tensor.flatten(len(models)) if position < 2 else tensor)
    rows = torch.cat(flat, dim=-1)
    return rows if models else rows[None], units


@lru_cache(maxsize=256)
def _graph(steps: int, channels: int, cell: str, units: int, layers: int, biases: int) -> Graph:
    check_choice("cell", cell, _CELLS)
    check_int("the number of steps in x", steps, 1)
    check_int("the number of layers", layers, 1, MAX_LAYERS)
    return Graph(steps, channels, [_CELLS[cell](units, biases=biases)] * layers)


@dataclass(slots=True)
class _RecurrenceCall:
    x: Tensor  # [steps, batch, channels]
    weights: Tensor
    h: Tensor | None
    c: Tensor | None
    cell: str
    units: SymInt
    layers: int
    biases: int
    model_index: Tensor | None = None

    def checked_batch(self) -> Batch:
        """Reads the values of `model_index`."""
        x, weights, state = self.x, self.weights, (self.h, self.c)
        checks.check_shape("x", x, "steps", "batch", "channels")
        steps, count, channels = x.shape
        graph = _graph(steps, channels, self.cell, self.units, self.layers, self.biases)
        checks.check_weights(weights, graph.parameter_count, "x", x)
        if (self.c is not None) != (self.h is not None and self.cell == "lstm"):
            raise InputError("a state is h and c for an LSTM, and h alone for other cells")
        self.check_state("state", state)
        checks.check_model_index(self.model_index, weights.shape[0], count, x)
        checks.check_memory("the output", (steps + 2 * self.layers, count, self.units), x)
        index = checks.checked_model_index(self.model_index, weights)
        return Batch(graph, x.transpose(0, 1), weights, index, state)

    def check_state(self, name: str, state: Sequence[Tensor | None]) -> None:
        for part in state:
            if part is not None:
                checks.check_same_type(name, part, "x", self.x)
                checks.check_shape(name, part, self.layers, self.x.shape[1], self.units)

    def empty_results(self) -> tuple[Tensor, Tensor, Tensor]:
        """y, h and c. Only an LSTM's c has any layers."""
        new_empty, (steps, count, _), units = self.x.new_empty, self.x.shape, self.units
        c = new_empty(self.layers if self.cell == "lstm" else 0, count, units)
        return new_empty(steps, count, units), new_empty(self.layers, count, units), c


def _forward(*arguments: Any, tape: Tape | None = None) -> tuple[Tensor, Tensor, Tensor]:
    call = _RecurrenceCall(*arguments)
    batch, (y, h, c) = call.checked_batch(), call.empty_results()
    final = (h, c if call.cell == "lstm" else None)
    forward_backend(batch, tape, stateful=True).forward_stateful(batch, y.transpose(0, 1), final)
    return y, h, c


def _backward(
    dy: Tensor | None,
    dh: Tensor | None,
    dc: Tensor | None,
    x: Tensor,
    *arguments: Any,
    tape: Tape | None = None,
) -> tuple[Tensor, ...]:
    """The gradients of x, the weights, h and c. That of an absent h or c is empty."""
    call = _RecurrenceCall(x, *arguments)
    batch = call.checked_batch()
    checks.check_gradient_memory(x=x, weights=call.weights, h=call.h, c=call.c)
    if dy is not None:
        checks.check_gradient("dy", dy, (x.shape[0], x.shape[1], call.units), x)
        dy = dy.transpose(0, 1)
    dfinal = (dh, dc if call.cell == "lstm" else None)
    call.check_state("the state's gradient", dfinal)
    dh, dc = (None if part is None else part.new_empty(*part.shape) for part in batch.initial)
    dx, dweights = backward_backend(batch, tape).backward_stateful(batch, dy, dfinal, (dh, dc))
    dx = dx.transpose(0, 1).contiguous() if batch.x_requires_grad else dx
    return dx, dweights, *[x.new_empty(0) if part is None else part for part in (dh, dc)]


def _fake_backward(*arguments: Any) -> tuple[Tensor, ...]:
    inputs = arguments[3:7]
    return tuple(inputs[0].new_empty(0 if tensor is None else tensor.shape) for tensor in inputs)


def _gradients(
    inputs: list[Any], *gradients: Tensor | None, tape: Tape | None = None
) -> list[Tensor | None]:
    run: Callable[..., Any] = partial(_backward, tape=tape) if tape else _recurrence_backward
    results = zip(inputs, run(*gradients, *inputs), strict=False)
    return [None if value is None else gradient for value, gradient in results]


_recurrence_backward = define(
    f"recurrence_backward(Tensor? dy, Tensor? dh, Tensor? dc, {schema_of(_RecurrenceCall)}) "
    "-> (Tensor, Tensor, Tensor, Tensor)",
    _backward,
    _fake_backward,
)
recurrence_op = define(
    f"recurrence({schema_of(_RecurrenceCall)}) -> (Tensor, Tensor, Tensor)",
    _forward,
    lambda *arguments: _RecurrenceCall(*arguments).empty_results(),
    _gradients,
    taped=True,
    twice=True,
)
