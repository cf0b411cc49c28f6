"""Fuses an activation, a pool, a residual or a narrow head into the product before it, and a
transpose into the product after it."""

from dataclasses import replace
from typing import NamedTuple

from tsengine.backends.passes.rewriter import Rewriter
from tsengine.layers import Activate, AvgPool, Conv1d, Dense, Elementwise, Gather, Graph
from tsengine.layers.activate import default_slope
from tsengine.layers.fused import DenseWithHead, StridedView
from tsengine.layers.stages import Stage

# More inputs would not stay in registers. With more units, the head's
# sum would be too long to add up in one go.
_MAX_INPUTS_UNDER_A_HEAD, _MAX_UNITS_UNDER_A_HEAD = 4, 128


class Epilogues(NamedTuple):
    """What a backend's products can do to their sums. A convolution can always pool."""

    activations: frozenset[str]
    residual: bool = False
    head: bool = False
    strides: bool = False  # a Dense can read its input and its residual with any strides

    def with_backward(self) -> "Epilogues":
        """The others drop values that a backward pass reads."""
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
    fused = new.finish(stateful=stateful)
    return _with_strided_views(fused) if epilogues.strides else fused


def _with_strided_views(graph: Graph) -> Graph:
    stages = list(graph.stages)
    for position, readers in enumerate(graph.consumers()):
        stage, layer = stages[position], stages[position].layer
        if not isinstance(layer, Gather) or layer.is_view or not (readers and stage.sources):
            continue
        regular = len(layer.blocks) == 1 and layer.runs[0].length == stage.output.width
        if regular and all(isinstance(stages[reader].layer, Dense) for reader in readers):
            stages[position] = replace(stage, layer=StridedView(layer.runs, layer.steps))
    return graph.with_stages(stages)


def _fused(product: Stage, then: Stage, others: list[int], epilogues: Epilogues) -> Stage | None:
    """One stage for both, if there is one. `others` are the other sources of the second."""
    layer = product.layer
    if not isinstance(layer, Dense | Conv1d):
        return None
    if len(product.sources) > 1 or layer.options.get("pool", 1) > 1:  # these come last
        return None
    match layer, then.layer:
        case _, Activate(name, slope) if layer.activation is None:
            fits = name in epilogues.activations and slope == default_slope(name)
            fused = replace(product, layer=layer.with_options(activation=name))
        case Conv1d(), AvgPool(size) as pool:
            tiles = pool.output_stride == size or then.output.steps == 1
            fits = tiles and pool.pads == (0, 0) and then.output.steps == then.input.steps // size
            fused = replace(product, layer=layer.with_options(pool=size))
        case _, Elementwise("add") if layer.activation in ("relu", None):
            fits = epilogues.residual and then.inputs[0][:2] == then.inputs[1][:2]
            fused = replace(product, sources=(*product.sources, *others))
        case Dense(units, "relu"), Dense(1) if epilogues.head:
            fits = (
                product.input.width <= _MAX_INPUTS_UNDER_A_HEAD and units <= _MAX_UNITS_UNDER_A_HEAD
            )
            head = {f"head_{name}": block for name, block in then.parameters.items()}
            fused = replace(
                product, layer=DenseWithHead(units), parameters=product.parameters | head
            )
        case _:
            return None
    return fused if fits else None
