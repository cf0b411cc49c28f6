"""The kernels' limits: which graphs run in one launch, and which calls the train kernel takes."""

from functools import lru_cache

from tsengine.backends.passes import Epilogues, Passes, Program, optimize
from tsengine.backends.training import TrainCall
from tsengine.layers import Gather, Graph
from tsengine.layers.activate import ACTIVATIONS
from tsengine.layers.limits import MAX_WINDOW
from tsengine.layers.stages import Stage
from tsengine.layers.streaming import Taps

#: A product saves its sums for the backward pass, so it can take any activation.
EPILOGUES = Epilogues(frozenset(filter(None, ACTIVATIONS)), residual=True)
_ALL_PASSES = Passes(EPILOGUES)

# A step of a layer's output, for 32 sequences, must fit the registers of one program.
MAX_WIDTH = 256
MAX_UNITS = 128  # a cell holds its state and all its gates at once
MAX_VALUES = 1 << 22  # in a stage's output, as offsets within it have 32 bits
# Each is inlined, so these bound the time to compile.
MAX_PRODUCTS = 24
MAX_OPERATIONS = 64

MAX_FED_BACK = 128  # steps, by training through a rollout
# One program takes all the examples of a model from a fleet. These keep its launch short.
MAX_BATCH = 4096
MAX_VALIDATION = 1 << 18
SHARED_MODEL_FACTOR = 32  # for a shared model, whose examples many programs take


def why_not_one_launch(graph: Graph, passes: Passes = _ALL_PASSES) -> str | None:
    """None for a graph within the limits, or else the limit that it exceeds."""
    return exceeded_limit(fullest_program(graph, passes))


def fullest_program(graph: Graph, passes: Passes) -> Program:
    """The one with a backward pass and a final state, from which passes remove the least."""
    return optimize(graph, passes, backward=True, stateful=True)


@lru_cache(maxsize=256)
def exceeded_limit(program: Program) -> str | None:
    graph = program.graph
    if (count := sum(map(_has_a_matrix, graph.stages))) > MAX_PRODUCTS:
        return f"it has {count} layers with a weight matrix, and a kernel holds {MAX_PRODUCTS}"
    if (count := sum(map(_operations, graph.stages[1:]))) > MAX_OPERATIONS:
        return f"it has {count} operations, and a kernel holds {MAX_OPERATIONS}"
    if graph.input.width > MAX_WIDTH:
        return f"it reads {graph.input.width} channels, and a kernel holds {MAX_WIDTH}"
    for stage in graph.stages:
        layer, width = stage.layer, width_in_registers(stage)
        if width > (most := MAX_UNITS if layer.state_size else MAX_WIDTH):
            return f"{layer} is {width} wide, and a kernel holds {most}"
        in_chunks = graph.why_whole_window is None and graph.window > MAX_WINDOW  # a recurrence
        if stage.output.size > MAX_VALUES and not in_chunks:
            return f"{layer} gives {stage.output.size:,} values, and a kernel holds {MAX_VALUES:,}"
    if graph.output.width > MAX_WIDTH:
        return f"its output is {graph.output.width} wide, and a kernel holds {MAX_WIDTH}"
    return None


def width_in_registers(stage: Stage) -> int:
    """The widest step that it holds at once. A gather, or a product's input, goes by a few rows."""
    if isinstance(stage.layer, Gather):
        return 0
    return max(x.width for x in (stage.output, *(() if _has_a_matrix(stage) else stage.inputs)))


def _has_a_matrix(stage: Stage) -> bool:
    return any(len(block.shape) > 1 for block in stage.parameters.values())


def _operations(stage: Stage) -> int:
    """A view takes none, and a gather one for each input."""
    if stage.is_view or isinstance(stage.layer, Taps):
        return 0
    return len(stage.sources) if isinstance(stage.layer, Gather) else 1


def fits_train_kernel(call: TrainCall, passes: Passes) -> bool:
    factor = SHARED_MODEL_FACTOR if call.shared else 1
    return (
        why_not_one_launch(call.graph, passes) is None
        and call.inputs.shape[1] - call.graph.input.steps <= MAX_FED_BACK
        and call.batch_size() <= factor * MAX_BATCH
        and int(call.examples_in(call.validation_spans).max()) <= factor * MAX_VALIDATION
    )


def describe_launches(graph: Graph) -> str:
    """How the GPU runs a pass or a rollout of `graph`, in words."""
    if (reason := why_not_one_launch(graph)) is None:
        return "one Triton launch"
    return (
        "step by step, with a Triton launch for each convolution or recurrent layer that fits "
        f"and torch's kernels for the rest, because {reason}"
    )
