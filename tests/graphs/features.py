"""What a drawn case exercises, so that a property can fail if its draws miss something."""

from tsengine.backends.cpu.plans import EPILOGUES
from tsengine.backends.passes import Passes, optimize_rollout
from tsengine.layers import KINDS, Conv1d, Dense, Elementwise, Weight
from tsengine.layers.pooling import Pool
from tsengine.layers.streaming import RingBuffer

OF_GRAPHS = {*KINDS, "fan-out", "unused branch", "tied", "frozen", "future_steps", "initial state"}
OF_FUSING = {
    f"fuse {one}" for one in ("relu", "tanh", "sigmoid", "pool", "residual", "head", "strides")
}
OF_FOLDING = {f"fold {form}" for form in ("per step", "to a shared matrix", "to several matrices")}
OF_STREAMING = {
    f"stream {case}"
    for case in ("dilation", "stride", "pool", "multi-step head", "over 16 steps", "covariates")
}


def _present(conditions):
    return {name for name, holds in conditions.items() if holds}


def of_graph(network):
    graph = network.architecture.graph
    return {layer.kind for layer in network.layers} | _present(
        {
            "fan-out": any(len(readers) > 1 for readers in graph.consumers()),
            "unused branch": not all(graph.consumers()[1:-1]),
            "tied": any(layer.tied_to is not None for layer in network.layers),
            "frozen": any(s.multiply_adds and not s.trainable for s in graph.stages),
            "future_steps": any("future" in (layer.inputs or ()) for layer in network.layers),
            "initial state": any(s.layer.state_size and s.sources[1:] for s in graph.stages),
        }
    )


def rollout_program(network, steps, **passes):
    """What the C++ kernels run for a rollout that slides its window."""
    graph = network.architecture.window_graph
    advance, shared = graph.output.width // len(graph.targets), len(network) == 1
    return optimize_rollout(graph, Passes(EPILOGUES, **passes), steps, advance, False, shared)


def of_passes(network, steps):
    program = rollout_program(network, steps)
    after = {name: one.graph for name, one in program.history}
    found = set(after) | {f"fuse {name}" for s in program.graph.stages for name in _epilogues(s)}
    if "fold" in after:
        found |= {f"fold {form}" for form in _folds(network, after["fold"], program.folds)}
    if "stream" in after:
        found |= {f"stream {case}" for case in _streams(network, program, steps)}
    return found


def _epilogues(stage):
    layer = stage.layer
    if not isinstance(layer, Dense | Conv1d):
        return _present(
            {"head": layer.kind == "DenseWithHead", "strides": layer.kind == "StridedView"}
        )
    pools = getattr(layer, "pool", 1) > 1
    return _present(
        {layer.activation: layer.activation, "pool": pools, "residual": stage.sources[1:]}
    )


def _folds(network, graph, maps):
    products = [
        position
        for position, stage in enumerate(graph.stages)
        if any(block.offset >= network.weights.shape[1] for block in stage.parameters.values())
    ]
    for position, affine in zip(products, maps, strict=True):
        if graph.stages[position].output.steps > 1:
            per_step = all(
                isinstance(s.layer, Dense | Elementwise | Weight) for s in affine.stages[1:]
            )
            yield "per step" if per_step else "to a shared matrix"
    if any(len({*stage.sources} & {*products}) > 1 for stage in graph.stages):
        yield "to several matrices"


def _streams(network, program, steps):
    stages = program.graph.stages
    if not any(isinstance(stage.layer, RingBuffer) for stage in stages):
        return set()
    written = {
        block.offset: stage.layer
        for stage in network.architecture.graph.stages
        for block in stage.parameters.values()
    }
    streamed = [stage for stage, lead in zip(stages, program.leads, strict=True) if lead]
    convs = [
        written.get(s.parameters["weight"].offset) for s in streamed if s.layer.kind == "Conv1d"
    ]
    return _present(
        {
            "dilation": any(conv and conv.dilation > 1 for conv in convs),
            "stride": any(conv and conv.stride > 1 for conv in convs),
            "pool": any(isinstance(s.layer, Pool) or "pool" in _epilogues(s) for s in streamed),
            "multi-step head": network.architecture.outputs > network.roles.count("target"),
            "over 16 steps": steps > 16,
            "covariates": {"future", "past"} & {*network.roles},
        }
    )
