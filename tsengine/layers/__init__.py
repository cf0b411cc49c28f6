"""Layer specs: their options, shapes and weight layout. The backends do the arithmetic."""

from tsengine.layers.activate import Activate
from tsengine.layers.architecture import Architecture
from tsengine.layers.base import Layer
from tsengine.layers.chain import Chain
from tsengine.layers.conv import Conv1d
from tsengine.layers.dense import Dense
from tsengine.layers.pooling import AvgPool, MaxPool
from tsengine.layers.recurrent import GRU, LSTM, RNN
from tsengine.layers.reductions import Flatten, Last, Mean
from tsengine.layers.scaling import Denormalize, Normalize, Scale, Unscale
from tsengine.layers.skips import LinearSkip, Skip

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "Activate",
    "Architecture",
    "AvgPool",
    "Chain",
    "Conv1d",
    "Denormalize",
    "Dense",
    "Flatten",
    "Last",
    "Layer",
    "LinearSkip",
    "MaxPool",
    "Mean",
    "Normalize",
    "Scale",
    "Skip",
    "Unscale",
]
