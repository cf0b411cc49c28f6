"""Recurrent modules and cells. A cell is a layer of one step, until its loop is merged."""

from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np
import torch
from torch import Tensor

from tsengine.importers.aten_ops.arithmetic import activate, add, lerp, mul
from tsengine.importers.aten_ops.normalization import refuse_dropout
from tsengine.importers.aten_ops.products import linear
from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.graph.nodes import tensors_of
from tsengine.importers.trace.index import (
    MixedSequences,
    Rows,
    as_blocks,
    current_graph,
    decode,
    nodes_of,
)
from tsengine.layers import GRU, LSTM
from tsengine.layers.recurrent import Recurrent

Kind = Callable[..., Recurrent]
State = list[Tensor]  # h, and an LSTM's c, each [signals, units]
WEIGHT_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")

#: Each signal of a sequence, such as a channel folded into the batch, gets a tied copy of the
#: layer. More than this many are fewer layers as the rows of products, step by step.
_MOST_COPIES = 256


def rnn(
    kind: Kind,
    x: Tensor,
    hx: Tensor | list[Tensor],
    params: list[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    refuse_dropout(dropout if num_layers > 1 else 0, train)
    initial, directions = [hx] if isinstance(hx, Tensor) else hx, 1 + bidirectional
    count, names = len(params) // (num_layers * directions), WEIGHT_NAMES[: 2 + 2 * has_biases]
    x, finals = x if batch_first else x.transpose(0, 1), list[State]()
    for layer in range(num_layers):
        outputs = []
        for backward in range(directions):
            at, flips = layer * directions + backward, [1] * backward
            own = params[at * count : (at + 1) * count]
            weights = dict(zip((*names, "weight_hr"), own, strict=False))
            y, final = recur(kind, x.flip(flips), [part[at] for part in initial], weights)
            outputs.append(y.flip(flips))
            finals.append(final)
        x = torch.cat(outputs, -1)
    return x if batch_first else x.transpose(0, 1), *map(torch.stack, zip(*finals, strict=True))


def packed(*args: object) -> NoReturn:
    raise UnsupportedModel("its sequences are packed: pass them whole, as windows have one length")


def cell(kind: Kind, x: Tensor, hx: Tensor | list[Tensor], *params: Tensor | None) -> State:
    weights = {name: w for name, w in zip(WEIGHT_NAMES, params, strict=False) if w is not None}
    return recur(kind, x[:, None], [hx] if isinstance(hx, Tensor) else hx, weights)[1]


def recur(kind: Kind, x: Tensor, state: State, weights: dict[str, Tensor]) -> tuple[Tensor, State]:
    """One layer on [signals, steps, width]: its outputs, and its final state."""
    if "bias_hh" in weights and _assume_zero(weights["bias_hh"]):  # a torch module with one bias
        weights = {name: weight for name, weight in weights.items() if name != "bias_hh"}
    biases = sum(name.startswith("bias") for name in weights)
    layer = kind(state[-1].shape[-1], biases=biases)
    given = [] if _assume_zero(torch.cat(state, 1)) else [part[:, None] for part in state]
    try:
        rows = Rows([x, *given], 1)
    except MixedSequences:
        raise UnsupportedModel(
            "its recurrence runs across the batch: set batch_first=True if the batch comes first, "
            "or pass layout='TBC' if time does"
        ) from None
    blocks = as_blocks(**weights)
    if blocks is None or "weight_hr" in weights or len(rows) > _MOST_COPIES:
        return _unrolled(layer, x, state, weights)
    steps = x.shape[1]
    layer = layer.with_options(return_cell=True) if isinstance(layer, LSTM) else layer
    graph, shape = current_graph.get(), (steps + len(state) - 1, layer.units)
    copies = [graph.add(layer, shape, *ids, **blocks) for ids in zip(*rows.operands, strict=True)]
    y = rows.spread(np.stack(copies))
    return y[:, :steps], list(y[:, steps - 1 :].unbind(1))


def _assume_zero(x: Tensor) -> bool:
    """Whether it is zero and cannot be trained, so that a layer can do without it."""
    graph, nodes = current_graph.get(), nodes_of(x)
    is_fixed = not any(node.reads_input or node.parameters for node in nodes)
    if is_zero := is_fixed and not graph.values_of(decode(x)[0]).any():
        graph.assumed |= tensors_of(nodes)
    return is_zero


def _unrolled(
    layer: Recurrent, x: Tensor, state: State, weights: dict[str, Tensor]
) -> tuple[Tensor, State]:
    outputs = []
    for from_input in linear(x, weights["weight_ih"], weights.get("bias_ih")).unbind(1):
        from_state = linear(state[0], weights["weight_hh"], weights.get("bias_hh"))
        state = _step(layer, from_input, from_state, state)
        if "weight_hr" in weights:
            state[0] = linear(state[0], weights["weight_hr"])
        outputs.append(state[0])
    return torch.stack(outputs, 1), state


def _step(
    layer: Recurrent, from_input: Tensor, from_state: Tensor, state: Sequence[Tensor]
) -> State:
    squash, units = layer.options["activation"], layer.units
    if isinstance(layer, GRU):
        gates = activate("sigmoid", add(from_input[:, :-units], from_state[:, :-units]))
        reset_gate, update_gate = gates.chunk(2, 1)
        new = add(from_input[:, -units:], mul(reset_gate, from_state[:, -units:]))
        return [lerp(activate(squash, new), state[0], update_gate)]
    sums = add(from_input, from_state)
    if not isinstance(layer, LSTM):
        return [activate(squash, sums)]
    input_gate, forget_gate, _, output_gate = activate("sigmoid", sums).chunk(4, 1)
    c = add(mul(forget_gate, state[1]), mul(input_gate, activate(squash, sums.chunk(4, 1)[2])))
    return [mul(output_gate, activate(squash, c)), c]
