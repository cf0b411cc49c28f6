"""Layers that remove the time axis."""

from dataclasses import dataclass

from tsengine.layers.base import Layer, Shape


@dataclass(frozen=True)
class OverTime(Layer):
    needs_time = True

    def output(self, x: Shape, window: Shape) -> Shape:
        return Shape(1, x.width, flat=True)

    def steps_read(self, x: Shape, wanted: int) -> int:
        return x.steps


@dataclass(frozen=True)
class Flatten(OverTime):
    """All steps side by side; `channels_first` gives the order of a flattened torch Conv1d."""

    channels_first: bool = False

    needs_window = True

    def __post_init__(self) -> None:
        self._one_of("channels_first", (True, False))

    def output(self, x: Shape, window: Shape) -> Shape:
        return Shape(1, x.size, flat=True)


@dataclass(frozen=True)
class Last(OverTime):
    """The newest step."""


@dataclass(frozen=True)
class Mean(OverTime):
    """The mean of all steps."""

    needs_window = True
