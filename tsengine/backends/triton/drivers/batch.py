"""What the forward and backward drivers share: a batch of inputs, and its states."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import triton.language as tl
from torch import Tensor

from tsengine.backends.base import Batch, State
from tsengine.backends.passes import Passes, optimize
from tsengine.backends.triton.drivers.schedule import KernelPlan, Lanes, Memory
from tsengine.backends.triton.drivers.views import View, load_step, load_steps, view_of
from tsengine.backends.triton.hardware import hardware_of
from tsengine.backends.triton.language import coalesced, constant, device
from tsengine.backends.triton.layers.graph import DeviceGraph, input_slot
from tsengine.backends.triton.tile import Layout, Slot, Tile
from tsengine.backends.triton.tile.context import no_hoist, with_window
from tsengine.backends.triton.tile.selection import tiling_for
from tsengine.backends.triton.tile.tiling import FEW, LONE, MANY, Target
from tsengine.errors import InputError
from tsengine.layers import Graph

# A graph that needs no window takes this many steps at a time, so that neither its kernel nor its
# scratch depends on the length.
_CHUNK_STEPS = 32
_LONE_CHUNK_STEPS = 256  # a lone sequence takes little scratch, and a longer chunk saves a pass
_LONE_SEQUENCES = 8  # for each multiprocessor, before a tile of them is faster than each in turn


class BatchInput(NamedTuple):
    """Branch b of a row reads it from step `b * stride - before`, with zeros outside its length."""

    x: View
    length: tl.tensor
    stride: tl.tensor
    before: tl.tensor


def lanes_for(sequences: int, processors: int, graph: Graph) -> int:
    """A small batch is bound by the latency of a step, which fewer lanes shorten."""
    if graph.state_size and sequences <= _LONE_SEQUENCES * processors:
        return LONE
    return FEW if sequences <= FEW * processors else MANY


def batch_target(batch: Batch, backward: bool) -> Target:
    hardware, models = hardware_of(batch.x.device), len(batch.weights)
    sequences = len(batch.x) * batch.branches
    lanes = lanes_for(sequences, hardware.processors, batch.graph)
    if models > 1 and sequences < FEW * models:
        lanes = LONE
    mixed = not backward and (models > 1 or batch.model_index is not None)
    return Target(hardware, batch.x.dtype, lanes, mixed)


def branches_of(batch: Batch) -> int | None:
    return batch.branches if batch.stride else None


def plan_batch(
    batch: Batch,
    passes: Passes,
    target: Target,
    state_parts: Sequence[Tensor | None],
    backward: bool,
) -> tuple["BatchPlan", BatchInput]:
    """`state_parts` are those that the call gives or wants, and their gradients."""
    stateful = any(part is not None for part in state_parts)
    gradients = backward, backward and batch.x_requires_grad
    plan = _plan(batch.graph, passes, target, *gradients, stateful, batch.stride > 0)
    return plan, BatchInput(view_of(batch.x), batch.x.shape[1], batch.stride, batch.before)


@constant
class BatchPlan(KernelPlan):
    checkpoints: tuple[Slot, ...]  # the state before each chunk; they end the scratch
    along_lanes: bool  # neighbouring sequences are neighbours in the output

    def parts(self, state: State) -> tuple[View | None, ...]:
        """Each part of the graph's state, [N, units]."""
        widths = [part.width for part in self.graph.state]
        h, c = state
        if h is not None and len(h) == 1 and h.shape[2] == sum(widths):
            return tuple(map(view_of, h[0].split(widths, dim=1))) if widths else ()
        return tuple(
            None if tensor is None else view_of(tensor[depth])
            for depth, layer in enumerate(layer for layer in self.graph.layers if layer.state)
            for tensor in (h, c)[: len(layer.state)]
        )

    @device
    def chunk_count(self, inputs: BatchInput) -> tl.tensor:
        if self.graph.x.chunked:
            count = (inputs.length + self.graph.x.steps - 1) // self.graph.x.steps
        else:
            count = tl.full((), 1, tl.int64)
        return count

    @device
    def read(self, tile: Tile, lanes: Lanes, inputs: BatchInput, start: tl.tensor) -> Tile:
        """Copies in the chunk from step `start`, and returns the tile with its length."""
        x: tl.constexpr = self.graph.x
        tile = with_window(no_hoist(tile, start), 0, tl.minimum(inputs.length - start, x.steps))
        starts = lanes.branch * inputs.stride - inputs.before + start
        offsets = lanes.row * inputs.x.row + starts * inputs.x.step
        for first in x.range(0, x.length(tile), x.block):
            steps = first + tl.arange(0, x.block)
            times = starts[None, None, :] + steps[:, None, None]
            inside = (times >= 0) & (times < inputs.length)
            tile = x.write_block(tile, first, load_steps(inputs.x, offsets, steps, x, inside))
        return tile

    @device
    def load_state(self, lanes: Lanes, views: tl.tuple) -> tl.tuple:
        state: tl.tuple = ()
        for part in tl.static_range(len(self.graph.state)):
            if views[part] is None:
                state += (self.graph.state[part].zeros(),)
            else:
                starts = lanes.row * views[part].row
                state += (load_step(views[part], starts, self.graph.state[part].width),)
        return state

    @device
    def store_state(self, tile: Tile, lanes: Lanes, views: tl.tuple, state: tl.tuple) -> None:
        for part in tl.static_range(len(self.graph.state)):
            if views[part] is not None:
                view, units = views[part], tl.arange(0, self.graph.state[part].rows)[:, None]
                pointers = coalesced(view.data, lanes.row[None, :] * view.row + units * view.column)
                active = tl.arange(0, self.graph.tiling.lanes)[None, :] < tile.sequences
                tl.store(pointers, state[part], (units < self.graph.state[part].width) & active)


@device
def starts_in(view: View, lanes: Lanes, step: tl.tensor) -> tl.tensor:
    return lanes.row * view.row + lanes.branch * view.branch + step * view.step


@lru_cache(maxsize=256)
def _plan(
    graph: Graph,
    passes: Passes,
    target: Target,
    backward: bool,
    x_requires_grad: bool,
    stateful: bool,
    along_lanes: bool,
) -> BatchPlan:
    chunk = _on_a_chunk(graph, _CHUNK_STEPS)
    program = optimize(chunk or graph, passes, backward, stateful)
    tiling = tiling_for(program.graph, target, backward)
    if chunk and tiling.lanes == LONE:
        program = optimize(graph.with_window(_LONE_CHUNK_STEPS), passes, backward, stateful)
    layout = Layout(tiling, backward, chunk is not None)
    built = DeviceGraph.build(program, input_slot(program.graph, layout, x_requires_grad), layout)
    parts = [layout.lasting(1, part.width) for part in built.state if backward]
    size = sum(part.width for part in parts)
    checkpoints = tuple(replace(part, step_stride=size) for part in parts)
    return BatchPlan(built, Memory.of(layout), checkpoints, along_lanes)


def _on_a_chunk(graph: Graph, steps: int) -> Graph | None:
    """The same layers on a chunk of steps, if they can take their input so."""
    if graph.why_whole_window is None:
        with suppress(InputError):  # it joins a constant to a window of one step
            return graph.with_window(steps)
    return None
