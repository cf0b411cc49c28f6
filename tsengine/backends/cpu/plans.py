"""Describes a graph to the C++ kernels."""

from functools import lru_cache

import numpy as np

from tsengine.backends.cpu._kernels import GraphPlan, LayerPlan, Parameter
from tsengine.backends.passes import Epilogues, Program
from tsengine.layers.sliding import Sliding
from tsengine.layers.stages import Stage

#: The derivative of these activations follows from their output, so they can work in place.
EPILOGUES = Epilogues(
    frozenset({"relu", "tanh", "sigmoid"}), residual=True, head=True, strides=True
)


@lru_cache(maxsize=256)
def plan(program: Program) -> GraphPlan:
    graph = program.graph
    stages = zip(graph.stages, graph.last_readers(), program.leads, strict=True)
    return GraphPlan(
        window=graph.window,
        future_steps=graph.future_steps,
        channels=graph.input.width,
        targets=graph.targets,
        known=graph.known,
        past_only=sorted(set(range(graph.input.width)) - {*graph.targets, *graph.known}),
        outputs=graph.output.width,
        parameter_count=graph.parameter_count,
        fixed_count=graph.fixed_count,
        state_size=graph.state_size,
        layers=[_layer_plan(*stage) for stage in stages][1:],
    )


def _layer_plan(stage: Stage, last_reader: int, lead: int) -> LayerPlan:
    layer, options = stage.layer, stage.layer.options
    if isinstance(layer, Sliding):
        options["pads"] = layer.pads
    words = {name: v or "none" for name, v in options.items() if isinstance(v, str | None)}
    numbers = {name: np.ravel(v).tolist() for name, v in options.items() if name not in words}
    blocks = {
        name: Parameter(block.offset, block.shape[0], block.size // block.shape[0])
        for name, block in stage.parameters.items()
    }
    return LayerPlan(
        kind=layer.kind,
        sources=stage.sources,
        steps=stage.output.steps,
        width=stage.output.width,
        reads_input=stage.reads_input,
        trainable=stage.trainable,
        last_reader=last_reader,
        lead=lead,
        words=words,
        numbers=numbers,
        parameters=blocks,
    )
