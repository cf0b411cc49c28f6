"""Which of a model's tensors the layers' weights come from, and which channels a residual adds."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import reduce

import numpy as np

from tsengine.engine.origin import Piece
from tsengine.importers.graph.nodes import Block, Ids, Node, NodeGraph, node_numbers, positions
from tsengine.layers import Add, Detach

_NONE, _SEVERAL = -1, -2


def untied_parameters(graph: NodeGraph, blocks: Iterable[Block]) -> frozenset[str]:
    """The parameters that have a part in several of these weights, which training would let
    drift apart."""
    claims: dict[Node, list[Ids]] = defaultdict(list)
    for block in blocks:
        for node in graph.nodes_in(block.ids):
            if node.parameters:
                claims[node].append(block.ids[node_numbers(block.ids) == node.number])
    counts: Counter[str] = Counter()
    for node, parts in claims.items():
        repeats = int(np.bincount(positions(np.concatenate(parts))).max())
        counts.update(dict.fromkeys(node.parameters, repeats))
    return frozenset(name for name, count in counts.items() if count > 1)


def pieces_of(graph: NodeGraph, block: Block) -> tuple[Piece, ...]:
    """The parts of the block that are the model's tensors as they stand, as strided views."""
    ids, pieces = block.ids.ravel(), []
    ends = [*(np.flatnonzero(np.diff(node_numbers(ids))) + 1).tolist(), len(ids)]
    offset = 0
    for end in ends:
        name = graph.nodes[node_numbers(ids[offset])].name
        while name is not None and offset < end:
            pieces.append(_longest_view(name, offset, positions(ids[offset:end])))
            offset += pieces[-1].size
        offset = end
    return tuple(pieces)


def _longest_view(name: str, offset: int, at: Ids) -> Piece:
    """Adds an outer axis for as long as the view so far repeats at a constant stride."""
    piece = Piece(offset, name, int(at[0]), (), ())
    while len(rows := at[: len(at) // piece.size * piece.size].reshape(-1, piece.size)) > 1:
        stride = int(rows[1, 0] - rows[0, 0])
        regular = (rows == rows[0] + stride * np.arange(len(rows))[:, None]).all(1)
        if (count := len(rows) if regular.all() else int(regular.argmin())) == 1:
            break
        piece = piece._replace(shape=(count, *piece.shape), strides=(stride, *piece.strides))
    return piece


def added_channels(graph: NodeGraph, window: Node, forecast: Ids) -> tuple[int, ...]:
    """For each value of the forecast, the one channel of the window that it has as a term of a sum.
    Empty if any value has none, or several."""
    channels = {window: np.arange(window.ids.size) % window.width}

    def of(ids: Ids) -> Ids:
        return graph.look_up(ids, lambda n, at: channels[n][at] if n in channels else _NONE)

    def joined(a: Ids, b: Ids) -> Ids:
        return np.where(a == _NONE, b, np.where((b == _NONE) | (a == b), a, _SEVERAL))

    for node in graph.ancestors(forecast):
        if node.reads_input and isinstance(node.layer, Add | Detach):
            found = reduce(joined, map(of, node.operands))
            channels[node] = np.broadcast_to(found, node.ids.shape).ravel()
    is_sum = all(isinstance(node.layer, Add) for node in graph.nodes_in(forecast))
    return tuple(of(forecast).tolist()) if is_sum and of(forecast).min() >= 0 else ()
