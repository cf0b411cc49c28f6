"""A gather in registers."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import triton.language as tl

from tsengine import layers
from tsengine.backends.triton.language import Constant, constant, device
from tsengine.backends.triton.layers.base import Layer
from tsengine.backends.triton.tile import Layout, Slot, Tile, Tiling
from tsengine.backends.triton.tile.rows import row, with_row
from tsengine.layers.gather import ZEROS
from tsengine.layers.stages import Stage

_MOST_VALUES = 64  # that are moved one by one, each in code of its own
_MOST_WIDTH = 128


@constant
class Move(Constant):
    """From some rows of one step to some of another. Without any, it moves the whole step."""

    x: Slot
    sources: tuple[int, ...]
    destinations: tuple[int, ...]

    @device
    def forward(self, tile: Tile, y: tl.tensor) -> tl.tensor:
        x = self.x.read(tile, 0)
        if len(self.sources) == 0:
            y = x
        for i in tl.static_range(len(self.sources)):
            y = with_row(y, self.destinations[i], row(x, self.sources[i]))
        return y

    @device
    def backward(self, tile: Tile, dy: tl.tensor) -> Tile:
        dx = self.x.zeros() if len(self.sources) > 0 else dy
        for i in tl.static_range(len(self.sources)):
            dx = with_row(dx, self.sources[i], dx + row(dy, self.destinations[i]))
        return self.x.add_gradient(tile, 0, dx)


@constant
class Shuffle(Layer):
    moves: tuple[tuple[Move, ...], ...]  # into each step

    @classmethod
    def serves(cls, stage: Stage, tiling: Tiling) -> bool:
        """In a wide tile a step's rows lie in different threads, so it must not be taken apart."""
        if not (tiling.unrolled or stage.output.steps == 1):
            return False
        if max(x.width for x in (*stage.inputs, stage.output)) > _MOST_WIDTH:
            return False
        if stage.output.size > _MOST_VALUES and not _takes_whole_steps(stage):
            return False
        single_rows = tiling.unrolled and all(x.width == 1 for x in stage.inputs)
        return tiling.narrow or single_rows or _takes_whole_steps(stage)

    @classmethod
    def build(cls, stage: Stage, inputs: Sequence[Slot], layout: Layout) -> Self:
        whole, steps = _takes_whole_steps(stage), []
        for picks in _picks(stage):
            pairs: dict[Slot, list[tuple[int, int]]] = {}
            for destination, (number, position) in enumerate(picks):
                if number != ZEROS:
                    step, source = divmod(position, inputs[number].width)
                    x = inputs[number].view(step, steps=1)
                    pairs.setdefault(x, []).extend([] if whole else [(source, destination)])
            steps.append(
                tuple(
                    Move(x, *(zip(*rows, strict=True) if rows else ((), ())))
                    for x, rows in pairs.items()
                )
            )
        return cls(layout.output(stage), tuple(steps))

    @device
    def forward(self, tile: Tile) -> Tile:
        for step in tl.static_range(len(self.moves)):
            y = self.y.zeros()
            for i in tl.static_range(len(self.moves[step])):
                y = self.moves[step][i].forward(tile, y)
            tile = self.y.write(tile, step, y)
        return tile

    @device
    def backward(self, tile: Tile) -> Tile:
        for step in tl.static_range(len(self.moves)):
            for i in tl.static_range(len(self.moves[step])):
                tile = self.moves[step][i].backward(tile, self.y.gradient.read(tile, step))
        return tile


def _picks(stage: Stage) -> list[list[list[int]]]:
    """For each row of each step, the input that it comes from and its position there."""
    assert isinstance(stage.layer, layers.Gather)
    picks: list[list[list[int]]] = np.moveaxis(
        stage.layer.index.reshape(2, *stage.output[:2]), 0, 2
    ).tolist()
    return picks


def _takes_whole_steps(stage: Stage) -> bool:
    width = stage.output.width

    def is_whole(picks: list[list[int]]) -> bool:
        number, first = picks[0]
        if number == ZEROS:
            return all(other == ZEROS for other, _ in picks)
        run = [[number, first + offset] for offset in range(width)]
        return stage.inputs[number].width == width and first % width == 0 and picks == run

    return all(map(is_whole, _picks(stage)))
