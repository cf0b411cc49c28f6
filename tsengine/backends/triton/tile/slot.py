"""Where a layer's values lie."""

from dataclasses import replace
from typing import Any, Self

import triton.language as tl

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

_BLOCK_WORDS = 8  # loads in flight for each thread: enough to hide most of their latency


@constant
class Slot(Constant):
    """[steps, width, lanes] in the program's scratch.

    Without an offset it has no memory there: its one step passes from layer to layer in registers.
    In registers, the rows that pad the width hold anything. Loads give zeros for them.
    """

    tiling: Tiling
    steps: int
    width: int
    offset: int | None  # offsets and strides count rows of lanes
    step_stride: int
    row_stride: int = 1
    chunked: bool = False  # it has `tile.steps` steps, of at most `steps`
    slides: bool = False  # it starts at step `tile.start`
    at_end: bool = False  # it starts at the last of `tile.steps`
    gradient: "Slot | Any" = None  # in a backward pass, if anything needs it

    @property
    def stored(self) -> bool:
        return self.offset is not None

    @property
    def element_offset(self) -> int:
        """Of its first value, from the program's scratch."""
        assert self.offset is not None
        return self.offset * self.tiling.lanes

    @property
    def rows(self) -> int:
        return padded(self.width)

    @property
    def block(self) -> int:
        """How many steps to take at once."""
        return min(max(1, self.tiling.rows_for(_BLOCK_WORDS) // self.rows), padded(self.steps))

    def view(self, skipped: int = 0, **changes: Any) -> Self:
        """The same memory from `skipped` steps on, and its gradient's."""
        offset = None if self.offset is None else self.offset + skipped * self.step_stride
        gradient = self.gradient and self.gradient.view(skipped, **changes)
        return replace(self, offset=offset, gradient=gradient, **changes)

    def part(self, first: int, width: int) -> Self:
        """Some rows of each step."""
        offset = None if self.offset is None else self.offset + first
        return replace(self, offset=offset, width=width)

    @device
    def length(self, tile: Tile) -> tl.tensor:
        return tile.steps if self.chunked else no_unroll(self.steps)

    @device
    def zeros(self) -> tl.tensor:
        return self.tiling.zeros(self.rows)

    @device
    def start(self, tile: Tile) -> tl.tensor:
        start = tile.scratch + self.element_offset
        if self.slides:
            start += tile.start * (self.step_stride * self.tiling.lanes)
        if self.at_end:
            start += (tile.steps - 1) * (self.step_stride * self.tiling.lanes)
        return start

    @device
    def at(self, tile: Tile, step: tl.tensor, rows: tl.tensor) -> tl.tensor:
        """Pointers [rows, lanes]."""
        start = self.start(tile) + step * (self.step_stride * self.tiling.lanes)
        rows = rows[:, None] * (self.row_stride * self.tiling.lanes)
        return start + (rows + tl.arange(0, self.tiling.lanes)[None, :])

    @device
    def load_rows(self, tile: Tile, step: tl.tensor, rows: tl.tensor) -> tl.tensor:
        return tl.load(self.at(tile, step, rows), (rows < self.width)[:, None], 0.0)

    @device
    def load(self, tile: Tile, step: tl.tensor) -> tl.tensor:
        return self.load_rows(tile, step, tl.arange(0, self.rows))

    @device
    def read(self, tile: Tile, step: tl.tensor, in_registers: tl.tensor) -> tl.tensor:
        """A step, wherever it lies. `in_registers` is what the previous layer returned."""
        return self.load(tile, step) if self.stored else in_registers

    @device
    def operand(self, tile: Tile, step: tl.tensor, in_registers: tl.tensor) -> tl.tensor:
        """Likewise for a product, which in a wide tile loads its input itself."""
        return self.read(tile, step, in_registers) if self.tiling.narrow else in_registers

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
        offsets = (steps * self.step_stride + rows * self.row_stride) * self.tiling.lanes
        pointers = self.start(tile) + (offsets + tl.arange(0, self.tiling.lanes)[None, None, :])
        return pointers, (steps < self.length(tile)) & (rows < self.width)

    @device
    def load_block(self, tile: Tile, steps: tl.tensor) -> tl.tensor:
        pointers, inside = self.block_at(tile, steps, tl.arange(0, self.rows))
        return tl.load(pointers, inside, 0.0)

    @device
    def write_block(self, tile: Tile, steps: tl.tensor, values: tl.tensor) -> None:
        pointers, inside = self.block_at(tile, steps, tl.arange(0, self.rows))
        store_synced(pointers, values, inside)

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
