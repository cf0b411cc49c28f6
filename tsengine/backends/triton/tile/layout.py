"""Allocates scratch and weights to the layers of a graph, as they are built."""

from dataclasses import replace
from typing import NamedTuple

from tsengine.backends.triton.language import IntList
from tsengine.backends.triton.tile.product import Affine, Matrix
from tsengine.backends.triton.tile.slot import Slot
from tsengine.backends.triton.tile.tiling import Tiling
from tsengine.layers.stages import Stage


class Scaled(NamedTuple):
    """A scaled window, with its center and scale."""

    window: Slot
    center: Slot
    scale: Slot


class Layout:
    input: Slot  # the graph's own

    def __init__(self, tiling: Tiling, targets: tuple[int, ...], backward: bool) -> None:
        self.tiling, self.targets, self.backward = tiling, IntList(targets), backward
        self.value_rows = self.gradient_rows = 0
        self.preloaded: dict[Matrix, Matrix] = {}  # each with its index
        self.scalings: list[Scaled] = []
        self.last_only = False  # only the newest step of this layer's output will be read

    @property
    def window(self) -> Slot:
        return self.scalings[-1].window if self.scalings else self.input

    def stored(
        self, steps: int, width: int, chunked: bool = False, requires_grad: bool = False
    ) -> Slot:
        """A slot in scratch, with one for its gradient if it `requires_grad`."""
        slot = Slot(self.tiling, steps, width, self.value_rows, width, chunked=chunked)
        self.value_rows += steps * width
        if not requires_grad:
            return slot
        self.gradient_rows += steps * width
        return replace(slot, gradient=replace(slot, offset=-self.gradient_rows))

    def output(self, steps: int, width: int, chunked: bool = False) -> Slot:
        """For a layer's result, which stays in registers unless something must load it."""
        if self.backward or steps > 1 or not self.tiling.narrow:
            return self.stored(steps, width, chunked, requires_grad=self.backward)
        return Slot(self.tiling, steps, width, None, width)

    def saved(self, steps: int, width: int, chunked: bool = False) -> Slot:
        """For what only the backward pass reads."""
        if self.backward:
            return self.stored(steps, width, chunked)
        return Slot(self.tiling, steps, width, None, width, chunked=chunked)

    def matrix(self, stage: Stage, name: str, gate: int = 0, gates: int = 1) -> Matrix:
        """A parameter, or one gate's rows of it. Of a kernel, the first tap."""
        block = stage.parameters[name]
        height, stride = block.shape[0] // gates, block.size // block.shape[0]
        columns = block.shape[-1] if len(block.shape) > 1 else 1
        offset = stage.offsets[name] + gate * height * stride
        matrix = Matrix(self.tiling, offset, height, columns, stride)
        if self.tiling.narrow:
            return self.preloaded.setdefault(matrix, replace(matrix, index=len(self.preloaded)))
        return matrix

    def affine(
        self, stage: Stage, x: Slot, suffix: str = "", gate: int = 0, gates: int = 1
    ) -> Affine:
        weight, bias = self.matrix(stage, f"weight{suffix}", gate, gates), f"bias{suffix}"
        has_bias = bias in stage.parameters
        return Affine(x, weight, self.matrix(stage, bias, gate, gates) if has_bias else None)
