"""Pooling along time, as in torch. A remainder at the end is dropped."""

from dataclasses import dataclass

from tsengine.layers.base import Shapes, layer
from tsengine.layers.limits import MAX_WINDOW
from tsengine.layers.sliding import Padding, Sliding


@dataclass(frozen=True, repr=False)
class Pool(Sliding):
    """[batch, steps, width] -> [batch, new steps, width]."""

    size: int
    stride: int | None = None
    padding: Padding = 0

    def check_options(self) -> None:
        self._check_int("size", 1, MAX_WINDOW)
        if self.stride is None:
            self._set("stride", self.size)
        self._check_int("stride", 1, MAX_WINDOW)
        self._set_padding(self.padding, high=self.size - 1)

    @property
    def taps(self) -> range:
        return range(self.size)

    @property
    def output_stride(self) -> int:
        return self.stride or self.size


@layer
class MaxPool(Pool):
    """The maximum of each `size` steps, which ignores padding. `stride` defaults to `size`.

    >>> te.Network(7, [MaxPool(3, stride=2)])(torch.zeros(32, 7, 1)).shape
    torch.Size([32, 3, 1])
    """


@layer
class AvgPool(Pool):
    """As `MaxPool`, but the mean, with zero padding."""

    def multiply_adds(self, inputs: Shapes) -> int:
        x, y = inputs[0], self.output(inputs)
        return self.unpadded_taps(x.steps, y.steps, self.output_stride) * x.width
