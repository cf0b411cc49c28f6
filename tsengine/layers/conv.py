from dataclasses import dataclass
from typing import Literal

from tsengine.layers.base import ACTIVATIONS, Activation, ParameterSpec, Shape, weight_and_bias
from tsengine.layers.limits import MAX_WIDTH, MAX_WINDOW
from tsengine.layers.sliding import Padding, Sliding


@dataclass(frozen=True)
class Conv1d(Sliding):
    """`avg_pool1d(activation(conv1d(x)), pool)` along time: [batch, steps, width] to
    [batch, new steps, filters].

    Padding is zeros. "causal" padding keeps the length, and no step sees a later one. The weight is
    stored as [filters, kernel, channels], in the same order as the input under it.

    >>> te.Network(7, [Conv1d(4, 3, "relu", padding="causal")])(torch.zeros(32, 7, 1)).shape
    torch.Size([32, 7, 4])
    """

    filters: int
    kernel: int
    activation: Activation = None
    padding: Padding | Literal["causal"] = 0
    pool: int = 1
    bias: bool = True
    dilation: int = 1
    stride: int = 1

    def __post_init__(self) -> None:
        self._check_int("filters", 1, MAX_WIDTH)
        for name in ("kernel", "pool", "dilation", "stride"):
            self._check_int(name, 1, MAX_WINDOW)
        self._check_choice("activation", ACTIVATIONS)
        self._check_choice("bias", (True, False))
        causal = ((self.kernel - 1) * self.dilation, 0)
        self._set_padding(causal if self.padding == "causal" else self.padding)

    @property
    def receptive_field(self) -> int:
        return (self.kernel - 1) * self.dilation + (self.pool - 1) * self.stride + 1

    @property
    def output_stride(self) -> int:
        return self.pool * self.stride

    def output(self, x: Shape, window: Shape) -> Shape:
        return super().output(x, window)._replace(width=self.filters)

    def parameters(self, x: Shape, window: Shape) -> dict[str, ParameterSpec]:
        return weight_and_bias((self.filters, self.kernel, x.width), self.bias)
