"""The shape of a tile. Values lie as [row, lane]."""

from typing import Any, NamedTuple

import torch
import triton.language as tl

from tsengine.backends.triton.hardware import WARP, Hardware
from tsengine.backends.triton.language import Constant, constant, device, padded
from tsengine.backends.triton.launch import Options
from tsengine.layers.stages import Stage

#: The lanes that a call may ask for. Four warps multiply 64 rows at once on a Hopper's tensor
#: cores, and one warp 16. With a lone sequence, the threads share its units.
MANY, FEW, LONE = 64, 16, 1
DOT = 16  # the least size of `tl.dot`
THIN = 4  # padding so few rows or columns to a dot's size would waste three quarters of it
UNROLLED_STEPS = 16
# Past so many terms, float32 rounding would add up beyond the parity bound.
LONG_SUM = tl.constexpr(192)

_HELD_WEIGHTS = 64 * 128  # of a layer that loads them in every pass, in code without a loop
_HELD_COLUMNS, _HELD_TAPS = 128, 8
_BLOCK_WORDS = 8  # loads in flight for each thread: enough to hide most of their latency


class Target(NamedTuple):
    """What a call's kernel is compiled for, besides its graph."""

    hardware: Hardware
    dtype: torch.dtype
    lanes: int = MANY
    mixed: bool = False  # neighbouring sequences may have different models
    wavefront: bool = False  # a rollout's windows run side by side
    plain: bool = False  # only loops of multiply-adds through scratch, for a GPU that fails others


@constant
class Tiling(Constant):
    """In a narrow tile each thread has a lane, with its weights in registers. In a wide one the
    lanes share a model, and the threads split the rows too."""

    dtype: tl.dtype
    lanes: int
    warps: int
    narrow: bool = False
    mixed: bool = False  # each lane loads its own model's weights
    tensor_cores: bool = False
    capacity: int = 0  # the padded weights that a wide tile can hold at once
    preloads: bool = False  # it holds all its weights from pass to pass
    unrolled: bool = False  # its loops over steps are unrolled, so each step may lie in registers
    subroutines: bool = False  # its layers' gradients are not inlined
    registers: int = 255  # that a thread should get by with, so that more programs run at once

    @property
    def range(self) -> Any:
        return tl.static_range if self.unrolled else tl.range

    @property
    def options(self) -> Options:
        return Options(self.warps, self.registers)

    def rows_for(self, words: int) -> int:
        """How many rows give each thread this many registers."""
        return max(1, words * WARP * self.warps * 32 // self.dtype.primitive_bitwidth // self.lanes)

    @property
    def block_rows(self) -> int:
        """How many rows a loop over scratch takes at once."""
        return self.rows_for(_BLOCK_WORDS)

    def holds(self, stage: Stage) -> bool:
        """Whether its products keep their weights at hand, rather than stream them from memory."""
        if self.narrow:
            return True
        shapes, recurrent = matrices_of(stage), bool(stage.layer.state_size)
        if stage.input.width > _HELD_COLUMNS or (len(shapes) > _HELD_TAPS and not recurrent):
            return False
        most = self.capacity if recurrent or self.preloads else min(self.capacity, _HELD_WEIGHTS)
        return held_weights(stage) <= most

    def takes_registers(self, stage: Stage) -> bool:
        """Whether its products take their input from there, rather than load it."""
        return self.lanes != LONE and self.holds(stage)

    @device
    def accumulator(self, rows: tl.constexpr, terms: tl.constexpr) -> tl.tensor:
        """Zeros, of a type in which so many terms can be summed."""
        return tl.full((rows, self.lanes), 0, tl.float64 if terms > LONG_SUM else self.dtype)

    @device
    def zeros(self, rows: tl.constexpr) -> tl.tensor:
        return tl.full((rows, self.lanes), 0, self.dtype)


def matrices_of(stage: Stage) -> list[tuple[int, int]]:
    """The height and the columns of each gate's or tap's."""
    gates, found = getattr(stage.layer, "gates", 1), []
    for block in stage.parameters.values():
        if len(block.shape) > 1 and stage.sources:
            height, columns = block.shape[0] // gates, block.shape[-1]
            found += [(height, columns)] * (block.size // (height * columns))
    return found


def held_weights(stage: Stage) -> int:
    """With their padding. A thin matrix is a few vectors, which do not count."""
    thick = (sides for sides in matrices_of(stage) if min(sides) > THIN)
    return sum(max(DOT, padded(height)) * max(DOT, padded(columns)) for height, columns in thick)
