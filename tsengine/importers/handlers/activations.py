from dataclasses import replace
from functools import partial

from tsengine.importers.handlers.registry import reads
from tsengine.importers.traced_value import TracedValue, WeightedLayer
from tsengine.layers import Activate, Conv1d, Dense, Flatten, Last
from tsengine.layers.base import LEAKY_RELU_SLOPE, Activation


def activate(activation: Activation, x: TracedValue) -> TracedValue:
    """Fused into the layer before where that has room, or else as a layer of its own."""
    position = x.last_besides(Flatten, Last)
    if position is not None:
        before = x.layers[position]
        layer = before.layer
        pooled = isinstance(layer, Conv1d) and layer.pool > 1
        if isinstance(layer, Dense | Conv1d) and layer.activation is None and not pooled:
            fused = replace(layer, activation=activation)
            return x.with_layer(position, replace(before, layer=fused))
    return x.then(WeightedLayer(Activate(activation)))


@reads("leaky_relu")
def leaky_relu(x: TracedValue, negative_slope: float = LEAKY_RELU_SLOPE) -> TracedValue:
    if negative_slope == LEAKY_RELU_SLOPE:  # the only slope that a fused activation has
        return activate("leaky_relu", x)
    return x.then(WeightedLayer(Activate("leaky_relu", negative_slope)))


@reads("gelu")
def gelu(x: TracedValue, approximate: str = "none") -> TracedValue:
    return activate("gelu_tanh" if approximate == "tanh" else "gelu", x)


reads("relu")(partial(activate, "relu"))
reads("tanh")(partial(activate, "tanh"))
reads("sigmoid")(partial(activate, "sigmoid"))
reads("silu")(partial(activate, "silu"))
