"""Recurrent modules, and Python loops that run a cell on each step and stack the results."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from torch import Tensor

from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.traced_states import CellState, FinalState, SpecialValue
from tsengine.importers.traced_value import TracedValue
from tsengine.layers.recurrent import Recurrent

Kind = Callable[..., Recurrent]
State = Tensor | TracedValue | CellState
WEIGHT_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


def rnn(
    kind: Kind,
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
    has_dropout = dropout > 0 and num_layers > 1
    if bidirectional:
        raise UnsupportedModel("it is bidirectional, which is not supported")
    if len(params) != per_layer * num_layers:
        raise UnsupportedModel("it has a proj_size, which is not supported")
    if has_dropout and train:
        raise UnsupportedModel("its dropout stays on in evaluation mode")
    _require_zero(states)
    require_sequences(x, x.index if batch_first else x.index.transpose(0, 1))

    outputs: tuple[TracedValue, ...] = ()
    x = replace(x, mode_dependent=x.mode_dependent or has_dropout)
    for start in range(0, len(params), per_layer):
        x = _append(kind, x, params[start : start + per_layer])
        outputs += (x,)
    index = x.arange(states[0].numel()).view(states[0].shape)
    y = x.reindex(x.full_index if batch_first else x.full_index.transpose(0, 1))
    return (y, FinalState(index, outputs), CellState(index, outputs))[: 1 + len(states)]


def _append(kind: Kind, x: TracedValue, params: list[Tensor]) -> TracedValue:
    weights = dict(zip(WEIGHT_NAMES, params, strict=False))
    second = weights.get("bias_hh")
    if second is not None and not second.requires_grad and not second.any():
        del weights["bias_hh"]  # frozen at zero, which is how a torch module has a single bias
    return x.then(kind(weights["weight_hh"].shape[1], biases=len(weights) - 2), **weights)


def _require_zero(states: list[Tensor]) -> None:
    if any(state.any() for state in states):
        raise UnsupportedModel("its initial state is not zero, which is not supported")


def require_sequences(x: TracedValue, index: Tensor) -> None:
    """`index` is what the recurrence takes for [batch, steps, channels]."""
    sequence = index // x.shape.size
    if (sequence != sequence[:, :1]).any():
        raise UnsupportedModel(
            "its recurrence runs across the batch: set batch_first=True if the batch comes first, "
            "or pass layout='TBC' if time does"
        )
    if not index.equal(x.full_index):
        raise UnsupportedModel(
            f"it does not read all {x.shape.steps} steps of all {x.shape.width} channels, in order"
        )


def cell(
    kind: Kind, x: TracedValue, hx: State | list[State], *params: Tensor | None
) -> TracedValue | tuple[TracedValue, CellState]:
    """A cell on step t, given its own state from step t - 1, is step t of a recurrent layer."""
    if not isinstance(x, TracedValue):
        raise UnsupportedModel("its input is a constant, but a recurrent layer reads the window")
    step = int(x.index.min()) % x.shape.size // x.shape.width
    if not x.index.equal(x.full_index[:, step]):
        raise UnsupportedModel(f"its input is not one step of [batch, {x.shape.width} channels]")
    y = _append(kind, x, [param for param in params if param is not None])
    states = hx if isinstance(hx, list) else [hx]
    constants = [state for state in states if isinstance(state, Tensor)]
    if step == 0 and len(constants) == len(states):
        _require_zero(constants)
    else:
        y = y.merge_flags(*map(partial(_previous, y, step), states, (TracedValue, CellState)))
    h = y.reindex(y.full_index[:, step])
    return (h, CellState(h.index, (h,))) if isinstance(hx, list) else h


def _previous(
    y: TracedValue, step: int, state: State, kind: type[TracedValue] | type[CellState]
) -> TracedValue:
    """The value behind `state`, which must be the state of layer `y` on the step before."""
    if step and isinstance(state, kind):
        source = state if isinstance(state, TracedValue) else state.sources[0]
        if source.layers == y.layers and state.index.equal(y.full_index[:, step - 1]):
            return source
    raise UnsupportedModel(
        f"on step {step}, its state is not its own from the step before: "
        "a recurrent layer runs one cell through the whole window, oldest step first"
    )


def join_steps(
    join: Callable[..., Tensor], parts: Sequence[TracedValue | Tensor], dim: int = 0
) -> TracedValue:
    values = [part for part in parts if isinstance(part, TracedValue)]
    if len(values) != len(parts) or any(value.layers != values[0].layers for value in values):
        raise UnsupportedModel("it joins different branches, but a network is one chain of layers")
    return values[0].reindex(join([value.index for value in values], dim)).merge_flags(*values)
