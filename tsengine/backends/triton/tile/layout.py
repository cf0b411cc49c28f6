"""Allocates scratch and registers to the stages of a graph, as they are built."""

import math
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tsengine.backends.triton.language import padded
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
        self.registers: list[int] = []  # the rows of each
        self.gradient_registers: list[Slot] = []
        self.preloaded: dict[Hashable, Any] = {}  # the products whose weights the tile holds
        self.tables = b""
        self._live: list[Rows] = []

    def start_stage(self, usage: Usage) -> None:
        """Without a backward pass, rows that no later stage reads are free again."""
        self.usage = usage
        if not self.backward:
            self._live = [rows for rows in self._live if rows.last_reader >= usage.position]

    def lasting(self, steps: int, width: int, requires_grad: bool = False) -> Slot:
        """A slot in scratch that keeps its values from one pass through the graph to the next."""
        return self._place(self.value_rows, steps, width, math.inf, requires_grad)

    def stored(self, steps: int, width: int, requires_grad: bool = False) -> Slot:
        """A slot in scratch that lives as long as this stage's output, in the first gap."""
        first = 0
        for rows in sorted(self._live):
            if first + steps * width <= rows.first:
                break
            first = rows.end
        return self._place(first, steps, width, self.usage.last_reader, requires_grad)

    def in_registers(self, steps: int, width: int, requires_grad: bool = False) -> Slot:
        slot = Slot(self.tiling, steps, width, None, width, register=len(self.registers))
        self.registers += [padded(width)] * steps
        if not requires_grad:
            return slot
        self.gradient_registers.append(gradient := self.in_registers(steps, width))
        return replace(slot, gradient=gradient)

    def fits_registers(self, steps: int) -> bool:
        return self.tiling.unrolled or (steps == 1 and not self.backward)

    def output(self, stage: Stage, stored: bool = False) -> Slot:
        """For a stage's result, which stays in registers unless something must load it."""
        steps, width, _ = stage.output
        stored = stored or self.usage.loaded or not self.fits_registers(steps)
        return (self.stored if stored else self.in_registers)(
            steps, width, self.usage.requires_grad
        )

    def saved(self, steps: int, width: int) -> Slot:
        """For what only this stage's backward pass reads. Without one, writes do nothing."""
        if not self.usage.requires_grad:
            return Slot(self.tiling, steps, width, None, width)
        return (self.in_registers if self.tiling.unrolled else self.stored)(steps, width)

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
