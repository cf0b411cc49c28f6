"""A Python loop over time: a cell on each step, and the steps put together again.

A cell on step t, given its own result for step t - 1, is step t of a whole recurrent layer.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.handlers.recurrent import fill, require_zero
from tsengine.importers.handlers.registry import reads
from tsengine.importers.special_values import CellState
from tsengine.importers.traced_value import TracedValue
from tsengine.layers import GRU, LSTM, RNN
from tsengine.layers.recurrent import Recurrent

State = Tensor | TracedValue | CellState


def cell(
    kind: Callable[..., Recurrent], x: TracedValue, hx: State | list[State], *params: Tensor | None
) -> TracedValue | tuple[TracedValue, CellState]:
    if not isinstance(x, TracedValue):
        raise UnsupportedModel("its input is a constant, and a recurrent layer reads the window")
    step = int(x.index.min()) % x.shape.size // x.shape.width
    if not x.index.equal(x.grid[:, step]):
        raise UnsupportedModel(f"its input is not one step of [batch, {x.shape.width} channels]")
    y = x.then(fill(kind, [param for param in params if param is not None]))
    states = hx if isinstance(hx, list) else [hx]
    constants = [state for state in states if isinstance(state, Tensor)]
    if step == 0 and len(constants) == len(states):
        require_zero(constants)
    else:
        y = y.noting(*map(partial(_previous, y, step), states, (TracedValue, CellState)))
    h = y.at(y.grid[:, step])
    return (h, CellState(h.index, (h,))) if isinstance(hx, list) else h


def _previous(
    y: TracedValue, step: int, state: State, kind: type[TracedValue] | type[CellState]
) -> TracedValue:
    """The flow behind `state`, which must be what the layer `y` left on the step before."""
    if step and isinstance(state, kind):
        source = state if isinstance(state, TracedValue) else state.sources[0]
        if source.layers == y.layers and state.index.equal(y.grid[:, step - 1]):
            return source
    raise UnsupportedModel(
        f"on step {step}, its state is not its own from the step before: "
        "a recurrent layer runs one cell through the whole window, oldest step first"
    )


def gather(
    join: Callable[..., Tensor], parts: Sequence[TracedValue | Tensor], dim: int = 0
) -> TracedValue:
    flows = [part for part in parts if isinstance(part, TracedValue)]
    if len(flows) != len(parts) or any(flow.layers != flows[0].layers for flow in flows):
        raise UnsupportedModel("it joins different branches, and a network is one chain of layers")
    return flows[0].at(join([flow.index for flow in flows], dim)).noting(*flows)


reads("rnn_tanh_cell", operands=2)(partial(cell, partial(RNN, activation="tanh")))
reads("rnn_relu_cell", operands=2)(partial(cell, partial(RNN, activation="relu")))
reads("gru_cell", operands=2)(partial(cell, GRU))
reads("lstm_cell", operands=2, takes=(CellState,))(partial(cell, LSTM))
reads("cat", "concat", "concatenate")(partial(gather, torch.cat))
reads("stack")(partial(gather, torch.stack))
