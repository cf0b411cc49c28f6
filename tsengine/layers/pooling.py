"""Pooling along time, as torch's. A remainder at the end is discarded."""

from dataclasses import dataclass

from tsengine.layers.limits import MAX_WINDOW
from tsengine.layers.sliding import Padding, Sliding


@dataclass(frozen=True)
class Pool(Sliding):
    """`stride` is `size` unless it is given."""

    size: int
    stride: int | None = None
    padding: Padding = 0

    def __post_init__(self) -> None:
        self._whole("size", 1, MAX_WINDOW)
        if self.stride is None:
            object.__setattr__(self, "stride", self.size)
        self._whole("stride", 1, MAX_WINDOW)
        self._settle_padding(self.padding, most=self.size - 1)

    @property
    def receptive_field(self) -> int:
        return self.size

    @property
    def output_stride(self) -> int:
        return self.stride or self.size


@dataclass(frozen=True)
class MaxPool(Pool):
    """Padding never wins."""


@dataclass(frozen=True)
class AvgPool(Pool):
    """Padding counts as zeros. After a convolution, its own `pool` is faster."""
