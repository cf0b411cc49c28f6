"""The caller's tensors, and copies between them and a tile."""

from typing import NamedTuple, overload

import triton
import triton.language as tl
from torch import Tensor

from tsengine.backends.triton.language import coalesced, device
from tsengine.backends.triton.tile import Slot, Tile


class View(NamedTuple):
    """A tensor [rows, branches, steps, width] and its strides. A sequence is a branch of a row."""

    data: tl.tensor
    row: tl.tensor
    branch: tl.tensor
    step: tl.tensor
    column: tl.tensor


@overload
def view_of(tensor: Tensor) -> View: ...
@overload
def view_of(tensor: None) -> None: ...
def view_of(tensor: Tensor | None) -> View | None:
    """With fewer axes, it lacks the branches and then the steps."""
    if tensor is None:
        return None
    row, *others = tensor.stride()
    return View(tensor, row, *[0] * (3 - len(others)), *others)


@device
def load_step(view: View, starts: tl.tensor, width: tl.constexpr) -> tl.tensor:
    """[rows, lanes], from where each lane starts."""
    columns = tl.arange(0, triton.next_power_of_2(width))[:, None]
    pointers = coalesced(view.data, starts[None, :] + columns * view.column)
    return tl.load(pointers, columns < width, 0.0)


@device
def load_steps(
    view: View, starts: tl.tensor, steps: tl.tensor, slot: Slot, wanted: tl.tensor
) -> tl.tensor:
    """[steps, rows, lanes], with zeros where they are not `wanted`."""
    columns = tl.arange(0, slot.rows)[None, :, None]
    offsets = starts[None, None, :] + (steps[:, None, None] * view.step + columns * view.column)
    return tl.load(coalesced(view.data, offsets), wanted & (columns < slot.width), 0.0)


@device
def copy_in(tile: Tile, slot: Slot, view: View, starts: tl.tensor) -> Tile:
    for first in slot.range(0, slot.length(tile), slot.block):
        steps = first + tl.arange(0, slot.block)
        wanted = (steps < slot.length(tile))[:, None, None]
        tile = slot.write_block(tile, first, load_steps(view, starts, steps, slot, wanted))
    return tile


@device
def store_steps(
    tile: Tile,
    view: View,
    starts: tl.tensor,
    steps: tl.tensor,
    values: tl.tensor,
    wanted: tl.tensor,
    along_lanes: tl.constexpr,
) -> None:
    """Stores the `wanted` of [steps, rows, lanes]. Neighbouring threads take neighbouring lanes
    if the view lies `along_lanes`, and else one lane's values, so that they fill whole sectors."""
    columns, active = tl.arange(0, values.shape[1]), tl.arange(0, values.shape[2]) < tile.sequences
    offsets = steps[:, None, None] * view.step + columns[None, :, None] * view.column
    if along_lanes:
        wanted &= active[None, None, :]
        tl.store(coalesced(view.data, starts[None, None, :] + offsets), values, wanted)
    else:
        size: tl.constexpr = offsets.shape[0] * offsets.shape[1]
        pointers = coalesced(view.data + tl.reshape(offsets, 1, size), starts[:, None])
        values = tl.trans(tl.reshape(values, size, values.shape[2]))
        tl.store(pointers, values, tl.reshape(wanted, 1, size) & active[:, None])


@device
def copy_out(
    tile: Tile, slot: Slot, view: View, starts: tl.tensor, along_lanes: tl.constexpr
) -> None:
    for first in slot.range(0, slot.length(tile), slot.block):
        values, inside = (
            slot.read_block(tile, first, slot.block),
            slot.holds(tile, first, slot.block),
        )
        store_steps(
            tile, view, starts, first + tl.arange(0, slot.block), values, inside, along_lanes
        )
