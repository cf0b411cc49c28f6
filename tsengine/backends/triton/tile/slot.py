"""Where a layer's values lie."""

from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import triton.language as tl
from numpy.typing import NDArray

from tsengine.backends.triton.language import (
    Constant,
    IntList,
    constant,
    device,
    no_unroll,
    padded,
    store_synced,
    updated,
)
from tsengine.backends.triton.tile.context import Tile
from tsengine.backends.triton.tile.rows import row, with_row
from tsengine.backends.triton.tile.tiling import UNROLLED_STEPS, Tiling


@constant
class Shift(Constant):
    """How a slot moves at run time: with the window's start, a chunk's end or a ring's time."""

    follows: Literal["start", "end", "time"]
    stride: int  # in rows, for each step
    length: int = 0  # of the chunk or the ring

    @device
    def rows(self, tile: Tile) -> tl.tensor:
        if self.follows == "start":
            steps = tile.position.start
        elif self.follows == "end":
            steps = tile.position.steps - self.length
        else:
            steps = (tile.position.time % self.length).to(tl.int32)
        return steps * self.stride


@constant
class Slot(Constant):
    """[steps, width, lanes], in the program's scratch or in `tile.registers`. With neither, nothing
    reads it and writes do nothing.

    In registers, the rows that pad the width hold anything. Loads give zeros for them.
    """

    tiling: Tiling
    steps: int
    width: int
    offset: int | None  # offsets and strides count rows of lanes
    step_stride: int
    register: int | None = None  # of its first step
    chunked: bool = False  # it has the tile's number of steps, of at most `steps`
    shift: Shift | None = None
    gradient: "Slot | Any" = None  # in a backward pass, if anything needs it

    @property
    def stored(self) -> bool:
        return self.offset is not None

    @property
    def element_offset(self) -> int:
        """Of its first value, from the program's scratch."""
        assert self.offset is not None, "a layer that `takes_registers` must `read` its inputs"
        return self.offset * self.tiling.lanes

    @property
    def rows(self) -> int:
        return padded(self.width)

    @property
    def unrolled(self) -> bool:
        short = self.steps <= UNROLLED_STEPS or self.register is not None
        return self.steps == 1 or (self.tiling.unrolled and short)

    @property
    def range(self) -> Any:
        """For a loop over its steps: `for step in y.range(y.length(tile))`."""
        return tl.static_range if self.unrolled else tl.range

    @property
    def length(self) -> Any:
        return self._constant_length if self.unrolled else self._length

    @property
    def block(self) -> tl.constexpr:
        """How many steps to take at once."""
        fitting = min(max(1, self.tiling.block_rows // self.rows), padded(self.steps))
        return tl.constexpr(1 if self.unrolled else fitting)

    @property
    def contiguous(self) -> bool:
        return self.stored and (self.steps == 1 or self.step_stride == self.width)

    @property
    def flat(self) -> Self:
        return self.part(0, steps=1, width=self.steps * self.width)

    def part(self, first: int, **changes: Any) -> Self:
        """The same scratch from row `first` on, and its gradient's."""
        assert self.register is None
        offset = None if self.offset is None else self.offset + first
        gradient = self.gradient and self.gradient.part(first, **changes)
        return replace(self, offset=offset, gradient=gradient, **changes)

    def view(self, skipped: int = 0, **changes: Any) -> Self:
        """The same values from `skipped` steps on, wherever they lie."""
        if self.register is None:
            return self.part(skipped * self.step_stride, **changes)
        gradient = self.gradient and self.gradient.view(skipped, **changes)
        return replace(self, register=self.register + skipped, gradient=gradient, **changes)

    def sliding(self, steps: int) -> Self:
        """A window of `steps` on this buffer, which starts where the tile says."""
        return self.view(steps=steps, shift=Shift("start", self.step_stride))

    def follow_end(self) -> Self:
        """A chunk, moved so that its last step is the newest, however few the tile has."""
        return self.view(chunked=False, shift=Shift("end", self.step_stride, self.steps))

    def rows_at(self, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        """The rows, from its first, of flat positions."""
        return positions // self.width * self.step_stride + positions % self.width

    def _constant_length(self, tile: Tile) -> tl.constexpr:
        return tl.constexpr(self.steps)

    @device
    def _length(self, tile: Tile) -> tl.tensor:
        return tile.position.steps if self.chunked else no_unroll(self.steps)

    @device
    def zeros(self) -> tl.tensor:
        return self.tiling.zeros(self.rows)

    @device
    def pointers(
        self,
        tile: Tile,
        steps: tl.tensor,
        rows: tl.tensor,
        lanes: tl.tensor,
        by_fours: tl.constexpr = False,
    ) -> tl.tensor:
        """The three broadcast, with the lanes along the last axis. A thread takes those `by_fours`
        in any tile of tensor cores."""
        start = tile.scratch + self.element_offset
        if self.shift is not None:
            start += self.shift.rows(tile) * self.tiling.lanes
        start += steps * (self.step_stride * self.tiling.lanes)
        pointers = start + (rows * self.tiling.lanes + lanes)
        if by_fours or self.tiling.tensor_cores:
            pointers = tl.multiple_of(
                pointers, [16, 16] if len(pointers.shape) == 2 else [16, 16, 16]
            )
        return pointers

    @device
    def at(self, tile: Tile, step: tl.tensor, rows: tl.tensor) -> tl.tensor:
        """Pointers [rows, lanes]."""
        return self.pointers(tile, step, rows[:, None], tl.arange(0, self.tiling.lanes)[None, :])

    @device
    def load_rows(self, tile: Tile, step: tl.tensor, rows: tl.tensor) -> tl.tensor:
        return tl.load(self.at(tile, step, rows), (rows < self.width)[:, None], 0.0)

    @device
    def read(self, tile: Tile, step: tl.tensor) -> tl.tensor:
        """A step, wherever it lies."""
        if self.register is None:
            values = self.load_rows(tile, step, tl.arange(0, self.rows))
        else:
            values = tile.registers[self.register + (step if self.steps > 1 else 0)]
        return values

    @device
    def write(
        self, tile: Tile, step: tl.tensor, values: tl.tensor, synced: tl.constexpr = True
    ) -> Tile:
        """Without `synced`, the caller puts barriers between the write and its readers."""
        if self.stored:
            rows = tl.arange(0, self.rows)
            if synced:
                store_synced(self.at(tile, step, rows), values, (rows < self.width)[:, None])
            else:
                tl.store(self.at(tile, step, rows), values, (rows < self.width)[:, None])
        elif self.register is not None:
            index: tl.constexpr = self.register + (step if self.steps > 1 else 0)
            values = tl.broadcast_to(values, self.rows, self.tiling.lanes)
            registers = tile.registers[:index] + (values,) + tile.registers[index + 1 :]  # noqa: RUF005
            tile = updated(tile, registers=registers)
        return tile

    @device
    def write_rows(self, tile: Tile, step: tl.tensor, rows: IntList, values: tl.tensor) -> Tile:
        """The first rows of `values` become these `rows` of a step."""
        if self.stored:
            first = tl.arange(0, rows.padded)
            store_synced(self.at(tile, step, rows.at(first)), values, (first < rows.size)[:, None])
        else:
            new = self.read(tile, step)
            for number in tl.static_range(len(rows.entries)):
                new = with_row(new, rows.entries[number], row(values, number))
            tile = self.write(tile, step, new)
        return tile

    @device
    def add_gradient(self, tile: Tile, step: tl.tensor, values: tl.tensor) -> Tile:
        if self.gradient is not None:
            tile = self.gradient.write(tile, step, self.gradient.read(tile, step) + values)
        return tile

    @device
    def block_at(self, tile: Tile, steps: tl.tensor, rows: tl.tensor) -> tl.tuple:
        """Pointers [steps, rows, lanes], and which of them lie in the slot."""
        steps, rows = steps[:, None, None], rows[None, :, None]
        pointers = self.pointers(tile, steps, rows, tl.arange(0, self.tiling.lanes)[None, None, :])
        return pointers, (steps < self.length(tile)) & (rows < self.width)

    @device
    def holds(self, tile: Tile, first: tl.tensor, size: tl.constexpr) -> tl.tensor:
        """[size, rows, 1]: which values of a block are not padding."""
        steps, rows = first + tl.arange(0, size), tl.arange(0, self.rows)
        return (steps[:, None, None] < self.length(tile)) & (rows[None, :, None] < self.width)

    @device
    def read_block(self, tile: Tile, first: tl.tensor, size: tl.constexpr) -> tl.tensor:
        """[size, rows, lanes], wherever it lies. A single step broadcasts."""
        if self.steps == 1 or size == 1:
            values = self.read(tile, first if self.steps > 1 else 0)
            values = tl.reshape(values, 1, self.rows, self.tiling.lanes)
        else:
            steps, rows = first + tl.arange(0, size), tl.arange(0, self.rows)
            pointers, inside = self.block_at(tile, steps, rows)
            values = tl.load(pointers, inside, 0.0)
        return values

    @device
    def write_block(self, tile: Tile, first: tl.tensor, values: tl.tensor) -> Tile:
        if values.shape[0] == 1:
            tile = self.write(tile, first, tl.reshape(values, values.shape[1], values.shape[2]))
        else:
            steps, rows = first + tl.arange(0, values.shape[0]), tl.arange(0, self.rows)
            pointers, inside = self.block_at(tile, steps, rows)
            store_synced(pointers, values, inside)
        return tile

    @device
    def add_gradient_block(self, tile: Tile, first: tl.tensor, values: tl.tensor) -> Tile:
        if self.gradient is not None:
            before = self.gradient.read_block(tile, first, values.shape[0])
            tile = self.gradient.write_block(tile, first, before + values)
        return tile

    @device
    def copy_from(self, tile: Tile, source: "Slot") -> Tile:
        """Oldest steps first, so `source` may be this slot's own later steps."""
        for first in source.range(0, source.length(tile), source.block):
            tile = self.write_block(tile, first, source.read_block(tile, first, source.block))
        return tile

    @device
    def clear(self, tile: Tile) -> Tile:
        if self.stored:
            size: tl.constexpr = self.tiling.block_rows * self.tiling.lanes
            end = self.length(tile) * (self.width * self.tiling.lanes)
            tl.debug_barrier()
            for first in range(0, end, size):
                indices = first + tl.arange(0, size)
                tl.store(tile.scratch + self.element_offset + indices, 0.0, indices < end)
            tl.debug_barrier()
        else:
            for step in tl.static_range(self.length(tile)):
                tile = self.write(tile, step, self.zeros())
        return tile
