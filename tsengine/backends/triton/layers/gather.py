"""Slices, transposes, padding and joins: a view, a shuffle, or else a loop for each input."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import triton.language as tl
from numpy.typing import NDArray

from tsengine import layers
from tsengine.backends.triton.language import (
    Constant,
    accumulate,
    constant,
    device,
    no_unroll,
    padded,
    store_synced,
)
from tsengine.backends.triton.layers.base import Layer
from tsengine.backends.triton.layers.shuffle import Shuffle
from tsengine.backends.triton.tile import Layout, Slot, Table, Tile, Tiling
from tsengine.layers.gather import ZEROS
from tsengine.layers.stages import Stage

Ints = NDArray[np.int64]


@constant
class Rows(Constant):
    """A list of a slot's rows: runs of `length` that start `hop` apart, or else a `table`."""

    start: int
    stride: int
    length: int
    hop: int
    table: Table | None

    @classmethod
    def of(cls, rows: Ints, layout: Layout) -> Self:
        strides, indices = np.diff(rows), np.arange(len(rows))
        start, stride = int(rows[0]), int(strides[0]) if len(strides) else 0
        length = int(np.append(strides != stride, True).argmax()) + 1
        hop = int(rows[length % len(rows)]) - start
        regular = np.array_equal(rows, start + indices // length * hop + indices % length * stride)
        return cls(start, stride, length, hop, None if regular else layout.table(rows))

    @device
    def at(self, tile: Tile, indices: tl.tensor) -> tl.tensor:
        if self.table is None:
            rows = self.start + indices // self.length * self.hop
            rows += indices % self.length * self.stride
        else:
            rows = self.table.at(tile, indices).to(tl.int32)
        return rows


@constant
class Copy(Constant):
    """`count` values from one input to the output. Without `x`, they are zeros."""

    x: Slot | None
    y: Slot
    source: Rows | None
    destination: Rows
    count: int
    block: int  # how many to take at once
    distinct: int  # and how many in a backward pass, where no two may add to one address

    @classmethod
    def of(cls, x: Slot | None, y: Slot, source: Ints, destination: Ints, layout: Layout) -> Self:
        """`source` and `destination` are flat positions in `x` and `y`."""
        block = min(padded(len(source)), y.tiling.block_rows)
        rows = None if x is None else Rows.of(x.rows_at(source), layout)
        distinct = min(block, _distinct_block(source))
        return cls(x, y, rows, Rows.of(destination, layout), len(source), block, distinct)

    @device
    def end(self, tile: Tile) -> tl.tensor:
        per_step: tl.constexpr = self.count // self.y.steps
        return per_step * tile.position.steps if self.y.chunked else no_unroll(self.count)

    @device
    def load(self, tile: Tile, indices: tl.tensor) -> tl.tensor:
        if self.x is None or self.source is None:
            values = self.y.tiling.zeros(indices.shape[0])
        else:
            pointers = self.x.at(tile, 0, self.source.at(tile, indices))
            values = tl.load(pointers, (indices < self.count)[:, None], 0.0)
        return values

    @device
    def forward(self, tile: Tile) -> None:
        for first in range(0, self.end(tile), self.block):
            indices = first + tl.arange(0, self.block)
            pointers = self.y.at(tile, 0, self.destination.at(tile, indices))
            store_synced(pointers, self.load(tile, indices), (indices < self.count)[:, None])

    @device
    def backward(self, tile: Tile) -> None:
        if self.x is not None and self.source is not None and self.x.gradient is not None:
            for first in range(0, self.end(tile), self.distinct):
                indices = first + tl.arange(0, self.distinct)
                inside = (indices < self.end(tile))[:, None]
                pointers = self.y.gradient.at(tile, 0, self.destination.at(tile, indices))
                dy = tl.load(pointers, inside, 0.0)
                accumulate(self.x.gradient.at(tile, 0, self.source.at(tile, indices)), dy, inside)


def _distinct_block(positions: Ints) -> int:
    """The largest power of two that does not exceed the distance between two equal positions."""
    order = positions.argsort(kind="stable")
    gaps = np.diff(order)[np.diff(positions[order]) == 0]
    return 1 << int(gaps.min(initial=padded(len(positions)))).bit_length() - 1


@constant
class Gather(Layer):
    copies: tuple[Copy, ...]

    @classmethod
    def build(cls, stage: Stage, inputs: Sequence[Slot], layout: Layout) -> Layer | Slot:
        layer, (steps, width, _) = stage.layer, stage.output
        assert isinstance(layer, layers.Gather)
        if steps == 1:  # of a chunk, such a stage can only read the newest step
            inputs = [x.follow_end() if x.chunked else x for x in inputs]
        if layer.is_view and (x := inputs[layer.runs[0].input]).contiguous:
            return x.part(layer.runs[0].start, steps=steps, width=width, step_stride=width)
        if cls.takes_registers(stage, layout.tiling):
            return Shuffle.build(stage, inputs, layout)
        numbers, positions = layer.index.reshape(2, -1)
        y, copies = layout.output(stage, stored=True), []
        for number in np.unique(numbers).tolist():
            own = np.flatnonzero(numbers == number)
            source = None if number == ZEROS else inputs[number]
            copies.append(Copy.of(source, y, positions[own], own, layout))
        return cls(y, tuple(copies))

    @classmethod
    def takes_registers(cls, stage: Stage, tiling: Tiling) -> bool:
        return Shuffle.serves(stage, tiling)

    @device
    def forward(self, tile: Tile) -> Tile:
        for number in tl.static_range(len(self.copies)):
            self.copies[number].forward(tile)
        return tile

    @device
    def backward(self, tile: Tile) -> Tile:
        for number in tl.static_range(len(self.copies)):
            self.copies[number].backward(tile)
        return tile
