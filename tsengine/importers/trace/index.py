"""Index tensors, which stand for a traced model's tensors.

An index has its tensor's shape. Each element encodes the id of a value, and which sequence of the
batch it belongs to, if any. So an op that only moves values runs on the index as it is, an axis is
never guessed from its size, and any mixing of sequences shows. An index is float64, which holds
these codes exactly and which all such ops take. Numbers and integer tensors are constants.
"""

import math
from collections.abc import Sequence
from contextvars import ContextVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.graph.nodes import Block, Ids, Node, NodeGraph

#: The batch size for tracing. Sequences are numbered from 1, and 0 marks a value of none.
BATCH = 3
Operand = Tensor | float

current_graph: ContextVar[NodeGraph] = ContextVar("the graph that a trace is building")


class MixedSequences(UnsupportedModel):
    def __init__(self) -> None:
        super().__init__("it mixes the sequences of a batch")


def encode(ids: Ids, sequences: ArrayLike = 0) -> Tensor:
    return torch.from_numpy(np.array(ids * (BATCH + 1) + np.asarray(sequences), dtype=np.float64))


def decode(index: Tensor) -> tuple[Ids, Ids]:
    """The ids and the sequences."""
    if index.is_complex():
        raise UnsupportedModel("it is not supported on complex numbers")
    codes = np.array(index.numpy(), dtype=np.int64, order="C")
    return codes >> BATCH.bit_length(), codes & BATCH


def literal(values: Operand) -> Tensor:
    """The index of constants."""
    if isinstance(values, complex) or (isinstance(values, Tensor) and values.is_complex()):
        parts = torch.view_as_real(torch.as_tensor(values, dtype=torch.complex128).resolve_conj())
        return torch.view_as_complex(literal(parts))
    array = values.double().numpy(force=True) if isinstance(values, Tensor) else values
    return encode(current_graph.get().literal(array))


def is_index(x: object) -> bool:
    return isinstance(x, Tensor) and (x.is_floating_point() or x.is_complex())


def as_index(x: Operand) -> Tensor:
    return x if isinstance(x, Tensor) and is_index(x) else literal(x)


def nodes_of(*indices: Tensor) -> list[Node]:
    real = (torch.view_as_real(x) if x.is_complex() else x for x in indices)
    return current_graph.get().nodes_in(*(decode(compact(x))[0] for x in real))


def reads_input(x: Tensor) -> bool:
    return any(node.reads_input for node in nodes_of(x))


def compact(x: Tensor) -> Tensor:
    """One element along each axis that has been expanded."""
    return x[tuple(slice(None) if stride else slice(1) for stride in x.stride())]


def as_blocks(**weights: Tensor | None) -> dict[str, Block] | None:
    """The weights that are given, if a layer can have them all as its own."""
    graph, blocks = current_graph.get(), {}
    for name, weight in weights.items():
        if weight is not None:
            if (block := graph.block(decode(weight)[0])) is None:
                return None
            blocks[name] = block
    return blocks


class Rows:
    """The distinct cases of an op that treats each position along its `leading` axes on its own.

    The sequences of a batch have the same ids, so they count once, wherever the batch axis is.
    `operands` are the ids of each case, [cases, ...], in the order of their first appearance, or
    with `ordered` in that of their values in memory.
    """

    def __init__(self, indices: Sequence[Tensor], leading: int, ordered: bool = True) -> None:
        self._shape = indices[0].shape[:leading]
        count = math.prod(self._shape)
        ids, sequences = decode(torch.cat([x.reshape(count, -1) for x in indices], 1))
        self._sequences = sequences.max(1)
        if (sequences * (sequences != self._sequences[:, None])).any():
            raise MixedSequences
        first, self._cases = distinct_rows(ids)
        ids = ids[first]
        ends = np.cumsum([math.prod(x.shape[leading:]) for x in indices])
        parts = zip(np.split(ids, ends[:-1], axis=1), indices, strict=True)
        self.operands = [part.reshape(-1, *x.shape[leading:]) for part, x in parts]
        if ordered:
            self.reorder(np.argsort(ids[:, 0], kind="stable"))

    def __len__(self) -> int:
        return len(self.operands[0])

    def reorder(self, order: Ids) -> None:
        self.operands = [x[order] for x in self.operands]
        self._cases = np.argsort(order)[self._cases]

    def spread(self, results: Ids) -> Tensor:
        """The index [*leading axes, ...] of the op's result, from the ids of each case's."""
        sequences = self._sequences.reshape(-1, *[1] * (results.ndim - 1))
        return encode(results[self._cases], sequences).view((*self._shape, *results.shape[1:]))


def distinct_rows(ids: Ids) -> tuple[Ids, Ids]:
    """Where each distinct row first appears, ascending, and which of those each row is."""
    factors = np.random.default_rng(0).integers(1 << 62, size=ids.shape[1]) * 2 + 1
    digests = (ids ^ (ids >> 29)) @ factors  # sorting whole rows takes many times as long
    _, first, inverse = np.unique(digests, return_index=True, return_inverse=True)
    if not np.array_equal(ids[first][inverse], ids):
        _, first, inverse = np.unique(ids, axis=0, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return first[order], np.argsort(order)[inverse.ravel()]
