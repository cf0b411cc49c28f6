from dataclasses import dataclass

from tsengine.layers.base import ACTIVATIONS, Activation, Layer, Parameter, Shape, weight_and_bias
from tsengine.layers.limits import MAX_WIDTH, MAX_WINDOW


@dataclass(frozen=True)
class Conv1d(Layer):
    """`avg_pool1d(activation(conv1d(x)), pool)` along time, with zeros for padding.

    The weight is stored as [filters, kernel, channels], so that a filter and the steps under it
    lie in the same order.
    """

    filters: int
    kernel: int
    activation: Activation = None
    padding: int = 0
    pool: int = 1
    bias: bool = True

    needs_time = True
    needs_window = True

    def __post_init__(self) -> None:
        self._whole("filters", 1, MAX_WIDTH)
        self._whole("kernel", 1, MAX_WINDOW)
        self._one_of("activation", ACTIVATIONS)
        self._whole("padding", 0, MAX_WINDOW)
        self._whole("pool", 1, MAX_WINDOW)
        self._one_of("bias", (True, False))

    def output(self, x: Shape, window: Shape) -> Shape:
        positions = x.steps + 2 * self.padding - self.kernel + 1
        if positions < self.pool:
            needed = x.steps + self.pool - positions
            raise ValueError(f"{self} needs at least {needed} steps, got {x.steps}")
        return Shape(positions // self.pool, self.filters)

    def parameters(self, x: Shape, window: Shape) -> dict[str, Parameter]:
        return weight_and_bias((self.filters, self.kernel, x.width), self.bias)

    def steps_read(self, x: Shape, wanted: int) -> int:
        reach = wanted * self.pool + self.kernel - 1 - self.padding
        return max(0, min(x.steps, reach))
