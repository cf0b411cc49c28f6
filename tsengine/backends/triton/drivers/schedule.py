"""Divides sequences among a fixed number of programs, each with its own scratch.

Rows are grouped so that the lanes of a tile may share a model. A group is cut into parts, and a
program takes a part at a time: every `parts`-th tile of the group.
"""

from typing import Any, NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from tsengine.backends.triton.language import Constant, constant, device
from tsengine.backends.triton.launch import launch, resident_programs
from tsengine.backends.triton.layers.graph import DeviceGraph
from tsengine.backends.triton.tile import Tile
from tsengine.backends.triton.tile.table import tables_on
from tsengine.backends.triton.tile.tiling import Position, no_hoist

_SCRATCH_BYTES = 1 << 29  # for all the programs of a launch, unless one alone needs more


class Schedule(NamedTuple):
    groups: tl.tensor
    parts: tl.tensor
    branches: tl.tensor  # the sequences of a row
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
    tables: tl.tensor


class Lanes(NamedTuple):
    """The sequence in each lane."""

    row: tl.tensor
    branch: tl.tensor


@constant
class KernelPlan(Constant):
    """All that a kernel is compiled for."""

    graph: DeviceGraph
    value_rows: int
    gradient_rows: int

    def programs(self, like: Tensor, more_rows: int = 0, more_values: int = 0) -> int:
        """How many to launch at most, if each needs this much more than the plan's scratch."""
        size = (self._size(more_rows) + more_values) * like.element_size()
        resident = resident_programs(like.device, self.graph.tiling.warps)
        return max(1, min(resident, _SCRATCH_BYTES // size))

    def buffers(self, programs: int, weights: Tensor, more_rows: int = 0) -> Buffers:
        scratch = weights.new_empty(programs, self._size(more_rows))
        tables = tables_on(weights.device, self.graph.tables)
        return Buffers(scratch, scratch.shape[1], weights.contiguous(), weights.shape[1], tables)

    def launch(
        self,
        kernel: Any,
        programs: int,
        schedule: Schedule,
        weights: Tensor,
        *tensors: Any,
        more_rows: int = 0,
    ) -> None:
        programs, warps = min(programs, schedule.groups * schedule.parts), self.graph.tiling.warps
        buffers = self.buffers(programs, weights, more_rows)
        launch(kernel, programs, warps, weights.device, self, schedule, buffers, *tensors)

    def _size(self, more_rows: int) -> int:
        return (self.gradient_rows + self.value_rows + more_rows) * self.graph.tiling.lanes

    def schedule(
        self,
        programs: int,
        weights: Tensor,
        model_index: Tensor | None,
        rows: int,
        branches: int = 1,
        *,
        ensemble: bool = False,
        grouped: bool = False,
    ) -> Schedule:
        """With `grouped`, even a narrow tile has one model."""
        models, tiling = len(weights), self.graph.tiling
        schedule = Schedule(1, 1, branches, rows, 0, None, None, 0, None)
        if ensemble:
            schedule = schedule._replace(groups=models)
        elif tiling.narrow and not grouped:
            index = None if model_index is None else model_index.contiguous()
            schedule = schedule._replace(model_per_row=int(models > 1), model_index=index)
        elif model_index is not None:
            index, order = model_index.contiguous().sort(stable=True)
            starts = torch.searchsorted(index, torch.arange(models + 1, device=index.device))
            schedule = schedule._replace(groups=models, starts=starts, order=order)
        elif models > 1:
            schedule = schedule._replace(groups=models, size=1, stride=1)
        tiles = -(-schedule.size * branches // tiling.lanes)
        return schedule._replace(parts=max(1, min(tiles, programs // schedule.groups)))

    @device
    def tile_range(self, schedule: Schedule, item: tl.tensor) -> tl.tuple:
        """The range of positions at which the tiles of a part start."""
        group, lanes = item // schedule.parts, self.graph.tiling.lanes
        if schedule.starts is None:
            first, end = group * schedule.stride, group * schedule.stride + schedule.size
        else:
            first, end = tl.load(schedule.starts + group), tl.load(schedule.starts + group + 1)
        first = first * schedule.branches + item % schedule.parts * lanes
        return first, end * schedule.branches, schedule.parts * lanes

    @device
    def load_tile(
        self,
        schedule: Schedule,
        buffers: Buffers,
        item: tl.tensor,
        start: tl.tensor,
        end: tl.tensor,
        dweights: tl.tensor,
    ) -> tl.tuple:
        """The tile that starts at `start`, and its lanes."""
        indices = start + tl.arange(0, self.graph.tiling.lanes).to(tl.int64)
        active, indices = indices < end, tl.minimum(indices, end - 1)
        rows, group = indices // schedule.branches, item // schedule.parts
        branches = indices - rows * schedule.branches
        if schedule.order is not None:
            rows = tl.load(schedule.order + rows)
        if schedule.model_index is None:
            models = group + rows * schedule.model_per_row
        else:
            models = tl.load(schedule.model_index + rows)
        tile = self.tile(buffers, group, models, dweights, active)
        return no_hoist(tile, start), Lanes(rows, branches)

    @device
    def tile(
        self,
        buffers: Buffers,
        model: tl.tensor,
        models: tl.tensor,
        dweights: tl.tensor,
        active: tl.tensor,
    ) -> Tile:
        """A wide tile runs `model`, and a narrow one the `models` of its lanes."""
        scratch = buffers.scratch + tl.program_id(0) * buffers.size
        scratch += self.gradient_rows * self.graph.tiling.lanes
        preloaded = self.graph.preload(buffers.weights + models * buffers.parameters)
        start, steps = tl.full((), 0, tl.int32), tl.full((), self.graph.x.steps, tl.int32)
        weights = buffers.weights + model * buffers.parameters
        position = Position(start, steps, tl.full((), 0, tl.int64))
        return Tile(scratch, weights, preloaded, dweights, buffers.tables, active, position, ())
