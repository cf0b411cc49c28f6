"""Runs a recording's nodes one by one under the importer's tracer, on its small batch.

A node can be fused if the tracer has layers for it, if it treats all sequences alike and apart, and
if its result differs from the recorded one only in the size of the batch.
"""

import math
import operator
from collections.abc import Mapping
from itertools import islice, product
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
from tsengine.nn.compiler.recording import Recording, Value

#: A tensor from outside, with its batch axis. Without one, all sequences share it, as a weight.
Operand = tuple[Node, BatchAxis | None]

_RESHAPES = {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "ravel"}
#: Beyond these, torch's blocked products and its own temporaries are faster, and tracing is slow.
_MOST_WEIGHTS = 1 << 17  # in one tensor
_MOST_VALUES = 1 << 19  # for one sequence, in all nodes
_MOST_GUESSES = 8  # of where the batch is in a node's operands
_MIXES = "it does not treat each sequence on its own"
_NO_BATCH = "its weights are too many, or it has no batch axis"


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
            raise UnsupportedModel(_MIXES) from error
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
        if is_built_in(self.recording, (node, where)):
            constant = self.recording.constants[node].cpu()
            if where is not None:
                constant = constant.flatten()[0].expand(where.resized(shape, self.batch, BATCH))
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
        raise UnsupportedModel(_MIXES)


def _check_recurrence(node: Node, axes: Mapping[Node, BatchAxis | None]) -> None:
    if not isinstance(node.target, Recurrence):
        raise UnsupportedModel("its sequences are packed")
    x, states, weights, *_, batch_first = cast(Any, node.args)
    wanted = [(x, int(not batch_first)), *((h, 1) for h in tree_leaves(states))]
    if any(map(axes.get, weights)) or any((axes[y] or (None,))[0] != axis for y, axis in wanted):
        raise UnsupportedModel(_MIXES)


def _parts(node: Node, results: Any) -> dict[Node, Tensor]:
    """The nodes that take a tuple apart."""
    picks: list[Any] = [user.args[1] for user in node.users]
    if not all(-len(results) <= n < len(results) for n in picks):
        raise UnsupportedModel("it cuts the batch into pieces")
    return {user: results[n] for user, n in zip(node.users, picks, strict=True)}


def is_built_in(recording: Recording, operand: Operand) -> bool:
    """Whether it is a constant that is the same for all sequences."""
    node, where = operand
    if (constant := recording.constants.get(node)) is None:
        return False
    return where is None or bool((constant == constant.flatten()[0]).all())


class Survey:
    """Which nodes can be fused if the batch has this size, and why each of the others cannot.

    `data` are the inputs that are no weights, and `like` has the dtype and device to compute on.
    """

    def __init__(self, recording: Recording, batch: int, data: set[Node], like: Value) -> None:
        self.recording, self.batch, self._like = recording, batch, like
        #: For each node that can be fused: the batch axis of each tensor that it reads.
        self.fusable: dict[Node, dict[Node, BatchAxis | None]] = {}
        self.reasons: dict[Node, str] = {}
        self._probe, self._values = Probe(recording, batch), 0
        self._guesses: dict[Node, BatchAxis] = {}
        self._varying = data | recording.random
        for node in recording.nodes:
            if self._varying.isdisjoint(node.all_input_nodes):
                continue
            self._varying.add(node)
            if node in self._probe.results:  # a part of a tuple
                self.fusable[node] = {}
            elif reason := self._obstacle(node) or self._try(node):
                self.reasons[node] = reason
                self._pass_guess_on(node)

    @property
    def misses_batch(self) -> bool:
        """Whether an op fails in a way that another batch axis might mend."""
        return any("batch" in reason or reason == _MIXES for reason in self.reasons.values())

    def _obstacle(self, node: Node) -> str | None:
        recording, like = self.recording, (self._like.dtype, self._like.device)
        if node in recording.random:
            return "it draws random numbers"
        if node in recording.writes:
            return "it writes in place"
        if name_of(node).startswith("_"):  # it may not check the shapes that a guess gives it
            return "this op is not supported"
        results = [node] if node in recording.values else list(node.users)
        read = [x for x in node.all_input_nodes if x not in recording.constants]
        whole = node in recording.values or all(x.target is operator.getitem for x in results)
        if not whole or any(x not in recording.values for x in (*results, *node.all_input_nodes)):
            return "it takes or gives other things than tensors"
        values = [recording.values[x] for x in (*results, *read)]
        if any((x.dtype, x.device) != like or 0 in x.shape for x in values):
            return f"it is not all in {like[0]} on {like[1]}"
        size = sum(math.prod(x.shape) for x in values[: len(results)]) // self.batch
        self._values += 0 if recording.is_view(node) else size
        return "its values are too many" if max(self._values, size) > _MOST_VALUES else None

    def _pass_guess_on(self, node: Node) -> None:
        """An op in torch probably leaves the batch where it was."""
        x = node.all_input_nodes[0]
        if where := self._probe.axes.get(x) or self._guesses.get(x):
            self._guesses[node] = where

    def _try(self, node: Node) -> str | None:
        probe, reasons = self._probe, []
        outside = [x for x in node.all_input_nodes if x not in probe.results]
        inside = {x: probe.axes[x] for x in node.all_input_nodes if x in probe.results}
        for guess in islice(product(*map(self._axes_to_try, outside)), _MOST_GUESSES):
            if not inside and not any(guess):
                continue
            axes = dict(zip(outside, guess, strict=True))
            try:
                probe.run(node, axes)
            except UnsupportedModel as error:
                reasons.append(str(error))
            else:
                self.fusable[node] = {**inside, **axes}
                self._guesses |= {x: where for x, where in axes.items() if where}
                return None
        return reasons[0] if reasons else _NO_BATCH

    def _axes_to_try(self, node: Node) -> list[BatchAxis | None]:
        shape = self.recording.values[node].shape
        if not (size := math.prod(shape)):  # as the empty start of a concatenation
            return [None]
        shared: list[BatchAxis | None] = [None] * (size <= _MOST_WEIGHTS)
        if node.op == "placeholder" and node not in self._varying:
            return shared
        axes = [BatchAxis(n) for n, length in enumerate(shape) if length % self.batch == 0]
        likely = self._guesses.get(node, BatchAxis(-1)).axis
        axes.sort(key=lambda x: (x.axis != likely, shape[x.axis] != self.batch))
        axes = axes[:2] if size // self.batch <= _MOST_VALUES else []
        is_data = node in self._varying or node in self.recording.constants
        return [*axes, *shared] if is_data else [*shared, *axes]
