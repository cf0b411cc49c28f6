from dataclasses import replace
from functools import partial

from tsengine.importers.flow import Filled, Flow
from tsengine.importers.handlers.table import reads
from tsengine.layers import Activate, Conv1d, Dense, Flatten, Last
from tsengine.layers.base import LEAK, Activation


def activate(activation: Activation, x: Flow) -> Flow:
    """Fused into the layer before where that has room, or else as a layer of its own."""
    position = x.last_besides(Flatten, Last)
    if position is not None:
        before = x.layers[position]
        layer = before.layer
        pooled = isinstance(layer, Conv1d) and layer.pool > 1
        if isinstance(layer, Dense | Conv1d) and layer.activation is None and not pooled:
            fused = replace(layer, activation=activation)
            return x.with_layer(position, replace(before, layer=fused))
    return x.then(Filled(Activate(activation)))


@reads("leaky_relu")
def leaky_relu(x: Flow, negative_slope: float = LEAK) -> Flow:
    if negative_slope == LEAK:  # the only slope that a fused activation has
        return activate("leaky_relu", x)
    return x.then(Filled(Activate("leaky_relu", negative_slope)))


@reads("gelu")
def gelu(x: Flow, approximate: str = "none") -> Flow:
    return activate("gelu_tanh" if approximate == "tanh" else "gelu", x)


reads("relu")(partial(activate, "relu"))
reads("tanh")(partial(activate, "tanh"))
reads("sigmoid")(partial(activate, "sigmoid"))
reads("silu")(partial(activate, "silu"))
