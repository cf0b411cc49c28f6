"""Where a layer's values lie."""

from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import triton.language as tl
from numpy.typing import NDArray

from tsengine.backends.triton.language import (
    Constant,
    accumulate,
    constant,
    device,
    no_unroll,
    padded,
    store_synced,
)
from tsengine.backends.triton.tile.tiling import Tile, Tiling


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
    """[steps, width, lanes] in the program's scratch.

    Without an offset it has no memory there: its one step is one of `tile.registers`.
    In registers, the rows that pad the width hold anything. Loads give zeros for them.
    """

    tiling: Tiling
    steps: int
    width: int
    offset: int | None  # offsets and strides count rows of lanes
    step_stride: int
    register: int | None = None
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
    def block(self) -> int:
        """How many steps to take at once."""
        return min(max(1, self.tiling.block_rows // self.rows), padded(self.steps))

    @property
    def contiguous(self) -> bool:
        return self.steps == 1 or self.step_stride == self.width

    @property
    def flat(self) -> Self:
        return self.view(steps=1, width=self.steps * self.width)

    def part(self, first: int, **changes: Any) -> Self:
        """The same memory from row `first` on, and its gradient's."""
        offset = None if self.offset is None else self.offset + first
        gradient = self.gradient and self.gradient.part(first, **changes)
        return replace(self, offset=offset, gradient=gradient, **changes)

    def view(self, skipped: int = 0, **changes: Any) -> Self:
        """Likewise from `skipped` steps on."""
        return self.part(skipped * self.step_stride, **changes)

    def sliding(self, steps: int) -> Self:
        """A window of `steps` on this buffer, which starts where the tile says."""
        return self.view(steps=steps, shift=Shift("start", self.step_stride))

    def follow_end(self) -> Self:
        """A chunk, moved so that its last step is the newest, however few the tile has."""
        return self.view(chunked=False, shift=Shift("end", self.step_stride, self.steps))

    def rows_at(self, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        """The rows, from its first, of flat positions."""
        return positions // self.width * self.step_stride + positions % self.width

    @device
    def length(self, tile: Tile) -> tl.tensor:
        return tile.position.steps if self.chunked else no_unroll(self.steps)

    @device
    def zeros(self) -> tl.tensor:
        return self.tiling.zeros(self.rows)

    @device
    def start(self, tile: Tile) -> tl.tensor:
        start = tile.scratch + self.element_offset
        if self.shift is not None:
            start += self.shift.rows(tile) * self.tiling.lanes
        return start

    @device
    def at(self, tile: Tile, step: tl.tensor, rows: tl.tensor) -> tl.tensor:
        """Pointers [rows, lanes]."""
        start = self.start(tile) + step * (self.step_stride * self.tiling.lanes)
        rows = rows[:, None] * self.tiling.lanes
        return start + (rows + tl.arange(0, self.tiling.lanes)[None, :])

    @device
    def load_rows(self, tile: Tile, step: tl.tensor, rows: tl.tensor) -> tl.tensor:
        return tl.load(self.at(tile, step, rows), (rows < self.width)[:, None], 0.0)

    @device
    def load(self, tile: Tile, step: tl.tensor) -> tl.tensor:
        return self.load_rows(tile, step, tl.arange(0, self.rows))

    @device
    def read(self, tile: Tile, step: tl.tensor) -> tl.tensor:
        """A step, wherever it lies."""
        return self.load(tile, step) if self.register is None else tile.registers[self.register]

    @device
    def operand(self, tile: Tile, step: tl.tensor) -> tl.tensor:
        """Likewise for a product, which in a wide tile loads its input itself."""
        return self.read(tile, step) if self.tiling.narrow else self.tiling.zeros(1)

    @device
    def write(self, tile: Tile, step: tl.tensor, values: tl.tensor) -> None:
        if self.stored:
            rows = tl.arange(0, self.rows)
            store_synced(self.at(tile, step, rows), values, (rows < self.width)[:, None])

    @device
    def add_gradient(self, tile: Tile, step: tl.tensor, values: tl.tensor) -> None:
        if self.gradient is not None:
            rows = tl.arange(0, self.rows)
            accumulate(self.gradient.at(tile, step, rows), values, (rows < self.width)[:, None])

    @device
    def block_at(self, tile: Tile, steps: tl.tensor, rows: tl.tensor) -> tl.tuple:
        """Pointers [steps, rows, lanes], and which of them lie in the slot."""
        steps, rows = steps[:, None, None], rows[None, :, None]
        offsets = (steps * self.step_stride + rows) * self.tiling.lanes
        pointers = self.start(tile) + (offsets + tl.arange(0, self.tiling.lanes)[None, None, :])
        return pointers, (steps < self.length(tile)) & (rows < self.width)

    @device
    def load_block(self, tile: Tile, steps: tl.tensor) -> tl.tensor:
        pointers, inside = self.block_at(tile, steps, tl.arange(0, self.rows))
        return tl.load(pointers, inside, 0.0)

    @device
    def holds(self, tile: Tile, steps: tl.tensor) -> tl.tensor:
        """[steps, rows, 1]: which values of a block are not padding."""
        rows = tl.arange(0, self.rows)[None, :, None]
        return (steps[:, None, None] < self.length(tile)) & (rows < self.width)

    @device
    def read_block(self, tile: Tile, steps: tl.tensor) -> tl.tensor:
        """Wherever it lies. A single step broadcasts."""
        return self.load_block(tile, steps) if self.steps > 1 else self.read(tile, 0)[None, :, :]

    @device
    def write_block(self, tile: Tile, steps: tl.tensor, values: tl.tensor) -> tl.tensor:
        """Returns what a layer's `forward` should: the one step, if it lies in registers."""
        if self.stored:
            pointers, inside = self.block_at(tile, steps, tl.arange(0, self.rows))
            store_synced(pointers, values, inside)
        return self.zeros() if self.stored else tl.sum(values, 0)

    @device
    def add_gradient_block(self, tile: Tile, steps: tl.tensor, values: tl.tensor) -> None:
        if self.gradient is not None:
            pointers, inside = self.gradient.block_at(tile, steps, tl.arange(0, self.rows))
            accumulate(pointers, values, inside)

    @device
    def copy_from(self, tile: Tile, source: "Slot") -> None:
        """Oldest steps first, so `source` may be this slot's own later steps."""
        for first in range(0, source.length(tile), source.block):
            steps = first + tl.arange(0, source.block)
            self.write_block(tile, steps, source.load_block(tile, steps))

    @device
    def clear(self, tile: Tile) -> None:
        zeros = tl.full((self.block, self.rows, self.tiling.lanes), 0, self.tiling.dtype)
        tl.debug_barrier()
        for first in range(0, self.length(tile), self.block):
            steps = first + tl.arange(0, self.block)
            pointers, inside = self.block_at(tile, steps, tl.arange(0, self.rows))
            tl.store(pointers, zeros, inside)
        tl.debug_barrier()
