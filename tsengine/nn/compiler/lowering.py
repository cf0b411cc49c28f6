"""Turns a region's nodes into one graph of layers, with one input, one row of weights and one
output."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.fx import Node

from tsengine.backends.torch_private import flatten_tensors, unflatten_tensors
from tsengine.importers.graph.emit import Emitter
from tsengine.importers.graph.nodes import Block, NodeGraph, node_numbers, positions
from tsengine.importers.graph.simplify import simplify
from tsengine.layers import Graph, Reshape
from tsengine.nn.compiler.batch_axis import Packing
from tsengine.nn.compiler.probe import Probe, is_built_in
from tsengine.nn.compiler.survey import Survey
from tsengine.nn.compiler.value import Value


class WeightRow:
    """The graph's weights are a selection from its constants and the tensors, laid end to end.

    Tensors that `stay` are usually the same from call to call, as parameters are.
    """

    def __init__(self, constants: Tensor, index: Tensor, values: list[Value], stay: bool) -> None:
        self._constants = constants
        self._keeps_views = stay and all(value.empty().is_contiguous() for value in values)
        size = len(constants) + sum(math.prod(value.shape) for value in values)
        self._index = None if index.equal(torch.arange(size, device=index.device)) else index
        self._shapes = [constants, *(constants.new_empty(()).expand(v.shape) for v in values)]
        self._views: list[Tensor] = []

    def join(self, tensors: Sequence[Tensor]) -> Tensor:
        """Flattening costs more than joining, so flat views are kept while their memory is used."""
        if tensors and not self._keeps_views:
            return flatten_tensors([self._constants, *tensors])
        views = self._views  # their memory may have moved, as by `share_memory_`
        if list(map(Tensor.data_ptr, tensors)) != list(map(Tensor.data_ptr, views)):
            self._views = views = [x.detach().view(-1) for x in tensors]
        return torch.cat([self._constants, *views])

    def split(self, joined: Tensor) -> Sequence[Tensor]:
        return unflatten_tensors(joined, self._shapes)[1:]

    def select(self, joined: Tensor) -> Tensor:
        row = joined if self._index is None else joined.index_select(0, self._index)
        return row.unsqueeze(0)

    def select_backward(self, gradient: Tensor, joined: Tensor) -> Tensor:
        if self._index is None:
            return gradient.view(-1)
        return torch.zeros_like(joined).scatter_add_(0, self._index, gradient.view(-1))


@dataclass(frozen=True)
class Lowered:
    graph: Graph
    data: list[Node]  # the inputs that have a batch axis
    weights: list[Node]  # and those that have none
    outputs: list[Node]
    x: Packing
    y: Packing
    row: WeightRow


def lower(survey: Survey, nodes: Sequence[Node], outputs: list[Node]) -> Lowered:
    """Raises `InputError` if the layers exceed a limit."""
    recording, batch, inside = survey.recording, survey.batch, set(nodes)
    outside = {n: {x: at for x, at in survey.fusable[n].items() if x not in inside} for n in nodes}
    operands = dict.fromkeys(pair for axes in outside.values() for pair in axes.items())
    given = [operand for operand in operands if not is_built_in(recording, operand, batch)]
    data = [(node, where) for node, where in given if where is not None]
    data.sort(key=lambda operand: operand[0] not in recording.differentiated)  # masks come last

    probe = Probe(recording, batch)
    graph, x = probe.graph, Packing([probe.rows(*operand) for operand in data], batch)
    window, start = graph.new(*x.shape[1:], reads_input=True), 0
    for operand, rows in zip(data, x.parts, strict=True):
        shape = (rows.size // rows.width, rows.width)
        ids = window.ids.ravel()[start : start + rows.size].reshape(shape)
        whole = graph.is_whole(ids)
        probe.feed(*operand, ids if whole else graph.add(Reshape(*shape), shape, ids))
        start += rows.size
    for node in nodes:
        if node not in probe.results:
            probe.run(node, outside[node])

    y = Packing([probe.rows(node, probe.axes[node]) for node in outputs], batch)
    ids = simplify(graph, np.concatenate([probe.row_of(node) for node in outputs])[None])
    emitter = Emitter(graph, [window], ())
    engine = Graph(*x.shape[1:], emitter.emit(ids.reshape(y.shape[1:]), flat=False))
    placed = zip(engine.layer_parameters, emitter.weights, strict=True)
    blocks = {specs[name].offset: block for specs, own in placed for name, block in own.items()}
    shared = {node.name: node for node, where in given if where is None}
    names, constants, index = _sources(graph, [blocks[offset] for offset in sorted(blocks)])
    weights, like = [*map(shared.pop, names), *shared.values()], x.parts[0].value
    row = WeightRow(
        torch.from_numpy(constants).to(like.device, like.dtype),
        torch.from_numpy(index).to(like.device),
        [recording.values[node] for node in weights],
        stay=all(node.op == "placeholder" for node in weights),
    )
    return Lowered(engine, [node for node, _ in data], weights, outputs, x, y, row)


def _sources(graph: NodeGraph, blocks: list[Block]) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The tensors' names, in the order in which the blocks first read them; the constants; and
    for each weight its place among the constants and those tensors."""
    ids = np.concatenate([np.empty(0, np.int64), *(block.ids.ravel() for block in blocks)])
    numbers, first, inverse = np.unique(node_numbers(ids), return_index=True, return_inverse=True)
    nodes = [graph.nodes[number] for number in numbers]
    is_constant = np.array([node.name is None for node in nodes], bool)[inverse]
    values = np.concatenate([np.empty(0), *(block.values.ravel() for block in blocks)])
    names, starts, end = [], np.zeros(len(nodes), np.int64), is_constant.sum()
    for n in np.argsort(first):
        if (name := nodes[n].name) is not None:
            names.append(name)
            starts[n], end = end, end + nodes[n].width
    index = np.where(is_constant, is_constant.cumsum() - 1, starts[inverse] + positions(ids))
    return names, values[is_constant], index
