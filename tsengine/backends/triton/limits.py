"""The kernels' limits: which graphs run in one launch, and which calls the train kernel takes."""

from functools import lru_cache

from tsengine.backends.training import TrainCall
from tsengine.layers import Dense, Flatten, Graph

# A step of a layer's output, for 32 sequences, must fit the registers of one program.
MAX_WIDTH = 256
MAX_UNITS = 128  # a cell holds its state and all its gates at once
MAX_LAYERS = 16  # each is inlined

MAX_FED_BACK = 128  # steps, by training through a rollout
# One program takes a model's examples a tile at a time. With more, the whole GPU should share them.
MAX_BATCH = 4096
MAX_SINGLE_MODEL_BATCH = 512  # for a model that would leave the rest of the GPU idle
MAX_VALIDATION = 1 << 18  # examples, which are not split between launches


@lru_cache(maxsize=256)
def why_not_one_launch(graph: Graph) -> str | None:
    """None for a graph within the limits, or else the limit that it exceeds."""
    stages = graph.stages
    if len(stages) > MAX_LAYERS:
        return f"it has {len(stages)} layers, and a kernel holds {MAX_LAYERS}"
    if graph.input.width > MAX_WIDTH:
        return f"it reads {graph.input.width} channels, and a kernel holds {MAX_WIDTH}"
    for stage, following in zip(stages, [*stages[1:], None], strict=True):
        layer, width = stage.layer, stage.output.width
        if isinstance(layer, Flatten) and following and isinstance(following.layer, Dense):
            continue  # a product reads its input a few rows at a time
        if width > (most := MAX_UNITS if layer.state_size else MAX_WIDTH):
            return f"{layer} is {width} wide, and a kernel holds {most}"
    return None


def fits_train_kernel(call: TrainCall) -> bool:
    return (
        why_not_one_launch(call.graph) is None
        and call.inputs.shape[1] - call.graph.input.steps <= MAX_FED_BACK
        and call.batch_size() <= (MAX_BATCH if len(call.weights) > 1 else MAX_SINGLE_MODEL_BATCH)
        and int(call.examples_in(call.validation_spans).max()) <= MAX_VALIDATION
    )


def describe_launches(graph: Graph) -> str:
    """How the GPU runs a pass or a rollout of `graph`, in words."""
    if (reason := why_not_one_launch(graph)) is None:
        return "one Triton launch"
    return (
        "step by step, with a Triton launch for each convolution or recurrent layer that fits "
        f"and torch's kernels for the rest, because {reason}"
    )
