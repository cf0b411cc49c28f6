"""A sequence of layers, with each one's input and output shape and the offsets of its weights."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tsengine.errors import InputError, check_int
from tsengine.layers.base import Layer, ParameterSpec, Shape
from tsengine.layers.limits import MAX_WIDTH
from tsengine.layers.scaling import Inverse, Scaling

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Stage:
    """A layer of a chain, with its shapes and weight offsets."""

    layer: Layer
    input: Shape
    output: Shape
    parameters: dict[str, ParameterSpec]
    offsets: dict[str, int]  # where each parameter starts in a model's row of weights

    def weights(self, weights: "Tensor") -> dict[str, "Tensor"]:
        """Its parameters as views of `weights` [models, parameters], each [models, *shape]."""
        return {
            name: weights.narrow(1, self.offsets[name], block.size).unflatten(1, block.shape)
            for name, block in self.parameters.items()
        }


class Chain:
    """What a backend runs: `layers` on inputs of [steps, channels].

    `targets` lists the channels that the output forecasts, and may be empty if no layer needs it.
    """

    def __init__(
        self, steps: int, channels: int, layers: Sequence[Layer], targets: Sequence[int] = ()
    ) -> None:
        self.input = Shape(steps, check_int("channels", channels, 1, MAX_WIDTH))
        self.targets = tuple(targets)
        self.stages: list[Stage] = []
        self.output = self.input
        self.parameter_count = 0
        for layer in layers:
            self._append(layer)
        self.state_size = sum(layer.state_size for layer in layers)
        blocks = [block for stage in self.stages for block in stage.parameters.values()]
        #: Fixed weights come first in the row, since only scalings have them.
        self.fixed_count = sum(block.size for block in blocks if block.fixed)
        self.open_scalings = _open_scalings(layers)

    def _append(self, layer: Layer) -> None:
        x = self.output
        if layer.needs_time and x.flat:
            raise InputError(f"{layer} needs a time axis, which an earlier layer has removed")
        self.output = layer.output(x, self.input)
        parameters = layer.parameters(x, self.input)
        offsets = {}
        for name, block in parameters.items():
            offsets[name] = self.parameter_count
            self.parameter_count += block.size
        self.stages.append(Stage(layer, x, self.output, parameters, offsets))

    def output_size(self, count: int) -> tuple[int, ...]:
        """The size of the tensor that holds `count` outputs."""
        steps, width, flat = self.output
        return (count, width) if flat else (count, steps, width)

    def warn_of_unused_steps(self) -> None:
        """Warns the caller's caller if pooling drops the newest steps of the input."""
        wanted = self.output.steps
        for stage in reversed(self.stages):
            wanted = stage.layer.steps_used(stage.input, wanted)
        if unused := self.input.steps - wanted:
            warnings.warn(
                f"pooling discards a remainder, so the newest {unused} of the {self.input.steps} "
                "inputs have no effect on the output: change the window, the padding or the pool",
                stacklevel=3,
            )


def head_position(layers: Sequence[Layer]) -> int:
    """The position of the head: the trailing layers that treat each step by itself."""
    head = len(layers)
    while head and layers[head - 1].per_step:
        head -= 1
    return head


def _open_scalings(layers: Sequence[Layer]) -> list[Layer]:
    """The scalings that no inverse has undone by the end."""
    opened: list[Layer] = []
    for position, layer in enumerate(layers):
        if isinstance(layer, Scaling):
            if len(opened) != position:
                raise InputError(f"{layer} scales the window, so it must come before other layers")
            opened.append(layer)
        elif isinstance(layer, Inverse) and not (opened and isinstance(opened.pop(), layer.undoes)):
            raise InputError(
                f"{layer} undoes {layer.undoes.__name__}, which must be the last open scaling"
            )
    return opened
