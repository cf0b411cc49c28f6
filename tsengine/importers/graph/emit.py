"""Lists a graph's nodes as layers, with those that rearrange values between them."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.graph.nodes import (
    ZERO,
    Block,
    Ids,
    Node,
    NodeGraph,
    node_numbers,
    positions,
)
from tsengine.importers.graph.rearrangements import named_layer, slice_of
from tsengine.layers import (
    Concatenate,
    Constant,
    Divide,
    Flatten,
    Gather,
    Layer,
    MatMul,
    Multiply,
    Repeat,
    Reshape,
    Weight,
)
from tsengine.layers.base import Reference, Shape
from tsengine.layers.builder import GraphBuilder
from tsengine.layers.gather import ZEROS
from tsengine.layers.limits import MAX_LAYERS, MAX_WINDOW

_MOST_PARTS = 8  # of a `Concatenate` of slices; with more, one `Gather` reads better


class Output(NamedTuple):
    reference: Reference
    shape: Shape


class Emitter:
    """`inputs` are the window's node, and the future's if the `known` channels have one."""

    def __init__(self, graph: NodeGraph, inputs: Sequence[Node], known: Sequence[int]) -> None:
        window, *future = (Shape(node.steps, node.width) for node in inputs)
        self.weights: list[dict[str, Block]] = []
        self._graph = graph
        self._layers: list[Layer] = []
        self._builder = GraphBuilder(window, (), known, sum(x.steps for x in future))
        outputs = map(Output, ("input", "future"), (window, *future))
        self._outputs = dict(zip(inputs, outputs, strict=True))
        self._owners: dict[Hashable, int] = {}
        self._arranged: dict[Hashable, Output] = {}
        self._held: dict[bytes, tuple[Node, Ids]] = {}

    def emit(self, output: Ids, flat: bool) -> list[Layer]:
        """The layers that compute `output`. Afterwards `weights` has those of each."""
        keeps_one_step = not flat and len(output) == 1
        for node in self._graph.ancestors(output):
            if (layer := node.layer) is not None:
                sources = []
                for number, x in enumerate(node.operands):
                    has_time = layer.needs_time and number == 0
                    has_time |= keeps_one_step and self._graph.reads_input(x)
                    sources.append(self._operand(x, len(x) == 1 and not has_time, layer))
                self._outputs[node] = self._append(layer, sources, node.weights)
        y = self._operand(output, flat)
        if y.reference != len(self._layers) - 1:
            self._append(Reshape(*output.shape), [y])
        return _with_names(self._layers)

    def _append(
        self, layer: Layer, sources: Sequence[Output], weights: dict[str, Block] | None = None
    ) -> Output:
        position, weights = len(self._layers), weights or {}
        if position == MAX_LAYERS:
            raise UnsupportedModel(f"it comes to more than the limit of {MAX_LAYERS:,} layers")
        layer = replace(layer, inputs=[source.reference for source in sources] or None)
        if weights:
            owner = self._owners.setdefault((layer.kind, *weights.items()), position)
            frozen = [name for name, block in weights.items() if not block.trainable]
            if owner != position:
                layer = replace(layer, tied_to=owner)
            elif frozen:
                layer = replace(layer, frozen=len(frozen) == len(weights) or frozen)
        self._builder.append(layer)
        self._layers.append(layer)
        self.weights.append(weights)
        return Output(position, self._builder.shape(self._builder.layer_outputs[-1]))

    def _operand(self, ids: Ids, flat: bool, reader: Layer | None = None) -> Output:
        ids, nodes = ids.copy(), self._graph.nodes_in(ids)
        if not any(node.is_held for node in nodes):
            return self._arrange(ids, flat)
        values = self._graph.values_of(ids)
        infinite = np.isinf(values) & self._graph.look_up(ids, lambda node, _: node.is_held)
        if infinite.any():  # as in a mask; among the weights, it would look like a diverged model
            ids[infinite] = self._infinities.ids[0][(values[infinite] > 0).astype(int)]
        elif all(node.is_held and node.name is None and not node.parameters for node in nodes):
            block = Block(ids.ravel(), values.ravel(), trainable=False)
            return self._arrange(self._weight(block, ids.shape, reader).ids, flat)
        for node in nodes:
            own = node_numbers(ids) == node.number
            if node.is_held and node.number != ZERO and own.any():
                ids[own] = self._hold(node, ids if own.all() else ids[own][None], reader).ravel()
        return self._arrange(ids, flat)

    @cached_property
    def _infinities(self) -> Node:
        node = self._graph.new(1, 2)
        self._outputs[node] = self._append(Constant((-np.inf, np.inf)), [])
        return node

    def _hold(self, node: Node, ids: Ids, reader: Layer | None) -> Ids:
        """These values of a model's tensor, from a `Weight` that holds each of them once."""
        is_shared = node.parameters & self._graph.shared
        needed = node.ids[0] if is_shared else np.unique(ids)
        if (key := needed.tobytes()) not in self._held:
            held = ids if ids.size == needed.size == len(np.unique(ids)) else needed[None]
            block = Block(held.flatten(), self._graph.values_of(held).ravel(), node.trainable)
            weight = self._weight(block, held.shape, reader)
            self._held[key] = weight, weight.ids.ravel()[np.argsort(block.ids)]
        return self._held[key][1][np.searchsorted(needed, ids)]

    def _weight(self, block: Block, shape: tuple[int, ...], reader: Layer | None) -> Node:
        steps, width = shape
        node = self._graph.new(steps, width)
        layer = Weight(width, steps if steps > 1 else None)
        if block.trainable and isinstance(reader, Multiply | Divide):  # in a new model, a gain is 1
            layer = replace(layer, value=1)
        elif block.trainable and isinstance(reader, MatMul):  # and a matrix is random
            layer = replace(layer, spread=max(1, steps // reader.groups) ** -0.5)
        self._outputs[node] = self._append(layer, [], {"weight": block})
        return node

    def _arrange(self, ids: Ids, flat: bool) -> Output:
        if (key := (ids.shape, ids.tobytes(), flat)) not in self._arranged:
            self._arranged[key] = self._rearrange(ids, flat)
        return self._arranged[key]

    def _rearrange(self, ids: Ids, flat: bool) -> Output:
        numbers, first = np.unique(node_numbers(ids[ids != ZERO]), return_index=True)
        nodes = [self._graph.nodes[number] for number in numbers[np.argsort(first)]]
        sources = [self._outputs[node] for node in nodes]
        if self._graph.is_whole(ids) and sources[0].shape.flat == flat:
            return sources[0]
        inputs = self._graph.look_up(ids, lambda n, _: nodes.index(n) if n in nodes else ZEROS)
        index = np.stack([inputs, np.where(ids == ZERO, ZEROS, positions(ids))])
        if layer := named_layer(index, [source.shape for source in sources], flat):
            return self._append(layer, sources)
        if flat and len(sources) == 1 and _is_some_steps(ids, nodes[0]):
            return self._append(Flatten(), [self._arrange(ids.reshape(-1, nodes[0].width), False)])
        if 1 < len(ids) <= MAX_WINDOW and (ids == ids[0]).all():
            return self._append(Repeat(len(ids)), [self._arrange(ids[:1], True)])
        return self._by_columns(ids, flat) or self._append(Gather.of(index, flat), sources)

    def _by_columns(self, ids: Ids, flat: bool) -> Output | None:
        """As slices and a concatenation along the width, which can also run step by step."""
        cuts = np.flatnonzero((np.diff(ids) != 1).any(0)) + 1
        if len(cuts) >= _MOST_PARTS:
            return None
        parts = [ids[:, start:stop] for start, stop in pairwise([0, *cuts, ids.shape[1]])]
        rows = [self._rows_around(part) for part in parts]
        if any(around is None for around in rows):
            return None
        if len(parts) > 1:
            return self._append(Concatenate(), [self._arrange(part, flat) for part in parts])
        (around,) = rows
        if around is None or around.shape == ids.shape:
            return None
        columns = slice_of(ids[0] - around[0, 0], around.shape[1], "width")
        return self._append(columns, [self._arrange(around, flat)]) if columns else None

    def _rows_around(self, ids: Ids) -> Ids | None:
        """The whole steps that these adjacent columns lie in, if they are one node's newest."""
        node = self._graph.nodes[node_numbers(ids[0, 0])]
        rows, first = node.ids[-len(ids) :], positions(ids[0, 0]) % node.width
        fits = node.number != ZERO and np.array_equal(rows[:, first : first + ids.shape[1]], ids)
        return rows if fits else None


def _is_some_steps(ids: Ids, node: Node) -> bool:
    """Whether these values are several adjacent whole steps of the node, as for a seasonal skip."""
    first, steps = positions(ids[0, 0]) // node.width, ids.size // node.width
    return steps > 1 and np.array_equal(ids.ravel(), node.ids[first : first + steps].ravel())


def _with_names(layers: Sequence[Layer]) -> list[Layer]:
    """Leaves out `inputs` where it is the layer before, and refers to other layers by name."""
    names: dict[int, str] = {}

    def refer(reference: Reference, reader: int) -> Reference:
        if isinstance(reference, str):
            return reference
        if reference == reader - 1:
            return -1
        return names.setdefault(reference, f"{layers[reference].kind.lower()}_{reference}")

    wired = []
    for position, layer in enumerate(layers):
        inputs = (
            [refer(x, position) for x in layer.inputs] if isinstance(layer.inputs, tuple) else []
        )
        is_default = inputs in ([], [-1] if position else ["input"])
        owner = None if layer.tied_to is None else refer(layer.tied_to, 0)
        wired.append(replace(layer, inputs=None if is_default else inputs, tied_to=owner))
    return [replace(layer, name=names.get(position)) for position, layer in enumerate(wired)]
