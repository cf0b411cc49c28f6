"""Finds the nodes of a recording that can be fused, and where the batch lies in what they read."""

import math
import operator
from itertools import islice, product

from torch.fx import Node

from tsengine.importers.errors import UnsupportedModel
from tsengine.nn.compiler.batch_axis import BatchAxis
from tsengine.nn.compiler.fx_graphs import name_of
from tsengine.nn.compiler.probe import MIXES, Probe
from tsengine.nn.compiler.recording import Recording
from tsengine.nn.compiler.value import Value

#: Beyond these, torch's blocked products and its own temporaries are faster, and tracing is slow.
_MOST_WEIGHTS = 1 << 17  # in one tensor
_MOST_VALUES = 1 << 19  # for one sequence, in all nodes
_MOST_GUESSES = 8  # of where the batch is in a node's operands
_NO_BATCH = "its weights are too many, or it has no batch axis"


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
        return any("batch" in reason or reason == MIXES for reason in self.reasons.values())

    @property
    def merit(self) -> int:
        """Pointwise ops fit any axis, so an op that mixes the sequences counts for more."""
        return len(self.fusable) - 4 * list(self.reasons.values()).count(MIXES)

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
