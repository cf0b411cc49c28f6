from typing import TYPE_CHECKING, Literal

from tsengine.layers.activate import ACTIVATIONS, Activation, activated
from tsengine.layers.base import Parameters, Shape, Shapes, layer, weight_and_bias
from tsengine.layers.limits import MAX_WIDTH, MAX_WINDOW
from tsengine.layers.pooling import AvgPool
from tsengine.layers.sliding import Padding, Sliding

if TYPE_CHECKING:
    from tsengine.layers.builder import GraphBuilder


@layer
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

    def check_options(self) -> None:
        self._check_int("filters", 1, MAX_WIDTH)
        for name in ("kernel", "pool", "dilation", "stride"):
            self._check_int(name, 1, MAX_WINDOW)
        self._check_choice("activation", ACTIVATIONS)
        self._check_choice("bias", (True, False))
        causal = ((self.kernel - 1) * self.dilation, 0)
        self._set_padding(causal if self.padding == "causal" else self.padding)

    @property
    def taps(self) -> range:
        return range(0, self.kernel * self.dilation, self.dilation)

    @property
    def receptive_field(self) -> int:
        return (self.kernel - 1) * self.dilation + (self.pool - 1) * self.stride + 1

    @property
    def output_stride(self) -> int:
        return self.pool * self.stride

    def lower(self, graph: "GraphBuilder", *sources: int) -> int:
        self.output([graph.shape(x) for x in sources])  # so that an error names the whole layer
        linear = super(Conv1d, self.with_options(activation=None, pool=1)).lower(graph, *sources)
        y = activated(graph, linear, self.activation)
        return graph.add(AvgPool(self.pool), y) if self.pool > 1 else y

    def output(self, inputs: Shapes) -> Shape:
        return super().output(inputs)._replace(width=self.filters)

    def parameters(self, inputs: Shapes) -> Parameters:
        return weight_and_bias((self.filters, self.kernel, inputs[0].width), self.bias)

    def multiply_adds(self, inputs: Shapes) -> int:
        x, positions = inputs[0], self.output(inputs).steps * self.pool
        return self.unpadded_taps(x.steps, positions, self.stride) * self.filters * x.width
