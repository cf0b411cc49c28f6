"""Skip connections from the input window to the forecast. They see the window as it is scaled."""

from dataclasses import dataclass

from tsengine.errors import InputError
from tsengine.layers.base import Layer, ParameterSpec, Shape


class SkipConnection(Layer):
    needs_window = True

    def output(self, x: Shape, window: Shape) -> Shape:
        if not x.flat:
            raise InputError(f"{self} adds to one forecast: put Flatten, Last or Mean before it")
        return x


@dataclass(frozen=True)
class Skip(SkipConnection):
    """Adds each target's value from `lag` steps before the forecast, to [batch, outputs].

    If the head forecasts more than `lag` steps, the last `lag` values repeat, as in seasonal naive.

    >>> te.Network(3, [te.layers.Last(), Skip(3)])(torch.tensor([[1.0, 2.0, 4.0]])).tolist()
    [[5.0]]
    """

    lag: int = 1

    needs_targets = True

    def __post_init__(self) -> None:
        self._check_int("lag", 1)

    def output(self, x: Shape, window: Shape) -> Shape:
        if self.lag > window.steps:
            raise InputError(f"{self} reaches past the window of {window.steps}")
        return super().output(x, window)


class LinearSkip(SkipConnection):
    """Adds a linear map of the whole window to [batch, outputs]. It is initialised to zero."""

    def parameters(self, x: Shape, window: Shape) -> dict[str, ParameterSpec]:
        return {"weight": ParameterSpec((x.width, window.size))}
