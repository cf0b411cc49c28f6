"""Fuses an activation, a pool, a residual or a narrow head into the product before it."""

from dataclasses import replace
from typing import NamedTuple

from tsengine.backends.passes.rewriter import Rewriter
from tsengine.layers import Activate, AvgPool, Conv1d, Dense, Elementwise, Graph
from tsengine.layers.activate import default_slope
from tsengine.layers.fused import DenseWithHead
from tsengine.layers.stages import Stage

# More inputs would not stay in registers. With more units, the head's
# sum would be too long to add up in one go.
_MAX_INPUTS_UNDER_A_HEAD, _MAX_UNITS_UNDER_A_HEAD = 4, 128


class Epilogues(NamedTuple):
    """What a backend's products can do to their sums. A convolution can always pool."""

    activations: frozenset[str]
    residual: bool = False
    head: bool = False

    def with_backward(self) -> "Epilogues":
        """The other two drop values that a backward pass reads."""
        return Epilogues(self.activations)


def fuse(graph: Graph, epilogues: Epilogues, stateful: bool = False) -> Graph:
    new, consumers = Rewriter(graph), graph.consumers()
    for position, stage in list(enumerate(graph.stages))[1:]:
        sources = [new.moved[source] for source in stage.sources]
        for number, source in reversed(list(enumerate(stage.sources))):
            product, others = new.stages[sources[number]], sources[:number] + sources[number + 1 :]
            if len(consumers[source]) == 1 and (both := _fused(product, stage, others, epilogues)):
                new.moved[position] = new.add(both.layer, both.sources, both.parameters)
                break
        else:
            new.keep(position)
    return new.finish(stateful=stateful)


def _fused(product: Stage, then: Stage, others: list[int], epilogues: Epilogues) -> Stage | None:
    """One stage for both, if there is one. `others` are the other sources of the second."""
    layer, after = product.layer, then.layer
    if not isinstance(layer, Dense | Conv1d) or len(product.sources) > 1:
        return None
    if isinstance(layer, Conv1d) and layer.pool > 1:
        return None
    if isinstance(after, Activate) and layer.activation is None:
        name = after.activation
        if name in epilogues.activations and after.slope == default_slope(name):
            return replace(product, layer=layer.with_options(activation=name))
    if isinstance(after, AvgPool) and isinstance(layer, Conv1d) and after.pads == (0, 0):
        if (
            after.output_stride == after.size
            or then.output.steps == 1 == product.output.steps // after.size
        ):
            return replace(product, layer=layer.with_options(pool=after.size))
    if epilogues.residual and after == Elementwise("add") and layer.activation in ("relu", None):
        if then.inputs[0][:2] == then.inputs[1][:2]:
            return replace(product, sources=(*product.sources, *others))
    if (
        epilogues.head
        and isinstance(after, Dense)
        and after.units == 1
        and isinstance(layer, Dense)
    ):
        narrow = product.input.width <= _MAX_INPUTS_UNDER_A_HEAD
        if narrow and layer.units <= _MAX_UNITS_UNDER_A_HEAD and layer.activation == "relu":
            head = {f"head_{name}": block for name, block in then.parameters.items()}
            return replace(
                product, layer=DenseWithHead(layer.units), parameters=product.parameters | head
            )
    return None
