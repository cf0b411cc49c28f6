"""Lookup tables: constants and indices that are too many to compile into a kernel."""

from functools import cache

import numpy as np
import torch
import triton.language as tl
from torch import Tensor

from tsengine.backends.triton.language import Constant, constant, device
from tsengine.backends.triton.tile.context import Tile


@constant
class Table(Constant):
    """A part of `tile.tables`. Its entries are float64, which holds any index exactly."""

    offset: int
    size: int

    @device
    def at(self, tile: Tile, indices: tl.tensor) -> tl.tensor:
        return tl.load(tile.tables + self.offset + indices, indices < self.size, 0.0)


@cache  # for as long as the kernels, since a captured CUDA graph holds its address
def tables_on(on: torch.device, tables: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(tables).copy()).to(on)
