"""Stages: the nodes of a graph, each a layer that the backends implement."""

from collections.abc import Sequence
from dataclasses import dataclass

from tsengine.layers.base import Layer, Parameters, Shape, Shapes
from tsengine.layers.detach import Detach
from tsengine.layers.fused import StridedView
from tsengine.layers.gather import Gather


@dataclass(frozen=True, repr=False)
class Input(Layer):
    """The first stage of every graph."""

    shape: Shape

    def output(self, inputs: Shapes) -> Shape:
        return self.shape


@dataclass(frozen=True)
class Stage:
    layer: Layer
    sources: tuple[int, ...]  # the earlier stages that it reads
    inputs: tuple[Shape, ...]  # their shapes
    output: Shape
    parameters: Parameters
    reads_input: bool  # it depends on the graph's input
    trainable: bool  # a gradient passes from it to weights that are not fixed

    @property
    def input(self) -> Shape:
        return self.inputs[0]

    @property
    def is_view(self) -> bool:
        layer = self.layer
        return isinstance(layer, Gather) and (layer.is_view or isinstance(layer, StridedView))

    @property
    def state_size(self) -> int:
        """Its part of the graph's state, which it has unless other stages give it its own."""
        return self.layer.state_size if len(self.sources) == 1 else 0

    @property
    def multiply_adds(self) -> int:
        return self.layer.multiply_adds(self.inputs)


def new_stage(
    earlier: Sequence[Stage], layer: Layer, sources: Sequence[int], parameters: Parameters
) -> Stage:
    """The stage that runs `layer` on the outputs of `sources`, which are among `earlier`."""
    read = [earlier[source] for source in sources]
    inputs = tuple(stage.output for stage in read)
    trainable = any(s.trainable for s in read) or not all(p.fixed for p in parameters.values())
    return Stage(
        layer,
        tuple(sources),
        inputs,
        layer.output(inputs),
        parameters,
        reads_input=isinstance(layer, Input) or any(stage.reads_input for stage in read),
        trainable=trainable and not isinstance(layer, Detach),
    )
