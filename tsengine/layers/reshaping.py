"""Layers that select, reorder or join values. Each is a `Gather`."""

from typing import TYPE_CHECKING, Literal

import numpy as np

from tsengine.errors import InputError
from tsengine.layers.base import AXES, AlongAxis, Axis, Layer, Shape, layer
from tsengine.layers.gather import ZEROS, Gather, Index, identity_index
from tsengine.layers.limits import MAX_LAYERS, MAX_VALUES, MAX_WINDOW

if TYPE_CHECKING:
    from tsengine.layers.builder import GraphBuilder

_NUMPY_PADDING = {"edge": "edge", "reflect": "reflect", "circular": "wrap"}


class Rearrangement(Layer):
    def rearrange(self, *inputs: Index) -> Index:
        """Does to the last two axes of these arrays what the layer does to its inputs."""
        raise NotImplementedError

    def is_flat(self, *inputs: Shape) -> bool:
        return False

    def lower(self, graph: "GraphBuilder", *sources: int) -> int:
        shapes = [graph.shape(x) for x in sources]
        graph.count_rearranged(sum(x.size for x in shapes))
        index = self.rearrange(*(identity_index(x, number) for number, x in enumerate(shapes)))
        if index.size == 0:
            raise InputError(f"{self} leaves nothing of its input of {shapes[0]}")
        graph.count_rearranged(max(0, index[0].size - sum(x.size for x in shapes)))
        return graph.add(Gather.of(index, self.is_flat(*shapes)), *sources)


@layer
class Flatten(Rearrangement):
    """[batch, steps, width] -> [batch, steps * width].

    `channels_first` gives the order of a flattened torch Conv1d output.

    >>> te.Network(7, [Flatten()])(torch.zeros(32, 7, 1)).shape
    torch.Size([32, 7])
    """

    channels_first: bool = False

    needs_time = True

    def check_options(self) -> None:
        self._check_choice("channels_first", (True, False))

    def lower(self, graph: "GraphBuilder", *sources: int) -> int:
        (x,) = sources
        ordered = Transpose().lower(graph, x) if self.channels_first else x
        return graph.add(Gather.view(0, Shape(1, graph.shape(x).size, flat=True)), ordered)


@layer
class Last(Layer):
    """The last step: [batch, steps, width] -> [batch, width]."""

    needs_time = True
    needs_window = False

    def lower(self, graph: "GraphBuilder", *sources: int) -> int:
        x = graph.shape(sources[0])
        return graph.add(Gather.view(x.size - x.width, Shape(1, x.width, flat=True)), *sources)


@layer
class Reshape(Layer):
    """The same values in the same order, as [batch, steps, width].

    >>> te.Network(6, [Reshape(2, 3)])(torch.zeros(32, 6)).shape
    torch.Size([32, 2, 3])
    """

    steps: int
    width: int

    def check_options(self) -> None:
        self._check_int("steps", 1, MAX_VALUES)
        self._check_int("width", 1, MAX_VALUES)

    def lower(self, graph: "GraphBuilder", *sources: int) -> int:
        x, y = graph.shape(sources[0]), Shape(self.steps, self.width)
        if x.size != y.size:
            raise InputError(f"{self} needs {y.size} values, got {x}")
        return graph.add(Gather.view(0, y), *sources)


@layer
class Transpose(Rearrangement):
    """[batch, steps, width] -> [batch, width, steps]. A `Dense` after it works along time.

    >>> te.Network(7, [Transpose()], channels=2)(torch.zeros(32, 7, 2)).shape
    torch.Size([32, 2, 7])
    """

    def rearrange(self, *inputs: Index) -> Index:
        return inputs[0].swapaxes(1, 2)


@layer
class Slice(Rearrangement, AlongAxis):
    """`x[start:stop:step]` along "time" or "width", as in Python. `Slice(step=-1)` flips time.

    >>> te.Network(3, [Slice(-2)])(torch.tensor([[1.0, 2.0, 4.0]])).tolist()
    [[[2.0], [4.0]]]
    """

    start: int | None = None
    stop: int | None = None
    step: int | None = None
    axis: Axis = "time"

    def check_options(self) -> None:
        for name in ("start", "stop", "step"):
            if getattr(self, name) is not None:
                self._check_int(name, -MAX_VALUES, MAX_VALUES)
        if self.step == 0:
            raise InputError("Slice's step must not be zero")
        self._check_choice("axis", AXES)

    def rearrange(self, *inputs: Index) -> Index:
        part = slice(self.start, self.stop, self.step)
        return inputs[0][:, part] if self.axis == "time" else inputs[0][:, :, part]

    def is_flat(self, *inputs: Shape) -> bool:
        return inputs[0].flat


@layer
class Pad(Rearrangement):
    """Adds steps `before` and `after`: "zeros", the "edge" value, "reflect" or "circular".

    >>> te.Network(2, [Pad(1, 0, "edge")])(torch.tensor([[1.0, 2.0]])).tolist()
    [[[1.0], [1.0], [2.0]]]
    """

    before: int
    after: int = 0
    mode: Literal["zeros", "edge", "reflect", "circular"] = "zeros"

    needs_time = True

    def check_options(self) -> None:
        self._check_int("before", 0, MAX_WINDOW)
        self._check_int("after", 0, MAX_WINDOW)
        self._check_choice("mode", ("zeros", *_NUMPY_PADDING))

    def lower(self, graph: "GraphBuilder", *sources: int) -> int:
        graph.count_rearranged((self.before + self.after) * graph.shape(sources[0]).width)
        return super().lower(graph, *sources)

    def rearrange(self, *inputs: Index) -> Index:
        pads = ((0, 0), (self.before, self.after), (0, 0))
        if self.mode == "zeros":
            return np.pad(inputs[0], pads, constant_values=ZEROS)
        padded: Index = np.pad(inputs[0], pads, _NUMPY_PADDING[self.mode])  # type: ignore[call-overload]
        return padded


@layer
class Repeat(Rearrangement):
    """The same values at each of `steps`, as Keras's `RepeatVector`.

    >>> te.Network(7, [Last(), Repeat(3)])(torch.zeros(32, 7)).shape
    torch.Size([32, 3, 1])
    """

    steps: int

    def check_options(self) -> None:
        self._check_int("steps", 1, MAX_WINDOW)

    def rearrange(self, *inputs: Index) -> Index:
        _, steps, width = inputs[0].shape
        if steps > 1:
            raise InputError(f"{self} repeats one step, got {steps}: put Last or Flatten before it")
        return np.broadcast_to(inputs[0], (2, self.steps, width))


@layer
class Concatenate(Rearrangement):
    """Joins its `inputs` along "width" or "time".

    >>> join = Concatenate(inputs=["input", -1])
    >>> te.Network(7, [te.layers.Dense(4), join])(torch.zeros(32, 7)).shape
    torch.Size([32, 7, 5])
    """

    axis: Axis = "width"

    arity = range(2, MAX_LAYERS + 1)

    def check_options(self) -> None:
        self._check_choice("axis", AXES)

    @property
    def needs_window(self) -> bool:
        return self.axis == "time"

    def rearrange(self, *inputs: Index) -> Index:
        axis = 1 + AXES.index(self.axis)
        if len({x.shape[3 - axis] for x in inputs}) > 1:
            shapes = ", ".join(str(list(x.shape[1:])) for x in inputs)
            raise InputError(f"the inputs of {self} must match on their other axis, got {shapes}")
        return np.concatenate(inputs, axis)

    def is_flat(self, *inputs: Shape) -> bool:
        return self.axis == "width" and all(x.flat for x in inputs)
