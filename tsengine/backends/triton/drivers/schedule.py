"""Shares sequences out among a fixed number of programs, each with its own scratch.

Rows are grouped so that the lanes of a tile may share a model. A group is cut into parts, and a
program takes a part at a time: every `parts`-th tile of the group.
"""

from typing import NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from tsengine.backends.triton.language import Constant, constant, device
from tsengine.backends.triton.launch import resident_programs
from tsengine.backends.triton.layers.chain import Chain
from tsengine.backends.triton.tile.tiling import Tile, pinned

_SCRATCH_BYTES = 1 << 29  # for all the programs of a launch, unless one alone needs more


class Work(NamedTuple):
    groups: tl.tensor
    parts: tl.tensor
    branches: tl.tensor  # the sequences of a row
    size: tl.tensor  # the rows of a group,
    hop: tl.tensor  # and how far apart groups start,
    starts: tl.tensor  # unless this gives each group's first place in `order`
    order: tl.tensor
    own: tl.tensor  # 1 if a row has the model of its own number, and 0 if it has its group's,
    model_index: tl.tensor  # unless this gives it


class Memory(NamedTuple):
    scratch: tl.tensor  # [programs, size]
    size: tl.tensor
    weights: tl.tensor  # [models, parameters]
    parameters: tl.tensor


class Lanes(NamedTuple):
    """The sequence in each."""

    row: tl.tensor
    branch: tl.tensor


@constant
class Plan(Constant):
    """All that a kernel is compiled for."""

    chain: Chain
    value_rows: int
    gradient_rows: int

    def programs(self, like: Tensor, more_rows: int = 0, more_values: int = 0) -> int:
        """How many to launch at most, if each needs this much beside the plan's scratch."""
        size = (self._size(more_rows) + more_values) * like.element_size()
        resident = resident_programs(like.device, self.chain.tiling.warps)
        return max(1, min(resident, _SCRATCH_BYTES // size))

    def memory(self, programs: int, weights: Tensor, more_rows: int = 0) -> Memory:
        scratch = weights.new_empty(programs, self._size(more_rows))
        return Memory(scratch, scratch.shape[1], weights.contiguous(), weights.shape[1])

    def _size(self, more_rows: int) -> int:
        return (self.gradient_rows + self.value_rows + more_rows) * self.chain.tiling.lanes

    def share_out(
        self,
        programs: int,
        weights: Tensor,
        model_index: Tensor | None,
        rows: int,
        branches: int = 1,
        *,
        ensemble: bool = False,
        grouped: bool = False,
    ) -> Work:
        """With `grouped`, even a narrow tile has one model."""
        models, tiling = len(weights), self.chain.tiling
        work = Work(1, 1, branches, rows, 0, None, None, 0, None)
        if ensemble:
            work = work._replace(groups=models)
        elif tiling.narrow and not grouped:
            index = None if model_index is None else model_index.contiguous()
            work = work._replace(own=int(models > 1), model_index=index)
        elif model_index is not None:
            index, order = model_index.contiguous().sort(stable=True)
            starts = torch.searchsorted(index, torch.arange(models + 1, device=index.device))
            work = work._replace(groups=models, starts=starts, order=order)
        elif models > 1:
            work = work._replace(groups=models, size=1, hop=1)
        tiles = -(-work.size * branches // tiling.lanes)
        return work._replace(parts=max(1, min(tiles, programs // work.groups)))

    @device
    def places(self, work: Work, item: tl.tensor) -> tl.tuple:
        """The range of places at which the tiles of a part start."""
        group, lanes = item // work.parts, self.chain.tiling.lanes
        if work.starts is None:
            first, end = group * work.hop, group * work.hop + work.size
        else:
            first, end = tl.load(work.starts + group), tl.load(work.starts + group + 1)
        return (
            first * work.branches + item % work.parts * lanes,
            end * work.branches,
            work.parts * lanes,
        )

    @device
    def take(
        self,
        work: Work,
        memory: Memory,
        item: tl.tensor,
        place: tl.tensor,
        end: tl.tensor,
        dweights: tl.tensor,
    ) -> tl.tuple:
        """The tile that starts at `place`, and its lanes."""
        places = place + tl.arange(0, self.chain.tiling.lanes).to(tl.int64)
        live, places = places < end, tl.minimum(places, end - 1)
        rows, group = places // work.branches, item // work.parts
        branches = places - rows * work.branches
        if work.order is not None:
            rows = tl.load(work.order + rows)
        if work.model_index is None:
            models = group + rows * work.own
        else:
            models = tl.load(work.model_index + rows)
        tile = self.tile(memory, group, models, dweights, live)
        return pinned(tile, place), Lanes(rows, branches)

    @device
    def tile(
        self,
        memory: Memory,
        model: tl.tensor,
        models: tl.tensor,
        dweights: tl.tensor,
        live: tl.tensor,
    ) -> Tile:
        """A wide tile runs `model`, and a narrow one the `models` of its lanes."""
        scratch = memory.scratch + tl.program_id(0) * memory.size
        scratch += self.gradient_rows * self.chain.tiling.lanes
        held = self.chain.hold(memory.weights + models * memory.parameters)
        start, steps = tl.full((), 0, tl.int32), tl.full((), self.chain.x.steps, tl.int32)
        weights = memory.weights + model * memory.parameters
        return Tile(scratch, weights, held, dweights, live, start, steps)
