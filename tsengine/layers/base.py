"""The base class of all layers."""

import math
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Literal, NamedTuple, get_args

from tsengine.errors import check_choice, check_int

Activation = Literal["relu", "tanh", "sigmoid", "leaky_relu", "gelu", "gelu_tanh", "silu", None]
ACTIVATIONS: tuple[Activation, ...] = get_args(Activation)
LEAKY_RELU_SLOPE = 0.01  # the slope of "leaky_relu" below zero, as in torch


class Shape(NamedTuple):
    """The shape of one sequence. A flat shape has no time axis, and counts as one step."""

    steps: int
    width: int
    flat: bool = False

    @property
    def size(self) -> int:
        return self.steps * self.width


@dataclass(frozen=True)
class ParameterSpec:
    """One weight tensor of a layer, initialised uniformly within `init_range` of `init_value`."""

    shape: tuple[int, ...]
    init_range: float = 0.0
    init_value: float | tuple[float, ...] = 0.0
    fixed: bool = False  # its gradient is zero, and `repeat` keeps its value

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Layer:
    """A layer's options and shapes, without weights. Each backend implements it by its name."""

    #: It reads the time axis, so it cannot follow Flatten, Last or Mean.
    needs_time: ClassVar[bool] = False
    #: It reads a whole window at once, so it cannot run one step at a time.
    needs_window: ClassVar[bool] = False
    #: It must know which channels are targets.
    needs_targets: ClassVar[bool] = False
    #: Each step of its output depends on that step of its input alone.
    per_step: ClassVar[bool] = False

    @property
    def kind(self) -> str:
        return type(self).__name__

    @property
    def options(self) -> dict[str, Any]:
        """The constructor arguments that go into the JSON spec."""
        return {field.name: getattr(self, field.name) for field in fields(self) if field.compare}

    @property
    def state_size(self) -> int:
        """How many values it carries from one step to the next."""
        return 0

    def output(self, x: Shape, window: Shape) -> Shape:
        """Its output shape for the input `x`, in a network whose input is `window`."""
        return x

    def parameters(self, x: Shape, window: Shape) -> dict[str, ParameterSpec]:
        """Its weights, in the order in which they are stored."""
        return {}

    def steps_used(self, x: Shape, wanted: int) -> int:
        """How many of the oldest steps of `x` affect the oldest `wanted` steps of its output."""
        return wanted

    def _check_int(self, name: str, low: int, high: int | None = None) -> None:
        number = check_int(f"{self.kind}'s {name}", getattr(self, name), low, high)
        object.__setattr__(self, name, number)

    def _check_choice(self, name: str, choices: tuple[object, ...]) -> None:
        check_choice(f"{self.kind}'s {name}", getattr(self, name), choices)
        object.__setattr__(self, name, choices[choices.index(getattr(self, name))])


def weight_and_bias(shape: tuple[int, ...], bias: bool) -> dict[str, ParameterSpec]:
    """The weights of an affine map, initialised as in torch."""
    bound = 1 / math.sqrt(math.prod(shape[1:]))
    weight = {"weight": ParameterSpec(shape, bound)}
    return weight | {"bias": ParameterSpec(shape[:1], bound)} if bias else weight
