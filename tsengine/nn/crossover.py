"""The sizes at which the kernels overtake torch's own.

Each function gives the least batch from which they are ahead, in a call that records gradients or
in one that does not. The limits were measured on AVX2. Below them a call's fixed cost outweighs its
work; above them the weights leave the cache, and torch's blocked matrix products win.
"""

import sys

import torch

from tsengine.backends import forced
from tsengine.layers import LSTM, Chain, Conv1d, Dense
from tsengine.layers.recurrent import Recurrent

NEVER = sys.maxsize


def kernels_win(batch: int, least_batch: int) -> bool:
    """A forced backend always runs. The compiler cannot see that one is, and follows the rule."""
    return batch >= least_batch or (
        not torch.compiler.is_dynamo_compiling() and forced() is not None
    )


def for_recurrence(lstm: bool, width: int, steps: int, dtype: torch.dtype, gradients: bool) -> int:
    """`width` is the larger of the numbers of units and of inputs."""
    if width > (128 if gradients else 256):
        return NEVER
    if lstm and dtype == torch.float32:  # the one case for which torch has a fused kernel, oneDNN's
        if gradients:
            return 1 if width <= 16 else 8 if width <= 32 else 32 if width <= 64 else NEVER
        return 1 if width <= 64 else 8
    return 1 if steps >= (4 if width <= 64 else 8) else NEVER


def for_convolution(weights: int, length: int, gradients: bool) -> int:
    """`weights` is filters x channels x kernel."""
    if weights > (4096 if gradients else 32768):
        return NEVER
    return 16 if gradients or length < 512 else 1


def for_network(chain: Chain, dtype: torch.dtype, gradients: bool) -> int:
    """One call serves all layers, so its fixed cost is soon repaid. No layer may be too wide."""
    least, only_dense, most_weights = 1, True, 8192 if gradients else 32768
    for stage in chain.stages:
        layer, (steps, inputs, _) = stage.layer, stage.input
        if isinstance(layer, Recurrent):
            lstm, width = isinstance(layer, LSTM), max(layer.units, inputs)
            least = max(least, for_recurrence(lstm, width, steps, dtype, gradients))
        elif isinstance(layer, Dense | Conv1d) and stage.parameters["weight"].size > most_weights:
            return NEVER
        only_dense &= not isinstance(layer, Recurrent | Conv1d)
    if only_dense:  # torch needs few calls too, and loses only once its temporaries leave the cache
        return 8192 if gradients else 2048
    return least
