"""A list of layers that grows at random, and knows the shape of each layer's output."""

from dataclasses import replace

from tsengine import layers
from tsengine.layers.activate import ACTIVATIONS
from tsengine.layers.base import Shape
from tsengine.layers.builder import GraphBuilder

#: On both sides of each register block and vector width.
WIDTHS = [1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17, 33]
SMOOTH = ("tanh", "sigmoid", "gelu", "gelu_tanh", "silu", "elu", "softplus", None)


class Sketch:
    """A value is "input", "future" or a layer's position. A `smooth` graph has no kink for
    rounding to land either side of, and one that can `carry` its state never reads a window."""

    def __init__(self, rng, window, roles, future_steps, carry, smooth):
        self.rng, self.carry, self.smooth = rng, carry, smooth
        self.layers, self.trunk = [], ["input"]  # the values that later blocks may read
        targets, known = (
            [channel for channel, role in enumerate(roles) if role == wanted]
            for wanted in ("target", "future")
        )
        self._shapes = {"input": Shape(window, len(roles))}
        self._shapes["future"] = Shape(future_steps, len(known))
        self._builder = GraphBuilder(self._shapes["input"], targets, known, future_steps)

    def add(self, layer, *inputs):
        """Spells its inputs in any way, and may name it or freeze its weights."""
        position, wiring = len(self.layers), {}
        if inputs and (inputs != (position - 1,) or self.chance(0.3)):
            wiring["inputs"] = [self.reference(x) for x in inputs]
        if self.chance(0.3):
            wiring["name"] = f"layer {position}"
        if layer.tied_to is None and self.chance(0.12):
            wiring["frozen"] = self.pick(True, self._some_weights(layer))
        self.layers.append(replace(layer, **wiring))
        self._builder.append(self.layers[-1])
        self._shapes[position] = self._builder.shape(self._builder.layer_outputs[-1])
        return position

    def chain(self, x, *chain):
        for layer in chain:
            x = self.add(layer, x)
        return x

    def reference(self, x):
        if isinstance(x, str):
            return x
        return self.layers[x].name or self.pick(x, x - len(self.layers))

    def shape(self, x):
        return self._shapes[x]

    def pick(self, *choices):
        return self.rng.choice(choices)

    def chance(self, probability):
        return self.rng.random() < probability

    def width(self):
        return self.pick(*WIDTHS)

    def activation(self):
        return self.pick(*SMOOTH) if self.smooth else self.pick(*["relu"] * 5, None, *ACTIVATIONS)

    def kinked(self, *choices):
        """These choices, unless the graph is smooth."""
        return () if self.smooth else choices

    def axis(self, x):
        return "width" if self.carry or self.shape(x).flat else self.pick("time", "width")

    def _some_weights(self, layer):
        if isinstance(layer, layers.Dense | layers.Conv1d):
            return [self.pick("weight", "bias" if layer.bias else "weight")]
        if isinstance(layer, layers.RNN | layers.GRU | layers.LSTM):
            return [self.pick("weight_ih", "weight_hh")]
        return True
