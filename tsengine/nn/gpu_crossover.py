"""The sizes at which the Triton kernels are expected to overtake cuDNN and cuBLAS.

Each function gives a least batch, as in `crossover`. The limits follow the benchmarks' rows
on an H100.
"""

from tsengine.backends import triton
from tsengine.backends.triton.limits import MAX_WIDTH
from tsengine.layers import Conv1d, Dense, Graph
from tsengine.layers.recurrent import Recurrent
from tsengine.nn.crossover import NEVER

HAS_TRITON = triton.installed()  # a constant, so that torch.compile can follow the rule
NO_TRITON = "Triton is not installed (pip install triton)"

# Wider layers stream their weights, and are bound by arithmetic, which fusing does not save.
_MOST_UNITS = 64
_MOST_CONV_WEIGHTS = 8192
_MOST_DENSE_WEIGHTS = 16384
# A call of ours costs the host a tenth of a millisecond more than cuDNN's, and with its backward
# pass up to one. It repays that once the layers give so many values.
_LEAST_RECURRENT_VALUES = 1 << 24
_LEAST_VALUES = 1 << 26


def for_recurrence(width: int, steps: int) -> int:
    """`width` is the larger of the numbers of units and of inputs."""
    if width > _MOST_UNITS or not HAS_TRITON:
        return NEVER
    return -(-_LEAST_RECURRENT_VALUES // max(1, width * steps))


def for_convolution(filters: int, channels: int, kernel: int, length: int) -> int:
    too_wide = (
        max(filters, channels) > MAX_WIDTH or filters * channels * kernel > _MOST_CONV_WEIGHTS
    )
    if too_wide or not HAS_TRITON:
        return NEVER
    return -(-_LEAST_VALUES // max(1, filters * length))


def for_network(graph: Graph) -> int:
    if _obstacle(graph):
        return NEVER
    recurrent = sum(
        s.input.steps * s.layer.units for s in graph.stages if isinstance(s.layer, Recurrent)
    )
    values = sum(stage.output.size for stage in graph.stages)
    return -(-_LEAST_VALUES // (values + recurrent * _LEAST_VALUES // _LEAST_RECURRENT_VALUES))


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
