"""What the forward and backward drivers share: a batch of inputs, and its states."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from tsengine import layers
from tsengine.backends.base import State
from tsengine.backends.triton.drivers.schedule import Lanes, Plan
from tsengine.backends.triton.drivers.views import View, load_step, load_steps, view_of
from tsengine.backends.triton.language import along_last, constant, device
from tsengine.backends.triton.layers.chain import Chain
from tsengine.backends.triton.tile.layout import Layout
from tsengine.backends.triton.tile.slot import Slot
from tsengine.backends.triton.tile.tiling import Tile, moved, pinned, tiling_for

# A chain that needs no window takes this many steps at a time, so that neither its kernel nor its
# scratch depends on the length.
_STRETCH = 32


class Signals(NamedTuple):
    """Branch b of a row reads it from step `b * stride - before`, with zeros outside its length."""

    x: View
    length: tl.tensor
    stride: tl.tensor
    before: tl.tensor


class Batch(NamedTuple):
    """`x` is [rows, length, C]. With a `stride`, each row has many overlapping sequences."""

    chain: layers.Chain
    x: Tensor
    weights: Tensor
    model_index: Tensor | None
    branches: int = 1
    stride: int = 0
    before: int = 0

    def plan(self, backward: bool) -> "BatchPlan":
        return _plan(self.chain, self.x.dtype, backward, self.stride > 0)

    def signals(self) -> Signals:
        return Signals(view_of(self.x), self.x.shape[1], self.stride, self.before)


@constant
class BatchPlan(Plan):
    y: Slot  # the chain's output, with room in scratch
    checkpoints: tuple[Slot, ...]  # the state before each stretch; they end the scratch
    along_lanes: bool  # neighbouring sequences are neighbours in the output

    def parts(self, state: State) -> tuple[View | None, ...]:
        """Each part of the chain's state, [N, units]."""
        widths = [part.width for part in self.chain.state]
        h, c = state
        if h is not None and len(h) == 1 and h.shape[2] == sum(widths):
            return tuple(map(view_of, h[0].split(widths, dim=1))) if widths else ()
        return tuple(
            None if tensor is None else view_of(tensor[depth])
            for depth, layer in enumerate(layer for layer in self.chain.layers if layer.state)
            for tensor in (h, c)[: len(layer.state)]
        )

    @device
    def stretches(self, signals: Signals) -> tl.tensor:
        if self.chain.x.stretches:
            count = (signals.length + self.chain.x.steps - 1) // self.chain.x.steps
        else:
            count = tl.full((), 1, tl.int64)
        return count

    @device
    def read(self, tile: Tile, lanes: Lanes, signals: Signals, start: tl.tensor) -> Tile:
        """Copies in the stretch from step `start`, and returns the tile with its length."""
        x: tl.constexpr = self.chain.x
        tile = moved(pinned(tile, start), 0, tl.minimum(signals.length - start, x.steps))
        starts = lanes.branch * signals.stride - signals.before + start
        places = lanes.row * signals.x.row + starts * signals.x.step
        for first in range(0, x.length(tile), x.block):
            steps = first + tl.arange(0, x.block)
            times = starts[None, None, :] + steps[:, None, None]
            inside = (times >= 0) & (times < signals.length)
            x.write_block(tile, steps, load_steps(signals.x, places, steps, x, inside))
        return tile

    @device
    def load_state(self, lanes: Lanes, views: tl.tuple) -> tl.tuple:
        state: tl.tuple = ()
        for part in tl.static_range(len(self.chain.state)):
            state += (_load_part(self.chain.state[part], lanes, views[part]),)
        return state

    @device
    def store_state(self, tile: Tile, lanes: Lanes, views: tl.tuple, state: tl.tuple) -> None:
        for part in tl.static_range(len(self.chain.state)):
            _store_part(self.chain.state[part], tile, lanes, views[part], state[part])


@device
def starts_in(view: View, lanes: Lanes, step: tl.tensor) -> tl.tensor:
    return lanes.row * view.row + lanes.branch * view.branch + step * view.step


@device
def _load_part(part: Slot, lanes: Lanes, view: View) -> tl.tensor:
    if view is None:
        values = part.zeros()
    else:
        values = load_step(view, lanes.row * view.row, part.rows, part.width)
    return values


@device
def _store_part(part: Slot, tile: Tile, lanes: Lanes, view: View, values: tl.tensor) -> None:
    if view is not None:
        units = tl.arange(0, part.rows)[:, None]
        pointers = along_last(view.data, lanes.row[None, :] * view.row + units * view.column)
        tl.store(pointers, values, (units < part.width) & tile.live[None, :])


@lru_cache(maxsize=256)
def _plan(chain: layers.Chain, dtype: torch.dtype, backward: bool, along_lanes: bool) -> BatchPlan:
    layout = Layout(tiling_for(chain, dtype, backward), chain.targets, backward)
    stretches = not any(stage.layer.needs_window for stage in chain.stages)
    steps = _STRETCH if stretches else chain.input.steps
    built = Chain.build(chain, layout.stored(steps, chain.input.width, stretches, backward), layout)
    y = built.y if built.y.stored else layout.stored(1, built.y.width)
    parts = [layout.stored(1, part.width) for part in built.state if backward]
    checkpoints = tuple(replace(part, step_stride=chain.state_size) for part in parts)
    return BatchPlan(built, layout.value_rows, layout.gradient_rows, y, checkpoints, along_lanes)
