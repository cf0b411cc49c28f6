"""The kernels as torch custom ops under `torch.ops.tsengine`, and a function to call each."""

from tsengine.ops import network, rollout, train
from tsengine.ops.conv import conv_relu_pool
from tsengine.ops.recurrent import recurrence
from tsengine.ops.windowing import gather_windows, window_index, windows

__all__ = [
    "conv_relu_pool",
    "gather_windows",
    "network",
    "recurrence",
    "rollout",
    "train",
    "window_index",
    "windows",
]
