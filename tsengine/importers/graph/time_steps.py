"""Which of the window's time steps each value stands for."""

import numpy as np

from tsengine.importers.graph.nodes import Ids, Node, NodeGraph
from tsengine.layers import Conv1d, Mean, Reduce, Softmax
from tsengine.layers.elementwise import Elementwise, Merge
from tsengine.layers.pooling import Pool
from tsengine.layers.recurrent import Recurrent
from tsengine.layers.sliding import Sliding

_NONE = -1


class TimeSteps:
    """For the nodes that `output` depends on. A convolution or a pool numbers its steps anew."""

    def __init__(self, graph: NodeGraph, window: Node, output: Ids) -> None:
        self._graph, self._window = graph, window
        self._nodes = [node for node in graph.ancestors(output) if node.reads_input and node.layer]
        self._steps = {window: np.arange(window.steps).repeat(window.width)}
        self._lengths = {window.steps}
        for node in self._nodes:
            steps = self._of_output(node)
            self._steps[node] = np.broadcast_to(steps, (node.steps, node.width)).ravel()

    def has_every_step(self, ids: Ids) -> bool:
        """Whether the rows of `ids` are the time steps of the window, from first to last."""
        in_order = np.array_equal(self._of_rows(ids)[:, 0], np.arange(len(ids)))
        return len(ids) > 1 and len(ids) in self._lengths and in_order

    def slides_along_time(self) -> bool | None:
        """Whether the first convolution, pool or recurrence runs along time, if there is one."""
        for node in self._nodes:
            layer, x = node.layer, node.operands[0]
            if isinstance(layer, Recurrent) and len(x) == 1:
                return self._window.steps == 1 < self._window.width
            if isinstance(layer, Conv1d) and layer.kernel == 1:  # often a Dense by another name
                tells = self._graph.nodes_in(x) == [self._window]
            else:
                tells = isinstance(layer, Conv1d | Recurrent) or (
                    isinstance(layer, Pool) and node.steps > 1
                )
            if tells:
                return _varies(self._of_rows(x[: node.signal_steps]))
        return None

    def _of(self, ids: Ids) -> Ids:
        known = self._steps
        return self._graph.look_up(
            ids, lambda node, at: known[node][at] if node in known else _NONE
        )

    def _of_rows(self, ids: Ids) -> Ids:
        """[steps, 1], from the first column in which the steps differ."""
        steps = self._of(ids)
        varying = np.flatnonzero((steps != steps[0]).any(0))
        return steps[:, varying[:1]] if varying.size else np.full((len(ids), 1), _NONE)

    def _of_output(self, node: Node) -> Ids:
        layer, x = node.layer, node.operands[0]
        if isinstance(layer, Merge | Elementwise):
            steps = [self._of(x) for x in node.operands]
            for ids, own in zip(node.operands, steps, strict=True):
                is_full = ids.shape == (node.steps, node.width)
                if is_full and not _varies(own) and self._graph.reads_input(ids):
                    return own  # it has a value for each step, and these are not the window's
            return next(filter(_varies, steps), np.array(_NONE))
        if isinstance(layer, Softmax) or (layer and layer.per_step and not node.weights):
            return self._of(x) if x.shape[1] == node.width else self._of_rows(x)
        if isinstance(layer, Mean) or (isinstance(layer, Reduce) and layer.axis == "time"):
            return self._of_rows(x.T).T
        rows = self._of_rows(x)
        if isinstance(layer, Sliding):
            if not _varies(rows):
                return rows[:1]
            self._lengths.add(node.steps)
            return np.arange(node.steps)[:, None]
        return np.concatenate([rows, rows[-1:]])[: node.steps]  # an LSTM's c is a further row


def _varies(steps: Ids) -> bool:
    return bool(steps.min() != steps.max())
