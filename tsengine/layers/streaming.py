"""Stages that keep values from one step of a rollout to later ones. Only passes make them."""

from dataclasses import dataclass

from tsengine.layers.base import Layer, Shape, Shapes


@dataclass(frozen=True, repr=False)
class RingBuffer(Layer):
    """Keeps what its input, of one step, was at the `length` latest times. `Taps` reads it."""

    length: int

    def output(self, inputs: Shapes) -> Shape:
        return Shape(self.length, inputs[0].width)


@dataclass(frozen=True, repr=False)
class Taps(Layer):
    """`steps` steps of a `RingBuffer`, `stride` apart, from the one that is `lag` old onward."""

    lag: int
    stride: int
    steps: int

    def output(self, inputs: Shapes) -> Shape:
        return Shape(self.steps, inputs[0].width)
