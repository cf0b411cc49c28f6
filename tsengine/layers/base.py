"""The base class of all layers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Literal,
    NamedTuple,
    Self,
    TypeVar,
    dataclass_transform,
)

from tsengine.errors import InputError, check_choice, check_int

if TYPE_CHECKING:
    from torch import Tensor

    from tsengine.layers.builder import GraphBuilder

Axis = Literal["time", "width"]
AXES: tuple[Axis, ...] = ("time", "width")
#: A layer's `name`, or its position in the list; a negative one counts back from the reader.
Reference = str | int
#: Every class of layer that a network or a file may hold, by name.
KINDS: dict[str, type["Layer"]] = {}

#: A field's metadata, to leave it out of the JSON spec and the repr while it has its default.
OPTIONAL = {"optional": True}

_Kind = TypeVar("_Kind", bound=type["Layer"])
_WIRING = {"name": None, "inputs": None, "tied_to": None, "frozen": False}


class Shape(NamedTuple):
    """The shape of one sequence. A flat shape has no time axis, and counts as one step."""

    steps: int
    width: int
    flat: bool = False

    @property
    def size(self) -> int:
        return self.steps * self.width

    def __str__(self) -> str:
        return f"[{self.width}]" if self.flat else f"[{self.steps}, {self.width}]"


Shapes = Sequence[Shape]


@dataclass(frozen=True)
class ParameterSpec:
    """One weight tensor of a layer, initialised uniformly within `init_range` of `init_value`."""

    shape: tuple[int, ...]
    init_range: float = 0.0
    init_value: float | tuple[float, ...] = 0.0
    fixed: bool = False  # its gradient is zero, and `repeat` keeps its value
    offset: int = 0  # where it starts in a model's row of weights, once a graph has placed it

    @property
    def size(self) -> int:
        return math.prod(self.shape)


Parameters = dict[str, ParameterSpec]


def weight_views(parameters: Parameters, weights: "Tensor") -> dict[str, "Tensor"]:
    """The parameters as views of `weights` [models, parameters], each [models, *shape]."""
    return {
        name: weights.narrow(1, block.offset, block.size).unflatten(1, block.shape)
        for name, block in parameters.items()
    }


class Restriction(NamedTuple):
    """A `layer` that computes the steps `gives` from the steps `needs` of each input."""

    layer: "Layer"
    needs: tuple[range, ...]
    gives: range


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def layer(kind: _Kind) -> _Kind:
    """Makes a class a frozen dataclass, and a kind of layer that networks and files may hold."""
    KINDS[kind.__name__] = dataclass(frozen=True, repr=False)(kind)
    return kind


@dataclass(frozen=True, repr=False, kw_only=True)
class Layer:
    """A layer's options and shapes, without weights.

    Either it overrides `lower`, and is a composition of other layers, or each backend implements
    it by its class name.

    Args:
        name: For later layers to refer to it.
        inputs: What it reads: "input", "future" or earlier layers. By default, the layer before.
        tied_to: An earlier layer of the same kind, whose weights it shares.
        frozen: Whether training leaves its weights as they are, or the names of those it leaves.
    """

    name: str | None = field(default=None, metadata=OPTIONAL)
    inputs: Reference | Sequence[Reference] | None = field(default=None, metadata=OPTIONAL)
    tied_to: Reference | None = field(default=None, metadata=OPTIONAL)
    frozen: bool | Sequence[str] = field(default=False, metadata=OPTIONAL)

    #: The numbers of inputs that it takes.
    arity: ClassVar[Sequence[int]] = (1,)
    #: Each step of its output depends on that step of its inputs alone.
    per_step: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.name is not None and not isinstance(self.name, str):
            raise TypeError(f"{self.kind}'s name must be a string, got {self.name!r}")
        if self.inputs is not None:
            several = isinstance(self.inputs, tuple | list)
            inputs: Any = self.inputs if several else [self.inputs]
            self._set("inputs", tuple(self._reference("inputs", one) for one in inputs))
        if self.tied_to is not None:
            self._set("tied_to", self._reference("tied_to", self.tied_to))
        if isinstance(self.frozen, tuple | list):
            self._set("frozen", tuple(map(str, self.frozen)))
        elif isinstance(self.frozen, str):
            raise TypeError(f"{self.kind}'s frozen takes a list of names: [{self.frozen!r}]")
        else:
            self._check_choice("frozen", (True, False))
        self.check_options()

    def check_options(self) -> None:
        """Raises for a bad option, and stores each in a canonical form."""

    @property
    def kind(self) -> str:
        return type(self).__name__

    @property
    def options(self) -> dict[str, Any]:
        """The constructor arguments that say what it computes."""
        names = (one.name for one in fields(self) if one.compare and one.name not in _WIRING)
        return {name: getattr(self, name) for name in names}

    @property
    def arguments(self) -> dict[str, Any]:
        """The constructor arguments that go into the JSON spec."""
        defaults = {one.name: one.default for one in fields(self) if one.metadata.get("optional")}
        values = self.options | {name: getattr(self, name) for name in _WIRING}
        return {name: v for name, v in values.items() if defaults.get(name, ...) != v}

    def __repr__(self) -> str:
        shown = (f"{name}={_abridged(value)}" for name, value in self.arguments.items())
        return f"{self.kind}({', '.join(shown)})"

    @property
    def needs_time(self) -> bool:
        """It reads the time axis, so it cannot follow Flatten, Last or Mean."""
        return False

    @property
    def needs_window(self) -> bool:
        """It reads a whole window at once, so it cannot run one step at a time."""
        return not self.per_step

    @property
    def state_size(self) -> int:
        """How many values it carries from one step to the next."""
        return 0

    def lower(self, graph: "GraphBuilder", *sources: int) -> int:
        """Adds its stages to the graph, and returns the one that holds its output."""
        return graph.add(self.with_options(**_WIRING), *sources)

    def output(self, inputs: Shapes) -> Shape:
        """Its output shape. It raises if it cannot take these inputs."""
        return inputs[0]

    def parameters(self, inputs: Shapes) -> Parameters:
        """Its weights, in the order in which they are stored."""
        return {}

    def multiply_adds(self, inputs: Shapes) -> int:
        """In the products of one forward pass on one sequence."""
        return 0

    def restrict(self, steps: range, inputs: Shapes) -> Restriction:
        """How to compute at least these `steps` of its output from the fewest of its inputs'."""
        if self.per_step:
            return Restriction(
                self, tuple(steps if x.steps > 1 else range(1) for x in inputs), steps
            )
        needs = tuple(range(x.steps) for x in inputs)
        return Restriction(self, needs, range(self.output(inputs).steps))

    def with_options(self, **options: Any) -> Self:
        """A copy with other options, which are not checked."""
        other = object.__new__(type(self))  # without what this one has cached
        vars(other).update({one.name: getattr(self, one.name) for one in fields(self)} | options)
        return other

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def _reference(self, name: str, value: object) -> Reference:
        if isinstance(value, str):
            return value
        return check_int(f"{self.kind}'s {name}, unless it is a name,", value, -(2**31))

    def _check_int(self, name: str, low: int, high: int | None = None) -> None:
        self._set(name, check_int(f"{self.kind}'s {name}", getattr(self, name), low, high))

    def _check_number(self, name: str, low: float = -math.inf) -> None:
        value = getattr(self, name)
        if not isinstance(value, Real) or not math.isfinite(value):
            raise InputError(f"{self.kind}'s {name} must be a finite number, got {value!r}")
        if float(value) < low:
            raise InputError(f"{self.kind}'s {name} must be at least {low}, got {value}")
        self._set(name, float(value))

    def _check_choice(self, name: str, choices: tuple[object, ...]) -> None:
        check_choice(f"{self.kind}'s {name}", getattr(self, name), choices)
        self._set(name, choices[choices.index(getattr(self, name))])


class AlongAxis(Layer):
    """A layer that works along its option `axis`."""

    @property
    def needs_time(self) -> bool:
        return bool(self.options["axis"] == "time")

    @property
    def needs_window(self) -> bool:
        return self.needs_time


def _abridged(value: object) -> str:
    if isinstance(value, tuple) and len(value) > 4:
        return f"({value[0]!r}, {value[1]!r}, ... {len(value):,} in all)"
    return repr(value)


def weight_and_bias(shape: tuple[int, ...], bias: bool) -> Parameters:
    """The weights of an affine map, initialised as in torch."""
    bound = 1 / math.sqrt(math.prod(shape[1:]))
    weight = {"weight": ParameterSpec(shape, bound)}
    return weight | {"bias": ParameterSpec(shape[:1], bound)} if bias else weight


def as_range(steps: Sequence[int]) -> range:
    """The shortest arithmetic progression that holds all of these ascending `steps`."""
    if not steps:
        return range(0)
    return range(steps[0], steps[-1] + 1, math.gcd(*(step - steps[0] for step in steps)) or 1)
