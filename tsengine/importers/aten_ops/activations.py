from tsengine.importers.traced_value import TracedValue
from tsengine.layers import Activate, Conv1d, Dense, Flatten, Last
from tsengine.layers.activate import LEAKY_RELU_SLOPE, Activation


def activate(activation: Activation, x: TracedValue) -> TracedValue:
    """Fused into the preceding `Dense` or `Conv1d` if possible, or else a layer of its own."""
    position = len(x.layers) - 1
    while position >= 0 and isinstance(x.layers[position].layer, Flatten | Last):
        position -= 1
    layer = x.layers[position].layer if position >= 0 else None
    pooled = isinstance(layer, Conv1d) and layer.pool > 1
    if isinstance(layer, Dense | Conv1d) and layer.activation is None and not pooled:
        return x.with_options(position, activation=activation)
    return x.then(Activate(activation))


def leaky_relu(x: TracedValue, negative_slope: float = LEAKY_RELU_SLOPE) -> TracedValue:
    if negative_slope == LEAKY_RELU_SLOPE:  # the only slope that a fused activation has
        return activate("leaky_relu", x)
    return x.then(Activate("leaky_relu", negative_slope))


def gelu(x: TracedValue, approximate: str = "none") -> TracedValue:
    return activate("gelu_tanh" if approximate == "tanh" else "gelu", x)
