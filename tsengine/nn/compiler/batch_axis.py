"""Where the batch lies in a tensor, and how tensors become the engine's [batch, steps, width]."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from operator import mul
from typing import NamedTuple

import torch
from torch import Tensor

from tsengine.layers.limits import MAX_WIDTH
from tsengine.nn.compiler.value import Value

Shape = tuple[int, ...]


class BatchAxis(NamedTuple):
    """An axis of `outer` x batch x any number of positions, as when channels are folded into it."""

    axis: int
    outer: int = 1

    def resized(self, shape: Shape, batch: int, to: int) -> Shape:
        return (*shape[: self.axis], shape[self.axis] // batch * to, *shape[self.axis + 1 :])

    def split(self, shape: Shape, batch: int) -> Shape:
        """The shape with three axes in place of this one, of which the batch is the middle."""
        parts = (self.outer, batch, shape[self.axis] // (self.outer * batch))
        return (*shape[: self.axis], *parts, *shape[self.axis + 1 :])

    def after_reshape(self, old: Shape, new: Shape, batch: int) -> "BatchAxis | None":
        before = math.prod(old[: self.axis]) * self.outer
        leading = list(accumulate(new, mul, initial=1))
        fitting = [
            BatchAxis(axis, before // leading[axis])
            for axis in range(len(new))
            if before % leading[axis] == 0 and leading[axis + 1] % (before * batch) == 0
        ]
        return min(fitting, key=lambda one: one.outer, default=None)  # several fit a batch of one


def possible_axes(shape: Shape, batch: int) -> Iterator[BatchAxis]:
    for axis, size in enumerate(shape):
        if size % batch == 0:
            others = size // batch
            yield from (BatchAxis(axis, n) for n in range(1, others + 1) if others % n == 0)


class Rows:
    """A tensor as one row for each sequence, with its values in the order of memory."""

    def __init__(self, value: Value, where: BatchAxis, batch: int) -> None:
        self.value, self._where, self._batch = value, where, batch
        self._split = sizes = where.split(value.shape, batch)
        at, step = where.axis + 1, value.strides[where.axis]
        inner = (step * batch * sizes[at + 1], step * sizes[at + 1], step)
        strides = (*value.strides[: where.axis], *inner, *value.strides[at:])
        others = sorted((n for n in range(len(sizes)) if n != at), key=lambda n: -strides[n])
        self._order = (at, *others)
        self._arranged = tuple(sizes[n] for n in self._order)
        self._inverse = tuple(map(self._order.index, range(len(sizes))))
        moved = [n for n in self._order if sizes[n] > 1]
        self._in_order = moved == sorted(moved)
        self.size = math.prod(value.shape) // batch
        self.width = next((size for size in self._arranged[:0:-1] if size > 1), 1)

    def arrange(self, x: Tensor) -> Tensor:
        """A view with the batch first, which reshapes to rows."""
        return x if self._in_order else x.view(self._split).permute(self._order)

    def restore(self, rows: Tensor) -> Tensor:
        if not self._in_order:
            rows = rows.reshape(self._arranged).permute(self._inverse)
        return rows.reshape(self.value.shape)

    def at_batch(self, batch: int, flat: Tensor) -> Tensor:
        """As `restore`, for another number of rows."""
        shape = self._where.resized(self.value.shape, self._batch, batch)
        return flat.reshape(batch, *self._arranged[1:]).permute(self._inverse).reshape(shape)

    def first_row(self, x: Tensor, batch: int) -> Tensor:
        """Of the tensor for another batch size."""
        return x.reshape(self._where.split(tuple(x.shape), batch)).permute(self._order)[0].flatten()


class Packing:
    """Several tensors side by side, as the one input or output that a graph has."""

    def __init__(self, parts: Sequence[Rows], batch: int) -> None:
        self.parts, self._batch = parts, batch
        self._sizes = [part.size for part in parts]
        alone = len(parts) == 1
        width = parts[0].width if alone and parts[0].width <= MAX_WIDTH else 1
        self.shape = (batch, sum(self._sizes) // width, width)
        self._in_place = alone and _has_view(parts[0], self.shape)

    def pack(self, tensors: Sequence[Tensor]) -> Tensor:
        """It may be a view of a lone tensor."""
        if len(tensors) == 1:
            return self.parts[0].arrange(tensors[0]).reshape(self.shape)
        pairs = zip(self.parts, tensors, strict=True)
        return torch.cat([part.arrange(x).reshape(self._batch, -1, 1) for part, x in pairs], 1)

    def steps_of(self, count: int) -> int:
        """That the first `count` tensors take."""
        return sum(self._sizes[:count]) // self.shape[2]

    def unpack(self, packed: Tensor, count: int | None = None) -> list[Tensor]:
        """All tensors, or the first `count`. Then `packed` need have no others."""
        if len(self.parts) == 1:
            return [self.parts[0].restore(packed)]
        sizes = self._sizes[:count]
        pieces = packed.split_with_sizes([*sizes, packed.shape[1] - sum(sizes)], 1)[:-1]
        return [part.restore(piece) for part, piece in zip(self.parts, pieces, strict=False)]

    def allocate(self) -> tuple[list[Tensor], Tensor]:
        """New tensors with their own strides, and where a kernel is to write them."""
        tensors = [part.value.empty() for part in self.parts]
        return tensors, self.pack(tensors) if self._in_place else tensors[0].new_empty(self.shape)

    def distribute(self, packed: Tensor, tensors: list[Tensor]) -> None:
        """After the kernel has written to what `allocate` gave."""
        if not self._in_place:
            for tensor, piece in zip(tensors, self.unpack(packed), strict=True):
                tensor.copy_(piece)


def _has_view(part: Rows, shape: Shape) -> bool:
    rows = part.arrange(part.value.empty())
    return rows.reshape(shape).untyped_storage() is rows.untyped_storage()
