"""The sizes at which the CPU's kernels overtake torch's own.

Each function gives the least batch from which they are ahead, in a call that records gradients or
in one that does not. The limits were measured on AVX2. Below them a call's fixed cost outweighs its
work; above them the weights leave the cache, and torch's blocked matrix products win.
"""

import math
import sys

import torch
from torch import nn

from tsengine.backends import forced
from tsengine.layers import LSTM, Conv1d, Dense, Graph
from tsengine.layers.recurrent import Recurrent

NEVER = sys.maxsize
#: The calls that one op saves around a recurrence cost torch about as much as this many steps.
_STEPS_SAVED_BY_A_HEAD = 6
_MEASURED = {
    *("Dense", "Conv1d", "Activate", "MaxPool", "AvgPool", "RNN", "GRU", "LSTM"),
    *("Flatten", "Last", "Slice", "Mean", "Reduce"),
    *("Weight", "Add", "Subtract", "Multiply", "Divide"),
}


def kernels_win(batch: int, least_batch: int) -> bool:
    """A forced backend always runs. The compiler cannot see that one is, and follows the rule."""
    return batch >= least_batch or (
        not torch.compiler.is_dynamo_compiling() and forced() is not None
    )


def for_recurrence(gates: int, width: int, steps: int, dtype: torch.dtype, gradients: bool) -> int:
    """`width` is the larger of the numbers of units and of inputs."""
    if width > (128 if gradients else 256):
        return NEVER
    if gates == LSTM.gates and dtype == torch.float32:  # torch has oneDNN's fused kernel for this
        return 1 if width <= 64 else NEVER if gradients else 8 if width <= 128 else 128
    # Otherwise torch pays for a few calls at every step, and the fewest in an Elman layer.
    least_steps = (6 if gates == 1 else 3) * math.ceil(width / 64)
    return 1 if steps >= least_steps else NEVER


def for_convolution(conv: nn.Conv1d, length: int, dtype: torch.dtype, gradients: bool) -> int:
    filters, channels = conv.out_channels, conv.in_channels
    if filters * channels * conv.kernel_size[0] > (8192 if gradients else 32768):
        return NEVER
    if dtype == torch.float64:  # torch has no oneDNN to set up, so its small calls are cheap
        long = filters * length >= 4096
        return (32 if long else 256) if gradients else (8 if long else 64)
    if not gradients:
        return 2 if length < 512 else 1  # torch has a short cut for one short signal
    # With few filters for its channels, moving the input through the tiles outweighs the products.
    return NEVER if channels > 32 and channels >= 2 * filters else 16


def covers(graph: Graph) -> bool:
    """Whether it is the kind of network that was measured: a chain, with at most one skip."""
    varying = ([graph.stages[x].reads_input for x in stage.sources] for stage in graph.stages)
    plain = all(layer.kind in _MEASURED and layer.tied_to is None for layer in graph.layers)
    return plain and sum(sum(sources) > 1 for sources in varying) <= 1


def for_network(graph: Graph, dtype: torch.dtype, gradients: bool) -> int:
    """One call serves all layers, so its fixed cost is soon repaid. No layer may be too wide."""
    most_weights = 8192 if gradients else 16384
    least = []
    for stage in graph.stages:
        if not stage.sources:
            continue
        layer, (steps, inputs, _) = stage.layer, stage.input
        if isinstance(layer, Dense | Conv1d) and stage.parameters["weight"].size > most_weights:
            return NEVER
        if isinstance(layer, Conv1d):
            pooled = any(isinstance(one, Conv1d) and one.pool > 1 for one in graph.layers)
            work = stage.parameters["weight"].size * steps
            if gradients:  # in float64 and with no pool to fuse, torch's small calls are cheap
                least.append(64 if dtype == torch.float64 and not pooled else 2)
            else:
                least.append(1 if pooled and work <= 8192 else 2)
        elif isinstance(layer, Recurrent):
            width, steps = max(layer.units, inputs), steps + _STEPS_SAVED_BY_A_HEAD
            least.append(for_recurrence(layer.gates, width, steps, dtype, gradients))
    # Dense layers alone take torch few calls too. It loses once its temporaries leave the cache.
    return max(least, default=8192 if gradients else 2048)
