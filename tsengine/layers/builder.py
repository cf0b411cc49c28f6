"""Lowers a list of layers to stages: resolves what each reads, and places its weights."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tsengine.errors import InputError
from tsengine.layers.activate import activated
from tsengine.layers.base import Layer, Parameters, ParameterSpec, Reference, Shape
from tsengine.layers.elementwise import combine
from tsengine.layers.gather import Gather, identity_index
from tsengine.layers.limits import MAX_LAYERS, MAX_REARRANGED, MAX_VALUES
from tsengine.layers.stages import Input, Stage, new_stage

ROLES_HINT = (
    "say what each channel is, as in roles=['target', 'future', 'past'], "
    "when you build or import the network"
)
_MAX_STAGES = 8 * MAX_LAYERS


class Scaling(NamedTuple):
    """The stages of a scaled window, and of its center and scale for each channel."""

    layer: Layer
    window: int
    center: int
    scale: int


class GraphBuilder:
    """A stage is known by its position. Fixed and trainable weights each count from offset 0."""

    def __init__(
        self, window: Shape, targets: Sequence[int], known: Sequence[int], future_steps: int
    ) -> None:
        self.targets, self._known, self._future_steps = targets, known, future_steps
        self.stages: list[Stage] = []
        self.scalings: list[Scaling] = []  # those that are still open
        self.layer_outputs: list[int] = []
        self.layer_parameters: list[Parameters] = []
        self.weight_counts = {True: 0, False: 0}  # fixed, and trainable
        self.why_whole_window: str | None = None  # why it cannot run one step at a time
        self._layers: list[Layer] = []
        self._positions: dict[str, int] = {}
        self._values = self._rearranged = 0
        self._unscaled = self.add(Input(window._replace(steps=window.steps + future_steps)))
        if future_steps:
            self._unscaled = self.add(Gather.view(0, window), 0)
            self.why_whole_window = "future_steps"

    def append(self, layer: Layer) -> None:
        """Lowers the next layer."""
        default = () if 0 in layer.arity else (-1,)
        references = layer.inputs if isinstance(layer.inputs, tuple) else default
        if len(references) not in layer.arity:
            counts = layer.arity
            wanted = f"{counts[0]} or more" if len(counts) > 2 else " or ".join(map(str, counts))
            raise InputError(f"{layer} takes {wanted} input(s) as inputs=, got {len(references)}")
        if layer.name in self._positions or layer.name in ("input", "future"):
            raise InputError(f"the name {layer.name!r} is taken")
        self._layers.append(layer)
        self.layer_parameters.append({})
        sources = [self._source(reference) for reference in references]
        if layer.needs_time and self.shape(sources[0]).flat:
            flat = self.shape(sources[0])
            raise InputError(f"{layer} needs a time axis, but its input is flat: {flat}")
        y = layer.lower(self, *sources)
        if y != len(self.stages) - 1:  # a graph's output is its last stage
            y = self.add(Gather.view(0, self.shape(y)), y)
        self._check_lowered(layer, sources, y)
        if layer.name is not None:
            self._positions[layer.name] = len(self.layer_outputs)
        self.layer_outputs.append(y)

    def add(self, layer: Layer, *sources: int, **placed: ParameterSpec) -> int:
        """Adds a stage. It gets new weights, unless they are `placed` already."""
        wanted = {} if placed else layer.parameters([self.shape(x) for x in sources])
        placed |= {name: self.parameter(name, spec) for name, spec in wanted.items()}
        if len(self.stages) == _MAX_STAGES:
            raise InputError(f"the layers come to more than {_MAX_STAGES:,} operations")
        self.stages.append(new_stage(self.stages, layer, sources, placed))
        return len(self.stages) - 1

    def shape(self, stage: int) -> Shape:
        return self.stages[stage].output

    def parameter(self, name: str, spec: ParameterSpec) -> ParameterSpec:
        """Places a weight of the layer that is being lowered."""
        layer = self._layers[-1]
        frozen = name in layer.frozen if isinstance(layer.frozen, tuple) else layer.frozen
        if layer.tied_to is None:
            fixed = spec.fixed or bool(frozen)
            placed = replace(spec, fixed=fixed, offset=self.weight_counts[fixed])
            self.weight_counts[fixed] += spec.size
        else:
            position = self._position(layer.tied_to)
            owner, shared = self._layers[position], self.layer_parameters[position].get(name)
            if shared is None or owner.kind != layer.kind or shared.shape != spec.shape:
                raise InputError(
                    f"{layer} can be tied only to a {layer.kind} with a {name} of shape "
                    f"{list(spec.shape)}, which {owner} is not"
                )
            if frozen and not shared.fixed:
                raise InputError(f"{layer} shares its {name} with {owner}: freeze it there")
            placed = shared
        self.layer_parameters[-1][name] = placed
        return placed

    def select(self, x: int, positions: ArrayLike) -> int:
        """Adds a flat stage with the values of `x` at these flat positions."""
        self.count_rearranged(np.size(positions))
        index = np.stack([np.zeros_like(positions), np.asarray(positions)])[:, None]
        return self.add(Gather.of(index, flat=True), x)

    def count_rearranged(self, values: int) -> None:
        self._rearranged += values
        if self._rearranged > MAX_REARRANGED:
            raise InputError(
                f"up to {self._layers[-1]}, the layers rearrange {self._rearranged:,} values of "
                f"each sequence, and the limit is {MAX_REARRANGED:,}"
            )

    def require_targets(self, layer: Layer) -> Sequence[int]:
        if not self.targets:
            raise InputError(f"{layer} must know the target channels: {ROLES_HINT}")
        return self.targets

    def target_channels(self, layer: Layer, outputs: int) -> NDArray[np.int64]:
        """The input channel that each of these outputs forecasts."""
        targets = self.require_targets(layer)
        if outputs % len(targets):
            raise InputError(
                f"{layer} needs whole steps of {len(targets)} targets, got {outputs} values"
            )
        self.count_rearranged(outputs)
        return np.resize(targets, outputs)

    @property
    def window(self) -> int:
        """The input window, with the scalings that are open."""
        return self.scalings[-1].window if self.scalings else self._unscaled

    def open_scaling(self, layer: Layer, x: int, centered: int, center: int, scale: int) -> int:
        """Adds the window `x`, scaled. `centered` is `x` less the `center`."""
        if len(self.scalings) != len(self.layer_outputs) or x != self.window:
            raise InputError(f"{layer} scales the window, so it must come before other layers")
        self.scalings.append(Scaling(layer, self._divide(centered, scale), center, scale))
        return self.window

    def close_scaling(self, layer: Layer, kind: type[Layer]) -> Scaling:
        if not (self.scalings and isinstance(self.scalings[-1].layer, kind)):
            raise InputError(f"{layer} undoes {kind.__name__}, which must be the last open scaling")
        return self.scalings.pop()

    def _divide(self, x: int, scale: int) -> int:
        return combine(self, "multiply", x, activated(self, scale, "reciprocal"))

    def _source(self, reference: Reference) -> int:
        if reference == "future":
            return self._future()
        if reference in ("input", -1 - len(self.layer_outputs)):
            return self.window
        return self.layer_outputs[self._position(reference)]

    def _position(self, reference: Reference) -> int:
        done = len(self.layer_outputs)
        position = self._positions.get(reference) if isinstance(reference, str) else reference
        if position is None or not -done <= position < done:
            reader = self._layers[-1]
            raise InputError(f"{reader} refers to {reference!r}, which is not an earlier layer")
        return position % done

    def _future(self) -> int:
        """The known channels after the window, with the scalings that are open."""
        if not (self._future_steps and self._known):
            raise InputError(
                f"{self._layers[-1]} reads 'future', which needs future_steps= and a channel "
                "with the role 'future'"
            )
        self.count_rearranged(self.shape(0).size)
        index = identity_index(self.shape(0))[:, -self._future_steps :, list(self._known)]
        future = self.add(Gather.of(index), 0)
        for scaling in self.scalings:
            centered = combine(self, "subtract", future, self.select(scaling.center, self._known))
            future = self._divide(centered, self.select(scaling.scale, self._known))
        return future

    def _check_lowered(self, layer: Layer, sources: Sequence[int], y: int) -> None:
        names = self.layer_parameters[-1].keys()
        if isinstance(layer.frozen, tuple) and (unknown := set(layer.frozen) - names):
            raise InputError(
                f"{layer} has no weight {min(unknown)!r} to freeze, only {list(names)}"
            )
        if layer.tied_to is not None:
            self._position(layer.tied_to)  # even if it has no weights
        self._values += self.shape(y).size
        if self._values > MAX_VALUES:
            raise InputError(
                f"up to {layer}, the layers give {self._values:,} values for each sequence, "
                f"and the limit on that working memory is {MAX_VALUES:,}"
            )
        # A value without a time axis has seen the whole window, and must not reach single steps.
        varying = [x for x in sources if self.stages[x].reads_input or not layer.per_step]
        with_time = {not self.shape(x).flat for x in varying}
        if self.why_whole_window is None and (layer.needs_window or len(with_time) > 1):
            self.why_whole_window = str(layer)
