"""A tile is the sequences that a program works on at once. Values lie as [row, lane]."""

from typing import NamedTuple

import torch
import triton.language as tl

from tsengine.backends.triton.language import Constant, constant, device, padded
from tsengine.backends.triton.limits import width_in_registers
from tsengine.layers import Graph, Weight

WARP = 32
_PRELOAD_WORDS = 128  # half of a thread's registers may hold weights
_NARROW_ROWS = 32  # and a step of a layer's output may take a quarter of the rest
_MAX_WARPS = 8  # beyond this a thread would have fewer than 255 registers
_BLOCK_WORDS = 8  # loads in flight for each thread: enough to hide most of their latency
# Past so many terms, float32 rounding would add up beyond the parity bound.
LONG_SUM = tl.constexpr(192)


class Position(NamedTuple):
    """Where in time a pass through the graph is."""

    start: tl.tensor  # the step of the window buffer at which the window starts
    steps: tl.tensor  # in the input, for a graph that takes any number
    time: tl.tensor  # the steps since a rollout began to fill its ring buffers


class Tile(NamedTuple):
    """What layers need at run time."""

    scratch: tl.tensor  # values lie from here up, and gradients from here down
    weights: tl.tensor  # the row of a wide tile's model
    preloaded: tl.tuple  # a narrow tile's weights, each [rows, columns, lanes]
    dweights: tl.tensor  # the row to which gradients are added
    tables: tl.tensor
    active: tl.tensor  # [lanes]; the others repeat an active one
    position: Position
    registers: tl.tuple  # the outputs of this pass that are not stored, each [rows, lanes]


@device
def with_window(tile: Tile, start: tl.tensor, steps: tl.tensor, time: tl.tensor = 0) -> Tile:
    scratch, weights, preloaded, dweights, tables, active, _, registers = tile
    position = Position(tl.cast(start, tl.int32), tl.cast(steps, tl.int32), tl.cast(time, tl.int64))
    return Tile(scratch, weights, preloaded, dweights, tables, active, position, registers)


@device
def with_register(tile: Tile, value: tl.tensor) -> Tile:
    scratch, weights, preloaded, dweights, tables, active, position, registers = tile
    registers += (value,)
    return Tile(scratch, weights, preloaded, dweights, tables, active, position, registers)


@device
def no_hoist(tile: Tile, iteration: tl.tensor) -> Tile:
    """The same tile, with a false dependency on a loop's `iteration`. Otherwise Triton hoists each
    address out of the loop, and runs out of registers. `disable_licm` stops only LLVM."""
    scratch, weights, preloaded, dweights, tables, active, position, registers = tile
    zero = iteration & tl.program_id(1)
    scratch, weights, dweights = scratch + zero, weights + zero, dweights + zero
    return Tile(scratch, weights, preloaded, dweights, tables, active, position, registers)


@constant
class Tiling(Constant):
    """In a narrow tile each thread has a lane, with its own weights in registers. In a wide one
    the lanes share a model, and the threads split the rows too."""

    dtype: tl.dtype
    lanes: int
    warps: int
    narrow: bool

    def rows_for(self, words: int) -> int:
        """How many rows give each thread this many registers."""
        return max(1, words * WARP * self.warps * 32 // self.dtype.primitive_bitwidth // self.lanes)

    @property
    def block_rows(self) -> int:
        """How many rows a loop over scratch takes at once."""
        return self.rows_for(_BLOCK_WORDS)

    @device
    def accumulator(self, rows: tl.constexpr, terms: tl.constexpr) -> tl.tensor:
        """Zeros, of a type in which so many terms can be summed."""
        return tl.full((rows, self.lanes), 0, tl.float64 if terms > LONG_SUM else self.dtype)

    @device
    def zeros(self, rows: tl.constexpr) -> tl.tensor:
        return tl.full((rows, self.lanes), 0, self.dtype)


def tiling_for(graph: Graph, dtype: torch.dtype, backward: bool, narrow_warps: int = 1) -> Tiling:
    """A backward pass takes all the gates as one matrix, which a narrow tile does not hold."""
    element, words = (tl.float32, 1) if dtype == torch.float32 else (tl.float64, 2)
    rows = words * padded(max(graph.output.width, *map(width_in_registers, graph.stages)))
    gated = any(getattr(stage.layer, "gates", 1) > 1 for stage in graph.stages)
    fits = words * _preloaded_weights(graph) <= _PRELOAD_WORDS and rows <= _NARROW_ROWS
    if fits and not (gated and backward):
        return Tiling(element, WARP * narrow_warps, narrow_warps, narrow=True)
    # A thread's share of a step: 4 x 4 values make a good product, but gates and gradients need
    # registers too.
    warps = rows // (8 if gated or backward else 16)
    return Tiling(element, WARP, min(max(warps, 1), _MAX_WARPS), narrow=False)


def _preloaded_weights(graph: Graph) -> float:
    """With their padding. Taps and steps are chosen at run time, which registers cannot be."""
    count = 0.0
    for stage in graph.stages:
        if isinstance(stage.layer, Weight) and stage.output.steps > 1:
            return torch.inf
        gates = getattr(stage.layer, "gates", 1)
        for block in stage.parameters.values():
            rows, columns = block.shape[0] // gates, block.size // block.shape[0]
            count += gates * padded(rows) * padded(columns) if len(block.shape) < 3 else torch.inf
    return count
