"""What layers need at run time."""

from typing import NamedTuple

import triton.language as tl

from tsengine.backends.triton.language import device, updated


class Position(NamedTuple):
    """Where in time a pass through the graph is."""

    start: tl.tensor  # the step of the window buffer at which the window starts
    steps: tl.tensor  # in the input, for a graph that takes any number
    time: tl.tensor  # the steps since a rollout began to fill its ring buffers


class Tile(NamedTuple):
    """The sequences that a program works on at once. Whatever writes a register returns a new
    tile, so the compiler sees each value from its writer to its readers."""

    scratch: tl.tensor  # values lie from here up, and gradients from here down
    weights: tl.tensor  # the row of its model, or [lanes] of them
    preloaded: tl.tuple  # for each product, the weights that it holds from pass to pass
    dweights: tl.tensor  # the row to which gradients are added
    tables: tl.tensor
    sequences: tl.tensor  # in its first lanes; the others repeat the last of them
    position: Position
    registers: tl.tuple  # each a step of a slot, [rows, lanes]


@device
def with_window(tile: Tile, start: tl.tensor, steps: tl.tensor, time: tl.tensor = 0) -> Tile:
    position = Position(tl.cast(start, tl.int32), tl.cast(steps, tl.int32), tl.cast(time, tl.int64))
    return updated(tile, position=position)


@device
def no_hoist(tile: Tile, iteration: tl.tensor) -> Tile:
    """The same tile, with a false dependency on a loop's `iteration`. Otherwise Triton hoists each
    address out of the loop, and runs out of registers. `disable_licm` stops only LLVM."""
    zero = iteration & tl.program_id(1)
    scratch, weights, dweights = (
        _xor(tile.scratch, zero),
        _xor(tile.weights, zero),
        _xor(tile.dweights, zero),
    )
    return updated(tile, scratch=scratch, weights=weights, dweights=dweights)


@device
def _xor(pointer: tl.tensor, bits: tl.tensor) -> tl.tensor:
    """A sum would be reordered, and its other terms hoisted."""
    return (pointer.to(tl.int64) ^ bits).to(pointer.dtype)
