"""The architectures and training settings of the built-in networks."""

from functools import lru_cache
from typing import Annotated, Literal

from msgspec import Meta, Struct, field
from torch import Tensor

from tsengine import layers
from tsengine.engine import Network
from tsengine.forecast.models import graph_bodies
from tsengine.forecast.settings import Point
from tsengine.layers.architecture import Role

#: What a row is divided by: its mean absolute change, its standard deviation, or nothing.
Scaling = Literal["change", "spread", "none"]


class TrainConfig(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    copies: int  # initialised independently; their forecasts are averaged
    steps: int
    batch_size: int
    lr: float
    weight_decay: float = 0.0  # AdamW's, for a tabular network


class NetworkConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """A field's `name=` is its key in saved files."""

    kind: str = field(name="body")
    window: int
    outputs: int = field(name="head")  # the steps that one forward pass gives
    units: int = 64
    depth: int = 2
    lag: int = 1  # it learns a residual to the value this far back; with 0, to the window's mean
    point: Point = "median"
    inputs: int = 0  # the channels beside the target
    unroll: int | None = None
    scaling: Scaling = field(name="unit", default="change")
    #: Moves the scale towards the row's level, so that the loss is more like a percentage error.
    level_power: Annotated[float, Meta(ge=0, le=1)] = field(name="by_level", default=0.0)
    log: bool = False  # applies to the rows that are positive
    deseasonalize: bool = field(name="adjust", default=False)

    def build(self) -> Network:
        # Without a lag, windows are often all zero, and their own deviation says nothing.
        normalize = layers.Normalize(self.lag) if self.lag else layers.Normalize(epsilon=1.0)
        skips: list[layers.Layer] = [layers.Skip(self.lag)] if self.lag else []
        if self.kind in ("linear", "tcn") or (self.units > 16 and self.kind != "dlinear"):
            skips.insert(0, layers.LinearSkip())
        stack = [normalize, *self._body(), layers.Dense(self.outputs), *skips, layers.Denormalize()]
        roles: list[Role] = ["target", "future"]
        return Network(self.window, stack, roles=roles[:1] + roles[1:] * self.inputs)

    def initialize(self, seeds: Tensor) -> Network:
        """A model for each seed. Its output layer is zero, so it starts as the naive forecast."""
        network = _template(self).repeat(len(seeds), seed=seeds)
        for block in network.layer_weights(len(self._body()) + 1).values():
            block.zero_()
        return network

    def _body(self) -> list[layers.Layer]:
        if self.kind == "linear":
            return [layers.Last()]
        if self.kind == "mlp":
            return [layers.Flatten(), *[layers.Dense(self.units, "relu")] * self.depth]
        if self.kind == "cnn":
            # The padding makes the length even, so that pooling discards nothing.
            padding = (2 + self.window % 2, 0)
            conv = layers.Conv1d(max(4, self.units // 4), 3, "relu", padding, pool=2)
            return [conv, layers.Flatten(), layers.Dense(self.units, "relu")]
        if self.kind == "dlinear":
            return graph_bodies.dlinear()
        if self.kind == "tcn":
            return graph_bodies.tcn(self.window, 1 + self.inputs, max(4, self.units // 4))
        if self.kind == "nbeats":
            return graph_bodies.nbeats(self.window, self.inputs, self.units, self.depth)
        cell = {"rnn": layers.RNN, "gru": layers.GRU, "lstm": layers.LSTM}[self.kind]
        return [cell(self.units), layers.Last()]


#: Only to be repeated, as its callers share it.
_template = lru_cache(maxsize=32)(NetworkConfig.build)
