"""Layers that remove the time axis."""

from dataclasses import dataclass

from tsengine.layers.base import Layer, Shape


class TimeReduction(Layer):
    needs_time = True

    def output(self, x: Shape, window: Shape) -> Shape:
        return Shape(1, x.width, flat=True)

    def steps_used(self, x: Shape, wanted: int) -> int:
        return x.steps


@dataclass(frozen=True)
class Flatten(TimeReduction):
    """[batch, steps, width] -> [batch, steps * width].

    `channels_first` gives the order of a flattened torch Conv1d output.

    >>> te.Network(7, [Flatten()])(torch.zeros(32, 7, 1)).shape
    torch.Size([32, 7])
    """

    channels_first: bool = False

    needs_window = True

    def __post_init__(self) -> None:
        self._check_choice("channels_first", (True, False))

    def output(self, x: Shape, window: Shape) -> Shape:
        return Shape(1, x.size, flat=True)


class Last(TimeReduction):
    """The last step: [batch, steps, width] -> [batch, width]."""


class Mean(TimeReduction):
    """The mean over time: [batch, steps, width] -> [batch, width]."""

    needs_window = True
