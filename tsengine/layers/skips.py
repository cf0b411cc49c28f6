"""Layers that add to a forecast straight from the window, as the open scalings have left it."""

from dataclasses import dataclass

from tsengine.errors import InputError
from tsengine.layers.base import Layer, Parameter, Shape


@dataclass(frozen=True)
class FromWindow(Layer):
    needs_window = True

    def output(self, x: Shape, window: Shape) -> Shape:
        if not x.flat:
            raise InputError(f"{self} adds to one forecast: put Flatten, Last or Mean before it")
        return x


@dataclass(frozen=True)
class Skip(FromWindow):
    """Adds each target's value from `lag` steps before the forecast.

    A head that gives more than `lag` steps gets the last `lag` values over again, as in the
    seasonal naive forecast.
    """

    lag: int = 1

    needs_targets = True

    def __post_init__(self) -> None:
        self._whole("lag", 1)

    def output(self, x: Shape, window: Shape) -> Shape:
        if self.lag > window.steps:
            raise InputError(f"{self} reaches past the window of {window.steps}")
        return super().output(x, window)


@dataclass(frozen=True)
class LinearSkip(FromWindow):
    """Adds a linear map of the whole window, which starts at zero."""

    def parameters(self, x: Shape, window: Shape) -> dict[str, Parameter]:
        return {"weight": Parameter((x.width, window.size))}
