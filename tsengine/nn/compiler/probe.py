"""Runs a recording's nodes one by one under the importer's tracer, on its small batch.

A node can be fused if the tracer has layers for it, if it treats all sequences alike and apart, and
if its result differs from the recorded one only in the size of the batch.
"""

import math
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.fx import Node

from tsengine.backends.torch_private import tree_leaves
from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.graph.nodes import Ids, NodeGraph
from tsengine.importers.trace.index import BATCH, decode, encode
from tsengine.importers.trace.tracer import Tracer
from tsengine.layers import Reshape
from tsengine.nn.compiler.batch_axis import BatchAxis, Rows, possible_axes
from tsengine.nn.compiler.exact_ops import EXACT_OPS
from tsengine.nn.compiler.fx_graphs import call, name_of
from tsengine.nn.compiler.modules import RECURRENCES, Recurrence
from tsengine.nn.compiler.recording import Recording

#: A tensor from outside, with its batch axis. Without one, all sequences share it, as a weight.
Operand = tuple[Node, BatchAxis | None]

_RESHAPES = {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "ravel"}
MIXES = "it does not treat each sequence on its own"


class _Nodes(NodeGraph):
    def copy_cost(self, ids: Ids) -> int:
        """Where either would do, an input such as a dropout mask is rearranged, and not a layer's
        output. That keeps its steps, which later layers and pruning go by."""
        is_input = all(isinstance(x.layer, Reshape | None) for x in self.nodes_in(ids))
        return super().copy_cost(ids) * (1 if is_input else 2)


class Probe:
    def __init__(self, recording: Recording, batch: int) -> None:
        self.recording, self.batch, self.graph = recording, batch, _Nodes(frozenset())
        self.axes: dict[Node, BatchAxis] = {}  # of the results so far
        self.results: dict[Node, Any] = {}
        self._tracer = Tracer(self.graph, EXACT_OPS)
        self._operands: dict[Operand, Tensor] = {}

    def rows(self, node: Node, where: BatchAxis) -> Rows:
        return Rows(self.recording.values[node], where, self.batch)

    def feed(self, node: Node, where: BatchAxis, ids: Ids) -> None:
        """Makes these ids the row of each sequence in a tensor from outside."""
        index = encode(ids.reshape(1, -1), np.arange(1, BATCH + 1)[:, None])
        index = self.rows(node, where).at_batch(BATCH, index)
        self._operands[node, where] = tensor = self._ones(node, tuple(index.shape))
        self._tracer.memory.write(tensor, index)

    def row_of(self, node: Node) -> Ids:
        index = self._tracer.memory.read(self.results[node])
        return decode(self.rows(node, self.axes[node]).first_row(index, BATCH))[0]

    def run(self, node: Node, outside: Mapping[Node, BatchAxis | None]) -> None:
        """Raises `UnsupportedModel` if it cannot be fused with its operands taken in this way."""
        operands = {x: self._operand(x, where) for x, where in outside.items()}
        operands |= {x: self.results[x] for x in node.all_input_nodes if x not in outside}
        made, self._tracer.blockers = len(self.graph.nodes), []
        try:
            with self._tracer.recording():
                result = self._call(node, operands, {**self.axes, **outside})
        except (RuntimeError, IndexError, ValueError, AssertionError) as error:
            raise UnsupportedModel(MIXES) from error
        parts = {node: result} if isinstance(result, Tensor) else _parts(node, result)
        self._check_layers(made, list(parts.values()))
        self.axes |= {part: self._find_batch(part, x) for part, x in parts.items()}
        self.results |= {node: result, **parts}

    def _call(self, node: Node, operands: dict[Node, Any], axes: Mapping[Node, Any]) -> Any:
        """The sizes among an op's arguments are those of the real batch, and are replaced."""
        name, x = name_of(node), node.all_input_nodes[0]
        if name in RECURRENCES:  # these check no shapes, and would read out of bounds
            _check_recurrence(node, axes)
        if name not in _RESHAPES and name not in ("expand", "broadcast_to"):
            return call(node, operands)
        old, new = (self.recording.values[one].shape for one in (x, node))
        if name not in _RESHAPES:
            where = axes[x]._replace(axis=axes[x].axis + len(new) - len(old))
            return operands[x].expand(where.resized(new, self.batch, BATCH))
        if (where := axes[x].after_reshape(old, new, self.batch)) is None:
            raise UnsupportedModel("it spreads the batch over several axes")
        return operands[x].reshape(where.resized(new, self.batch, BATCH))

    def _operand(self, node: Node, where: BatchAxis | None) -> Tensor:
        if (node, where) in self._operands:
            return self._operands[node, where]
        shape = self.recording.values[node].shape
        if is_built_in(self.recording, (node, where), self.batch):
            constant = self.recording.constants[node].cpu()
            if where is not None:
                rows = self.rows(node, where)
                constant = rows.at_batch(BATCH, rows.first_row(constant, self.batch).repeat(BATCH))
            self._operands[node, where] = constant.clone()
        elif where is None:  # it counts as trainable, so that no layer relies on its values
            self._operands[node, where] = weight = self._ones(node, shape)
            self._tracer.store(node.name, weight, trainable=True)
        else:
            rows = self.rows(node, where)
            new = self.graph.new(rows.size // rows.width, rows.width, reads_input=True)
            self.feed(node, where, new.ids)
        return self._operands[node, where]

    def _ones(self, node: Node, shape: tuple[int, ...]) -> Tensor:
        return torch.ones(shape, dtype=self.recording.values[node].dtype, device="cpu")

    def _check_layers(self, made: int, results: list[Tensor]) -> None:
        if self._tracer.blockers or any(x not in self._tracer.memory for x in results):
            raise UnsupportedModel("this op is not supported")
        new = self.graph.nodes[made:]
        if any(node.blocker for node in new):
            ids = (decode(self._tracer.memory.read(x))[0] for x in results)
            if reasons := [node.blocker for node in self.graph.ancestors(*ids) if node.blocker]:
                raise UnsupportedModel(reasons[0].partition(": ")[2])
        blocks = (block.ids for node in new for block in node.weights.values())
        weights = [*self.graph.nodes_in(*blocks), *(node for node in new if node.is_held)]
        if any(node.parameters and node.name is None for node in weights):
            raise UnsupportedModel("it computes a weight")

    def _find_batch(self, node: Node, result: Tensor) -> BatchAxis:
        shape = self.recording.values[node].shape
        ids, sequences = decode(self._tracer.memory.read(result))
        numbers = np.arange(1, BATCH + 1)[:, None]
        for where in possible_axes(shape, self.batch):
            if where.resized(shape, self.batch, BATCH) == ids.shape and sequences.any():
                split = (math.prod(shape[: where.axis]) * where.outer, BATCH, -1)
                own, same = sequences.reshape(split), ids.reshape(split)
                if ((own == numbers) | (own == 0)).all() and (same == same[:, :1]).all():
                    return where
        raise UnsupportedModel(MIXES)


def _check_recurrence(node: Node, axes: Mapping[Node, BatchAxis | None]) -> None:
    if not isinstance(node.target, Recurrence):
        raise UnsupportedModel("its sequences are packed")
    x, states, weights, *_, batch_first = cast(Any, node.args)
    wanted = [(x, int(not batch_first)), *((h, 1) for h in tree_leaves(states))]
    if any(map(axes.get, weights)) or any((axes[y] or (None,))[0] != axis for y, axis in wanted):
        raise UnsupportedModel(MIXES)


def _parts(node: Node, results: Any) -> dict[Node, Tensor]:
    """The nodes that take a tuple apart."""
    picks: list[Any] = [user.args[1] for user in node.users]
    if not all(-len(results) <= n < len(results) for n in picks):
        raise UnsupportedModel("it cuts the batch into pieces")
    return {user: results[n] for user, n in zip(node.users, picks, strict=True)}


def is_built_in(recording: Recording, operand: Operand, batch: int) -> bool:
    """Whether it is a constant that is the same for all sequences."""
    node, where = operand
    if (constant := recording.constants.get(node)) is None:
        return False
    if where is None:
        return True
    sequences = constant.reshape(where.split(tuple(constant.shape), batch)).movedim(
        where.axis + 1, 0
    )
    return bool((sequences == sequences[0]).all())
