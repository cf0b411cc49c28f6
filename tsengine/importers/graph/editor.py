"""Changes the nodes that reach a model's output."""

from collections import defaultdict

import numpy as np

from tsengine.importers.graph.nodes import Ids, Node, NodeGraph, node_numbers, positions


class Editor:
    """Keeps track of what each node reads, and of what reads it."""

    def __init__(self, graph: NodeGraph, output: Ids) -> None:
        self.graph = graph
        self._output = graph.new(*output.shape, operands=[output])
        self.sources: dict[Node, set[Node]] = defaultdict(set)
        self.readers: dict[Node, set[Node]] = defaultdict(set)
        self.nodes = graph.ancestors(output)
        for node in (*self.nodes, self._output):
            self.set_operands(node, node.operands)

    @property
    def output(self) -> Ids:
        return self._output.operands[0]

    def set_operands(self, node: Node, operands: list[Ids]) -> None:
        before = self.sources[node]
        node.operands, self.sources[node] = operands, set(self.graph.nodes_in(*operands))
        for source in self.sources[node]:
            self.readers[source].add(node)
        for source in before - self.sources[node]:
            self.readers[source].remove(node)

    def redirect(self, node: Node, ids: Ids) -> None:
        """Whatever read the value at some position of `node` now reads that position of `ids`."""
        for reader in list(self.readers[node]):
            operands = [x.copy() for x in reader.operands]
            for x in operands:
                own = node_numbers(x) == node.number
                x[own] = ids.ravel()[positions(x[own])]
            self.set_operands(reader, operands)

    def replace(self, node: Node, ids: Ids) -> None:
        self.redirect(node, ids)
        self.set_operands(node, [])

    def steps_read(self, node: Node, without: Node | None = None) -> range:
        """From the first to the last step of `node` that any reader but `without` reads."""
        read = [
            positions(x[node_numbers(x) == node.number])
            for reader in self.readers[node] - {without}
            for x in reader.operands
        ]
        if not read:
            return range(0)
        steps = np.concatenate(read) // node.width
        return range(steps.min(), steps.max() + 1)

    def private_source(self, node: Node, operand: Ids) -> Node | None:
        """The node that all of the operand comes from, if nothing but `node` reads it."""
        source, *others = self.graph.nodes_in(operand)
        return source if not others and self.readers[source] == {node} else None
