"""Allocates scratch, registers and weights to the stages of a graph, as they are built."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tsengine.backends.triton.tile.product import Affine, Matrix
from tsengine.backends.triton.tile.slot import Slot
from tsengine.backends.triton.tile.table import Table
from tsengine.backends.triton.tile.tiling import Tiling
from tsengine.layers.stages import Stage


class Usage(NamedTuple):
    """What the rest of a graph needs of a stage."""

    position: int
    last_reader: int
    loaded: bool  # a reader takes its output from scratch, and not from registers
    requires_grad: bool


class Rows(NamedTuple):
    first: int
    end: int
    last_reader: float


class Layout:
    """If it is `chunked`, each slot of several steps has as many as the tile has at run time."""

    usage: Usage  # of the stage that is being built

    def __init__(self, tiling: Tiling, backward: bool, chunked: bool = False) -> None:
        self.tiling, self.backward, self.chunked = tiling, backward, chunked
        self.value_rows = self.gradient_rows = 0
        self.preloaded: dict[Matrix, Matrix] = {}  # each with its index
        self.tables = b""
        self._registers = 0
        self._live: list[Rows] = []

    def start_stage(self, usage: Usage) -> None:
        """Without a backward pass, rows that no later stage reads are free again."""
        self.usage = usage
        if not self.backward:
            self._live = [rows for rows in self._live if rows.last_reader >= usage.position]

    def lasting(self, steps: int, width: int, requires_grad: bool = False) -> Slot:
        """A slot that keeps its values from one pass through the graph to the next."""
        return self._place(self.value_rows, steps, width, math.inf, requires_grad)

    def stored(self, steps: int, width: int, requires_grad: bool = False) -> Slot:
        """A slot in scratch that lives as long as this stage's output, in the first gap."""
        first = 0
        for rows in sorted(self._live):
            if first + steps * width <= rows.first:
                break
            first = rows.end
        return self._place(first, steps, width, self.usage.last_reader, requires_grad)

    def output(self, stage: Stage, stored: bool = False) -> Slot:
        """For a stage's result, which stays in registers unless something must load it."""
        steps, width, _ = stage.output
        if stored or self.backward or self.usage.loaded or steps > 1:
            return self.stored(steps, width, self.usage.requires_grad)
        self._registers += 1
        return Slot(self.tiling, 1, width, None, width, register=self._registers - 1)

    def saved(self, steps: int, width: int) -> Slot:
        """For what only this stage's backward pass reads. Without one, writes do nothing."""
        if self.usage.requires_grad:
            return self.stored(steps, width)
        return Slot(self.tiling, steps, width, None, width)

    def _place(
        self, first: int, steps: int, width: int, last_reader: float, requires_grad: bool
    ) -> Slot:
        self._live.append(rows := Rows(first, first + steps * width, last_reader))
        self.value_rows = max(self.value_rows, rows.end)
        slot = Slot(self.tiling, steps, width, first, width, chunked=self.chunked and steps > 1)
        if not requires_grad:
            return slot
        self.gradient_rows += steps * width
        return replace(slot, gradient=replace(slot, offset=-self.gradient_rows))

    def table(self, entries: ArrayLike) -> Table:
        values = np.asarray(entries, np.float64)
        table = Table(len(self.tables) // values.itemsize, values.size)
        self.tables += values.tobytes()
        return table

    def matrix(self, stage: Stage, name: str, gate: int = 0, gates: int = 1) -> Matrix:
        """A parameter, or one gate's rows of it. Of a kernel, the first tap."""
        block = stage.parameters[name]
        height, stride = block.shape[0] // gates, block.size // block.shape[0]
        columns = block.shape[-1] if len(block.shape) > 1 else 1
        offset = block.offset + gate * height * stride
        matrix = Matrix(self.tiling, offset, height, columns, stride, fixed=block.fixed)
        if self.tiling.narrow:
            return self.preloaded.setdefault(matrix, replace(matrix, index=len(self.preloaded)))
        return matrix

    def affine(
        self, stage: Stage, x: Slot, suffix: str = "", gate: int = 0, gates: int = 1
    ) -> Affine:
        weight, bias = self.matrix(stage, f"weight{suffix}", gate, gates), f"bias{suffix}"
        has_bias = bias in stage.parameters
        return Affine(x, weight, self.matrix(stage, bias, gate, gates) if has_bias else None)
