from dataclasses import replace
from functools import partial

import torch

from tsengine.importers.flow import Filled, Flow
from tsengine.importers.handlers.table import reads
from tsengine.layers import Conv1d, Dense, Flatten, Last
from tsengine.layers.base import Activation


def activate(activation: Activation, x: Flow) -> Flow:
    """Fused into the layer before where that has room, or else on an identity layer."""
    position = x.last_besides(Flatten, Last)
    if position is not None:
        before = x.layers[position]
        layer = before.layer
        pooled = isinstance(layer, Conv1d) and layer.pool > 1
        if isinstance(layer, Dense | Conv1d) and layer.activation is None and not pooled:
            fused = replace(layer, activation=activation)
            return x.with_layer(position, replace(before, layer=fused))
    width = x.shape.width
    identity = {"weight": torch.eye(width, device=x.index.device)}
    return x.then(Filled(Dense(width, activation, bias=False), identity, "identity"))


reads("relu")(partial(activate, "relu"))
reads("tanh")(partial(activate, "tanh"))
reads("sigmoid")(partial(activate, "sigmoid"))
