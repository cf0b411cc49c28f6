"""The sizes at which the CPU's kernels overtake torch's own.

Each function gives the least batch from which they are ahead, in a call that records gradients or
in one that does not. Below it a call's fixed cost outweighs its work. The limits were measured on
one and two threads: those of recurrent layers on AVX2 and AVX-512, and the others on AVX2.
"""

import math
import sys

import torch
from torch import nn

from tsengine.backends import forced, instruction_set
from tsengine.layers import LSTM, Conv1d, Dense, Graph
from tsengine.layers.recurrent import Recurrent

NEVER = sys.maxsize
#: The calls that one op saves around a recurrence cost torch about as much as this many steps.
_STEPS_SAVED_BY_A_HEAD = 6
#: In one layer. More leave the cache, and torch's blocked matrix products catch up.
_MOST_WEIGHTS = 16384


def kernels_win(batch: int, least_batch: int) -> bool:
    """A forced backend always runs. The compiler cannot see that one is, and follows the rule."""
    return batch >= least_batch or (
        not torch.compiler.is_dynamo_compiling() and forced() is not None
    )


def for_recurrence(
    gates: int, width: int, steps: int, dtype: torch.dtype, gradients: bool, batch: int = 1
) -> int:
    """`width` is the larger of the numbers of units and of inputs.

    A batch takes as long as the whole tiles that it is padded to. So where the lead is slim, the
    answer is the least that fills as many tiles as `batch` does well enough.
    """
    lanes, threads = _machine()
    # A tile for each thread. A larger batch is first spread over more lanes, and then more threads.
    tiles = lanes * threads * (1 if threads <= 2 else 2)
    if gates == LSTM.gates and dtype == torch.float32:  # torch has oneDNN's fused kernel for this
        narrow = 32 * min(threads, 2)  # up to here, oneDNN's threads mostly wait
        if width <= narrow or width > 256:
            return 1 if width <= narrow else NEVER
        padded = (batch + tiles - 1) // tiles * tiles
        return padded * 3 // 4 if width <= 2 * narrow else padded * 9 // 10
    # Otherwise torch pays for a few calls at every step, and the fewest in an Elman layer. A few
    # sequences run one by one, which needs enough steps to repay transposing the weights.
    least_steps = 6 if gates == 1 else 3
    if width > 512:
        return NEVER
    if steps < least_steps:  # then only the fused arithmetic of a large batch gains
        return NEVER if gradients and width > 64 else max(256, 32768 // (gates * width or 1))
    size = math.ceil(width / 64)
    repaid = size <= (4 if gradients else 3) and steps >= least_steps * size * (
        1 if gradients else size
    )
    return 1 if repaid else max(16, tiles // 2)


def _machine() -> tuple[int, int]:
    """The float32 values in a vector, and the threads. The compiler can see neither."""
    if torch.compiler.is_dynamo_compiling():
        return 16, 2
    return 16 if instruction_set() == "avx512" else 8, torch.get_num_threads()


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


def for_network(graph: Graph, dtype: torch.dtype, gradients: bool, batch: int = 1) -> int:
    """One call serves all layers, so its fixed cost is soon repaid. No layer may be too wide."""
    least = []
    for stage in graph.stages:
        if not stage.sources:
            continue
        layer, (steps, inputs, _) = stage.layer, stage.input
        if isinstance(layer, Dense | Conv1d) and stage.parameters["weight"].size > _MOST_WEIGHTS:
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
            least.append(for_recurrence(layer.gates, width, steps, dtype, gradients, batch))
    # Dense layers alone take torch few calls too. It loses once its temporaries leave the cache.
    return max(least, default=8192 if gradients else 2048)
