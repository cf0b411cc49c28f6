"""A traced model as nodes, in which every single value has an id: its node and its position.

An operand is an array of ids, [steps, width], so it may be any arrangement of any nodes' values.
Only when the layers are emitted does that become a slice, a transpose or a `Gather`.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tsengine.layers import Detach, Layer

Ids = NDArray[np.int64]
Values = NDArray[np.float64]

ZERO = 0  # the id of the number zero
_POSITION_BITS = 30


def node_numbers(ids: Ids) -> Ids:
    return ids >> _POSITION_BITS


def positions(ids: Ids) -> Ids:
    return ids & ((1 << _POSITION_BITS) - 1)


@dataclass(frozen=True, eq=False)
class Block:
    """One weight of a layer, in the engine's shape. Equal blocks are the same object."""

    ids: Ids
    values: Values
    trainable: bool


@dataclass(eq=False)
class Node:
    """A layer's output, or else an input, a model's tensor, constants or an unsupported result."""

    number: int
    steps: int
    width: int
    layer: Layer | None = None
    operands: list[Ids] = field(default_factory=list)
    weights: dict[str, Block] = field(default_factory=dict)
    reads_input: bool = False
    trainable: bool = False  # a gradient flows from it to a parameter
    parameters: frozenset[str] = frozenset()  # the trainable ones that it is computed from
    tensors: frozenset[str] = frozenset()  # if it does not read the input, also the frozen ones
    name: str | None = None  # of the model's tensor that it is
    values: Values | None = None  # flat, if it does not read the input; NaN where unknown
    signal_steps: int | None = None  # of each, if a convolution reads several signals end to end
    blocker: str | None = None  # why no layer computes it

    @property
    def ids(self) -> Ids:
        first = self.number << _POSITION_BITS
        return np.arange(first, first + self.steps * self.width).reshape(self.steps, self.width)

    @property
    def is_held(self) -> bool:
        """The network holds its values as weights, and does not compute them."""
        return self.layer is None and not self.reads_input


class NodeGraph:
    """Nodes in the order of their making. `shared` names the parameters that are used in ways
    that `tied_to` cannot express, and so must reach their users as values."""

    def __init__(self, shared: frozenset[str]) -> None:
        self.shared = shared
        self.nodes: list[Node] = []
        #: By the name of a direction: that of its magnitude, and the axes of the norm.
        self.weight_norms: dict[str, tuple[str, list[int]]] = {}
        self.assumed: set[str] = set()  # the model's tensors whose present values shape the graph
        self.known: dict[Hashable, Node] = {}  # by what they compute, so that nothing is made twice
        self._operands: set[Hashable] = set()
        self._blocks: dict[Hashable, Block | None] = {}
        self.hold(np.zeros(1))

    def new(self, steps: int, width: int, **fields: Any) -> Node:
        self.nodes.append(Node(len(self.nodes), steps, width, **fields))
        return self.nodes[-1]

    def hold(self, values: Values, **fields: Any) -> Node:
        return self.new(1, values.size, values=values.ravel(), **fields)

    def literal(self, values: ArrayLike) -> Ids:
        """The ids of constants. Equal numbers get one id, as they must along the batch."""
        array = np.asarray(values, dtype=np.float64)
        distinct, inverse = np.unique(array, return_inverse=True)
        if (key := distinct.tobytes()) not in self.known:
            self.known[key] = self.hold(distinct)
        return np.where(array == 0, ZERO, self.known[key].ids[0][inverse.reshape(array.shape)])

    def add(self, layer: Layer, shape: tuple[int, int], *operands: Ids, **weights: Block) -> Ids:
        """The ids of the layer's output, which is [steps, width]."""
        arrays = [(x.shape, x.tobytes()) for x in operands]
        if (key := (layer, *arrays, *weights.items())) not in self.known:
            self._operands.update(arrays)
            read = self.nodes_in(*operands)
            reads_input = any(node.reads_input for node in read)
            if not reads_input:
                read += self.nodes_in(*(block.ids for block in weights.values()))
            self.known[key] = self.new(
                *shape,
                layer=layer,
                operands=list(operands),
                weights=weights,
                reads_input=reads_input,
                trainable=not isinstance(layer, Detach) and any(node.trainable for node in read),
                parameters=parameters_of(read),
                tensors=frozenset() if reads_input else tensors_of(read),
            )
        return self.known[key].ids

    def nodes_in(self, *arrays: Ids) -> list[Node]:
        """The nodes that these ids belong to, oldest first."""
        numbers: set[int] = set()
        for found in (node_numbers(ids) for ids in arrays if ids.size):
            low, high = int(found.min()), int(found.max())
            numbers.update([low] if low == high else np.unique(found).tolist())
        return [self.nodes[number] for number in sorted(numbers)]

    def reads_input(self, ids: Ids) -> bool:
        return any(node.reads_input for node in self.nodes_in(ids))

    def look_up(self, ids: Ids, table: Callable[[Node, Ids], ArrayLike]) -> NDArray[Any]:
        """`table(node, positions)` for the ids of each node, in the shape of `ids`."""
        numbers, result = node_numbers(ids), None
        for node in self.nodes_in(ids):
            own = numbers == node.number
            found = np.asarray(table(node, positions(ids[own])))
            result = np.empty(ids.shape, found.dtype) if result is None else result
            result[own] = found
        return ids if result is None else result

    def values_of(self, ids: Ids) -> Values:
        return self.look_up(
            ids, lambda node, at: np.nan if node.values is None else node.values[at]
        )

    def set_values(self, ids: Ids, values: Values) -> None:
        """Notes what the model has computed from its tensors, in case it uses that as a weight."""
        for node in self.nodes_in(ids):
            if node.layer is not None:
                own = node_numbers(ids) == node.number
                if node.values is None:
                    node.values = np.full(node.steps * node.width, np.nan)
                node.values[positions(ids[own])] = values[own]

    def is_whole(self, ids: Ids) -> bool:
        """Whether the operand is one node's output as it lies, so that nothing need be copied."""
        node = self.nodes[node_numbers(ids[0, 0])]
        return ids.shape == (node.steps, node.width) and np.array_equal(ids, node.ids)

    def copy_cost(self, ids: Ids) -> int:
        """Of this operand: next to nothing for a view, and less for a slice than for a gather."""
        if self.is_whole(ids) or (ids.shape, ids.tobytes()) in self._operands:
            return 0
        if (np.diff(ids.ravel()) == 1).all():
            return 1
        width = self.nodes[node_numbers(ids[0, 0])].width
        is_slice = (np.diff(ids) == 1).all() and (np.diff(ids[:, 0]) == width).all()
        return ids.size if is_slice else 2 * ids.size

    def block(self, ids: Ids) -> Block | None:
        """These values as a layer's own weight, if they can be one."""
        if (key := (ids.shape, ids.tobytes())) not in self._blocks:
            nodes = self.nodes_in(ids)
            trainable = any(node.trainable for node in nodes)
            partly_frozen = trainable and not all(node.trainable for node in nodes)
            varies = any(node.reads_input for node in nodes)
            self._blocks[key] = None
            if not (varies or partly_frozen or parameters_of(nodes) & self.shared):
                values = self.values_of(ids)
                if all(node.is_held for node in nodes) or not np.isnan(values).any():
                    self._blocks[key] = Block(ids, values, trainable)
        return self._blocks[key]

    def ancestors(self, *arrays: Ids) -> list[Node]:
        """The nodes that these values depend on, theirs included, oldest first."""
        waiting = self.nodes_in(*arrays)
        seen = set(waiting)
        while waiting:
            unseen = set(self.nodes_in(*waiting.pop().operands)) - seen
            seen |= unseen
            waiting += unseen
        return sorted(seen, key=lambda node: node.number)


def parameters_of(nodes: Iterable[Node]) -> frozenset[str]:
    return frozenset[str]().union(*(node.parameters for node in nodes))


def tensors_of(nodes: Iterable[Node]) -> frozenset[str]:
    return frozenset[str]().union(*(node.tensors for node in nodes))
