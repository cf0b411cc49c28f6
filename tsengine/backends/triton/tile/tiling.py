"""A tile is the sequences that a program works on at once. Values lie as [row, lane]."""

from typing import NamedTuple

import torch
import triton.language as tl

from tsengine.backends.triton.language import Constant, constant, device, padded
from tsengine.layers import Flatten, Graph

WARP = 32
_PRELOAD_WORDS = 128  # half of a thread's registers may hold weights
_NARROW_ROWS = 32  # and a step of a layer's output may take a quarter of the rest
_MAX_WARPS = 8  # beyond this a thread would have fewer than 255 registers


class Tile(NamedTuple):
    """What layers need at run time."""

    scratch: tl.tensor  # values lie from here up, and gradients from here down
    weights: tl.tensor  # the row of a wide tile's model
    preloaded: tl.tuple  # a narrow tile's weights, each [rows, columns, lanes]
    dweights: tl.tensor  # the row to which gradients are added
    active: tl.tensor  # [lanes]; the others repeat an active one
    start: tl.tensor  # the step of the window buffer at which the window starts
    steps: tl.tensor  # in the input, for a graph that takes any number


@device
def with_window(tile: Tile, start: tl.tensor, steps: tl.tensor) -> Tile:
    start, steps = tl.cast(start, tl.int32), tl.cast(steps, tl.int32)
    return Tile(
        tile.scratch, tile.weights, tile.preloaded, tile.dweights, tile.active, start, steps
    )


@device
def no_hoist(tile: Tile, iteration: tl.tensor) -> Tile:
    """The same tile, with a false dependency on a loop's `iteration`. Otherwise Triton hoists each
    address out of the loop, and runs out of registers. `disable_licm` stops only LLVM."""
    zero = iteration & tl.program_id(1)
    scratch, weights, dweights = tile.scratch + zero, tile.weights + zero, tile.dweights + zero
    return Tile(scratch, weights, tile.preloaded, dweights, tile.active, tile.start, tile.steps)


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

    @device
    def zeros(self, rows: tl.constexpr) -> tl.tensor:
        return tl.full((rows, self.lanes), 0, self.dtype)


def tiling_for(graph: Graph, dtype: torch.dtype, backward: bool, narrow_warps: int = 1) -> Tiling:
    """A backward pass takes all the gates as one matrix, which a narrow tile does not hold."""
    element, words = (tl.float32, 1) if dtype == torch.float32 else (tl.float64, 2)
    widths = [stage.output.width for stage in graph.stages if not isinstance(stage.layer, Flatten)]
    rows = words * padded(max([graph.input.width, *widths]))
    gated = any(getattr(stage.layer, "gates", 1) > 1 for stage in graph.stages)
    fits = words * _preloaded_weights(graph) <= _PRELOAD_WORDS and rows <= _NARROW_ROWS
    if fits and not (gated and backward):
        return Tiling(element, WARP * narrow_warps, narrow_warps, narrow=True)
    # A thread's share of a step: 4 x 4 values make a good product, but gates and gradients need
    # registers too.
    warps = rows // (8 if gated or backward else 16)
    return Tiling(element, WARP, min(max(warps, 1), _MAX_WARPS), narrow=False)


def _preloaded_weights(graph: Graph) -> float:
    """With their padding. Taps are chosen at run time, which registers cannot be."""
    count = 0.0
    for stage in graph.stages:
        gates = getattr(stage.layer, "gates", 1)
        for block in stage.parameters.values():
            rows, columns = block.shape[0] // gates, block.size // block.shape[0]
            count += gates * padded(rows) * padded(columns) if len(block.shape) < 3 else torch.inf
    return count
