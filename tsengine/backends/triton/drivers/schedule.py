"""Divides sequences among a fixed number of programs, each with its own scratch.

Rows are grouped so that the lanes of a tile may share a model. A group is cut into parts, and a
program takes a part at a time: every `parts`-th tile of the group.
"""

from typing import Any, NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from tsengine.backends.triton.language import Constant, constant, device, updated
from tsengine.backends.triton.launch import Kernel, kernel_for
from tsengine.backends.triton.layers.graph import DeviceGraph
from tsengine.backends.triton.tile import Layout, Tile
from tsengine.backends.triton.tile.context import Position, no_hoist
from tsengine.backends.triton.tile.table import tables_on

_SCRATCH_BYTES = 1 << 30  # for all the programs of a launch, unless one alone needs more


class Schedule(NamedTuple):
    groups: tl.tensor
    parts: tl.tensor
    branches: tl.tensor  # the sequences of a row, or None for one
    size: tl.tensor  # the rows of a group,
    stride: tl.tensor  # and how far apart groups start,
    starts: tl.tensor  # unless this gives each group's first position in `order`
    order: tl.tensor
    model_per_row: tl.tensor  # 1 if row r has model r, and 0 if it has its group's,
    model_index: tl.tensor  # unless this gives it


class Buffers(NamedTuple):
    scratch: tl.tensor  # [programs, size]
    size: tl.tensor
    weights: tl.tensor  # [models, parameters]
    parameters: tl.tensor
    dweights: tl.tensor  # [parts, parameters], in a backward pass
    tables: tl.tensor


class Lanes(NamedTuple):
    """The sequence in each lane."""

    row: tl.tensor
    branch: tl.tensor


@constant
class Memory(Constant):
    """What a tile takes."""

    value_rows: int
    gradient_rows: int
    registers: tuple[int, ...]  # the rows of each
    backward: bool

    @classmethod
    def of(cls, layout: Layout) -> "Memory":
        rows = layout.value_rows, layout.gradient_rows
        return cls(*rows, tuple(layout.registers), layout.backward)


@constant
class KernelPlan(Constant):
    """All that a kernel is compiled for."""

    graph: DeviceGraph
    memory: Memory

    def buffers(self, weights: Tensor, more_rows: int = 0) -> Buffers:
        """With the weights in place of what `allocate` adds, once the grid is known."""
        weights, tables = weights.contiguous(), tables_on(weights.device, self.graph.tables)
        rows = self.memory.gradient_rows + self.memory.value_rows + more_rows
        size = rows * self.graph.tiling.lanes
        return Buffers(weights, size, weights, weights.shape[1], weights, tables)

    def programs(self, kernel: Kernel, buffers: Buffers) -> int:
        """How many to launch at most."""
        values = buffers.size + buffers.parameters * self.memory.backward
        fitting = _SCRATCH_BYTES // max(1, values * buffers.weights.element_size())
        return max(1, min(kernel.resident_programs, fitting))

    def allocate(self, buffers: Buffers, programs: int, parts: int) -> Buffers:
        scratch, size, weights, parameters, dweights, tables = buffers
        if size:
            scratch = weights.new_empty(programs, size)
        if self.memory.backward:
            dweights = weights.new_zeros(parts, parameters)
        return Buffers(scratch, size, weights, parameters, dweights, tables)

    def launch(self, source: Any, schedule: Schedule, buffers: Buffers, *tensors: Any) -> Buffers:
        """Cuts the groups into as many parts as keep the device busy."""
        tiling, (groups, _, branches, size, *others) = self.graph.tiling, schedule
        on = buffers.weights.device
        kernel = kernel_for(source, tiling.options, on, self, schedule, buffers, *tensors)
        programs = self.programs(kernel, buffers)
        parts = max(1, min(-(-size * (branches or 1) // tiling.lanes), programs // groups))
        programs = min(programs, groups * parts)
        buffers = self.allocate(buffers, programs, groups * parts)
        schedule = Schedule(groups, parts, branches, size, *others)
        kernel.launch(programs, self, schedule, buffers, *tensors)
        return buffers

    def schedule(
        self,
        models: int,
        model_index: Tensor | None,
        rows: int,
        branches: int | None,
        ensemble: bool = False,
    ) -> Schedule:
        if ensemble:
            return Schedule(models, 1, branches, rows, 0, None, None, 0, None)
        if self.graph.tiling.mixed:
            index = None if model_index is None else model_index.contiguous()
            return Schedule(1, 1, branches, rows, 0, None, None, int(models > 1), index)
        if model_index is not None:
            index, order = model_index.contiguous().sort(stable=True)
            starts = torch.searchsorted(index, torch.arange(models + 1, device=index.device))
            return Schedule(models, 1, branches, rows, 0, starts, order, 0, None)
        size, stride = (1, 1) if models > 1 else (rows, 0)
        return Schedule(models, 1, branches, size, stride, None, None, 0, None)

    @device
    def items(self, schedule: Schedule) -> tl.tensor:
        """The parts of all groups. In 64 bits, dividing by them would branch."""
        return (schedule.groups * schedule.parts).to(tl.int32)

    @device
    def locate(self, schedule: Schedule, item: tl.tensor) -> tl.tuple:
        """An item's group, and the range of positions at which its tiles start."""
        parts, lanes = schedule.parts.to(tl.int32), self.graph.tiling.lanes
        group, part = (item // parts).to(tl.int64), (item % parts).to(tl.int64)
        if schedule.starts is None:
            first, end = group * schedule.stride, group * schedule.stride + schedule.size
        else:
            first, end = tl.load(schedule.starts + group), tl.load(schedule.starts + group + 1)
        if schedule.branches is not None:
            first, end = first * schedule.branches, end * schedule.branches
        return group, first + part * lanes, end, schedule.parts * lanes

    @device
    def empty_tile(self, buffers: Buffers, model: tl.tensor, part: tl.tensor) -> Tile:
        """Without sequences. Unless each of them will bring its own, it has its model's weights."""
        scratch = buffers.scratch + tl.program_id(0) * buffers.size
        scratch += self.memory.gradient_rows * self.graph.tiling.lanes
        weights = buffers.weights + model * buffers.parameters
        preloaded = () if self.graph.tiling.mixed else self.graph.preload(weights)
        registers: tl.tuple = ()
        for number in tl.static_range(len(self.memory.registers)):
            registers += (self.graph.tiling.zeros(self.memory.registers[number]),)
        zero, steps = tl.full((), 0, tl.int32), tl.full((), self.graph.x.steps, tl.int32)
        position = Position(zero, steps, zero.to(tl.int64))
        dweights = buffers.dweights + part * buffers.parameters
        return Tile(
            scratch, weights, preloaded, dweights, buffers.tables, zero, position, registers
        )

    @device
    def filled(self, tile: Tile, start: tl.tensor, end: tl.tensor) -> tl.tuple:
        """The tile that starts at position `start`, and the position in each lane."""
        lanes: tl.constexpr = self.graph.tiling.lanes
        sequences = tl.minimum(end - start, lanes).to(tl.int32)
        positions = start + tl.minimum(tl.arange(0, lanes), sequences - 1).to(tl.int64)
        return no_hoist(updated(tile, sequences=sequences), start), positions

    @device
    def load_tile(
        self, tile: Tile, schedule: Schedule, buffers: Buffers, start: tl.tensor, end: tl.tensor
    ) -> tl.tuple:
        """Likewise, with its lanes."""
        tile, positions = self.filled(tile, start, end)
        rows, branches = positions, tl.full(positions.shape, 0, tl.int64)
        if schedule.branches is not None:
            rows = positions // schedule.branches
            branches = positions - rows * schedule.branches
        if schedule.order is not None:
            rows = tl.load(schedule.order + rows)
        if self.graph.tiling.mixed:
            if schedule.model_index is None:
                models = rows * schedule.model_per_row
            else:
                models = tl.load(schedule.model_index + rows)
            if not self.graph.tiling.narrow:
                models = tl.sum(models, 0)  # of its one lane
            weights = tile.weights + models * buffers.parameters
            tile = updated(tile, weights=weights, preloaded=self.graph.preload(weights))
        return tile, Lanes(rows, branches)
