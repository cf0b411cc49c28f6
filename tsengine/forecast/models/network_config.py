"""A network member of an ensemble, before it is trained."""

from dataclasses import dataclass
from typing import Literal

from tsengine import layers
from tsengine.engine import Network
from tsengine.forecast.settings import Point
from tsengine.layers.architecture import Role


@dataclass(frozen=True)
class NetworkConfig:
    body: str
    window: int
    head: int  # the steps that one pass gives
    units: int = 64
    depth: int = 2
    lag: int = 1  # it learns a correction to the value this far back; with 0, to the window's mean
    point: Point = "median"
    inputs: int = 0  # the channels beside the values
    unroll: int | None = None
    #: What a row is divided by: its typical change, its spread about its mean, or nothing.
    unit: Literal["change", "spread", "none"] = "change"
    by_level: float = 0.0  # moves the unit towards the row's level, as in a percentage error
    log: bool = False  # of the rows that are positive
    adjust: bool = False  # for the season

    def build(self) -> Network:
        """A start that forecasts the naive baseline, as `zero_head` leaves it."""
        # Without a lag, windows are often all zero, and their own spread says nothing.
        normalize = layers.Normalize(self.lag) if self.lag else layers.Normalize(epsilon=1.0)
        skips = [layers.LinearSkip()] if self.body == "linear" or self.units > 16 else []
        chain = [normalize, *self._body(), layers.Dense(self.head), *skips]
        chain += (
            [layers.Skip(self.lag), layers.Denormalize()] if self.lag else [layers.Denormalize()]
        )
        roles: list[Role] = ["target", "future"]
        return Network(self.window, chain, roles=roles[:1] + roles[1:] * self.inputs)

    def zero_head(self, network: Network) -> None:
        for block in network.layer_weights(len(self._body()) + 1).values():
            block.zero_()

    def _body(self) -> list[layers.Layer]:
        if self.body == "linear":
            return [layers.Last()]
        if self.body == "mlp":
            return [layers.Flatten(), *[layers.Dense(self.units, "relu")] * self.depth]
        if self.body == "cnn":
            # The padding makes the length even, so that pooling discards nothing.
            padding = (2 + self.window % 2, 0)
            conv = layers.Conv1d(max(4, self.units // 4), 3, "relu", padding, pool=2)
            return [conv, layers.Flatten(), layers.Dense(self.units, "relu")]
        cell = {"rnn": layers.RNN, "gru": layers.GRU, "lstm": layers.LSTM}[self.body]
        return [cell(self.units), layers.Last()]
