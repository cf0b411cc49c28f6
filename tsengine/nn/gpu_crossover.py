"""The sizes at which the Triton kernels are expected to overtake cuDNN and cuBLAS.

Each function gives a least batch, as in `crossover`. The limits are reasoned from an H100's data
sheet and are not measured: `make gpu-report` times both sides, and records what this rule chose.
"""

from tsengine.backends import triton
from tsengine.backends.triton.limits import MAX_WIDTH
from tsengine.layers import Conv1d, Dense, Graph
from tsengine.layers.recurrent import Recurrent
from tsengine.nn.crossover import NEVER

HAS_TRITON = triton.installed()  # a constant, so that torch.compile can follow the rule
NO_TRITON = "Triton is not installed (pip install triton)"

# One multiprocessor takes a tile of 32 sequences through all its steps. A step of a 64-unit LSTM is
# 2.3 us of its arithmetic, less than cuDNN's launches for a step. At 128 units it is 9 us, while
# cuDNN spreads the step over the whole GPU.
_MOST_UNITS = 64
# With more weights a layer is bound by arithmetic, which fusing does not save.
_MOST_CONV_WEIGHTS = 8192
_MOST_DENSE_WEIGHTS = 16384
# A launch of ours costs the host more than a few of torch's. Fusing repays that once the values
# that it keeps out of memory are some 8 MB, each of which torch writes and reads twice.
_LEAST_VALUES_SAVED = 1 << 21


def for_recurrence(width: int) -> int:
    """`width` is the larger of the numbers of units and of inputs."""
    return 1 if HAS_TRITON and width <= _MOST_UNITS else NEVER


def for_convolution(filters: int, channels: int, kernel: int, length: int) -> int:
    too_wide = (
        max(filters, channels) > MAX_WIDTH or filters * channels * kernel > _MOST_CONV_WEIGHTS
    )
    if too_wide or not HAS_TRITON:
        return NEVER
    return -(-_LEAST_VALUES_SAVED // max(1, filters * length))


def for_network(graph: Graph) -> int:
    """Around a convolution or a recurrence, one launch stands for many at any size."""
    if _obstacle(graph):
        return NEVER
    if any(isinstance(stage.layer, Conv1d | Recurrent) for stage in graph.stages):
        return 1
    return -(-_LEAST_VALUES_SAVED // sum(stage.output.size for stage in graph.stages))


def why_torch(graph: Graph) -> str:
    """Why a batch below `for_network` is left to torch."""
    return _obstacle(graph) or "torch is expected to be faster at this size"


def _obstacle(graph: Graph) -> str | None:
    if not HAS_TRITON:
        return NO_TRITON
    if reason := triton.why_not_one_launch(graph):
        return f"it is not one launch, because {reason}"
    for stage in graph.stages:
        layer = stage.layer
        if isinstance(layer, Recurrent):
            too_wide = max(layer.units, stage.input.width) > _MOST_UNITS
        else:
            most = _MOST_CONV_WEIGHTS if isinstance(layer, Conv1d) else _MOST_DENSE_WEIGHTS
            too_wide = isinstance(layer, Conv1d | Dense) and stage.parameters["weight"].size > most
        if too_wide:
            return f"torch is expected to be faster at the width of {layer}"
    return None
