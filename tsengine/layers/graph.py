"""What a backend runs: stages in order, each reading earlier ones."""

import warnings
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Self

from tsengine.errors import check_int, prefixed
from tsengine.layers.base import Layer, Parameters, Restriction, Shape, as_range
from tsengine.layers.builder import GraphBuilder
from tsengine.layers.limits import MAX_WIDTH
from tsengine.layers.sliding import Sliding
from tsengine.layers.stages import Stage


class Graph:
    """`layers` on inputs of [window + future_steps, channels], lowered to `stages`.

    The first stage is the input, and the last is the output. `targets` lists the channels that
    the output forecasts, and may be empty if no layer needs it. After the window, only the
    `known` channels are read.
    """

    def __init__(
        self,
        window: int,
        channels: int,
        layers: Sequence[Layer],
        targets: Sequence[int] = (),
        known: Sequence[int] = (),
        future_steps: int = 0,
    ) -> None:
        self.window, self.future_steps, self.layers = window, future_steps, tuple(layers)
        self.targets, self.known = tuple(targets), tuple(known)
        shape = Shape(window, check_int("channels", channels, 1, MAX_WIDTH))
        builder = GraphBuilder(shape, self.targets, self.known, future_steps)
        for position, layer in enumerate(self.layers):
            with prefixed(f"layers[{position}]"):
                builder.append(layer)

        #: Fixed and frozen weights come first in a model's row.
        self.fixed_count = builder.weight_counts[True]
        self.parameter_count = sum(builder.weight_counts.values())
        self.stages = [replace(s, parameters=self._placed(s.parameters)) for s in builder.stages]
        self.input, self.output = self.stages[0].output, self.stages[-1].output
        self.state_size = sum(stage.state_size for stage in self.stages)
        #: The weights and the output shape of each of `layers`.
        self.layer_parameters = list(map(self._placed, builder.layer_parameters))
        self.layer_shapes = list(map(builder.shape, builder.layer_outputs))
        self.open_scalings = [scaling.layer for scaling in builder.scalings]
        #: What keeps it from running one step at a time, if anything.
        self.why_whole_window = builder.why_whole_window

    def _placed(self, parameters: Parameters) -> Parameters:
        return {
            name: block if block.fixed else replace(block, offset=self.fixed_count + block.offset)
            for name, block in parameters.items()
        }

    def with_stages(self, stages: Sequence[Stage]) -> Self:
        """A graph of other stages on the same weights, to which they may append more."""
        other = copy(self)
        other.stages, other.input, y = list(stages), stages[0].output, stages[-1].output
        if other.input != self.input:
            other.window, other.future_steps = other.input.steps, 0
        other.output = self.output if y[:2] == self.output[:2] else y
        other.state_size = sum(stage.state_size for stage in stages)
        ends = (block.offset + block.size for s in stages for block in s.parameters.values())
        other.parameter_count = max(self.parameter_count, *ends, 0)
        return other

    def with_window(self, steps: int) -> "Graph":
        """The same layers on another number of steps."""
        return Graph(steps, self.input.width, self.layers, self.targets, self.known)

    def output_size(self, count: int) -> tuple[int, ...]:
        """The size of the tensor that holds `count` outputs."""
        steps, width, flat = self.output
        return (count, width) if flat else (count, steps, width)

    @property
    def multiply_adds(self) -> int:
        """In one pass on one sequence, without padded taps or products with a zero state."""
        return sum(stage.multiply_adds for stage in self.stages)

    def consumers(self) -> list[list[int]]:
        """For each stage, those that read it. One that reads it twice is listed twice."""
        readers: list[list[int]] = [[] for _ in self.stages]
        for position, stage in enumerate(self.stages):
            for source in stage.sources:
                readers[source].append(position)
        return readers

    def last_readers(self) -> list[int]:
        """For each stage, the last one that needs its output's memory, also by way of views."""
        last = [*range(len(self.stages) - 1), len(self.stages)]
        for position, stage in reversed(list(enumerate(self.stages))):
            for source in stage.sources:
                last[source] = max(last[source], last[position] if stage.is_view else position)
        return last

    def restrictions(self, stateful: bool = False) -> dict[int, Restriction]:
        """Each stage that the output depends on, last to first, cut to the steps that matter.

        If the graph is `stateful`, its final state is an output too. The input "gives" the steps
        that are read.
        """
        wanted: list[list[range]] = [[] for _ in self.stages]
        wanted[-1].append(range(self.output.steps))
        restricted = {}
        for position, stage in reversed(list(enumerate(self.stages))):
            if stateful and stage.state_size:
                wanted[position].append(range(stage.output.steps)[-1:])
            ends = {step for part in wanted[position] for step in (*part[:2], *part[-1:])}
            if not (steps := as_range(sorted(ends))):
                continue
            cut = stage.layer.restrict(steps, stage.inputs)
            restricted[position] = cut if position else cut._replace(gives=steps)
            for source, needed in zip(stage.sources, cut.needs, strict=True):
                wanted[source].append(needed)
        return restricted

    def warn_of_unused_steps(self) -> None:
        """Warns the caller's caller if pooling drops the newest steps of the input."""
        if not any(map(_drops_a_remainder, self.stages)):
            return
        read = self.restrictions().get(0)
        if read is not None and (unused := self.window - 1 - read.gives[-1]) > 0:
            warnings.warn(
                f"pooling discards a remainder, so the newest {unused} of the {self.window} "
                "inputs have no effect on the output: change the window, the padding or the pool",
                stacklevel=3,
            )


def _drops_a_remainder(stage: Stage) -> bool:
    layer = stage.layer
    if not isinstance(layer, Sliding):
        return False
    return (stage.input.steps + sum(layer.pads) - layer.receptive_field) % layer.output_stride > 0
