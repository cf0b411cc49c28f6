"""Layer specs: their options, shapes and weight layout. The backends do the arithmetic."""

from importlib import import_module
from pkgutil import iter_modules

from tsengine.layers.activate import Activate
from tsengine.layers.architecture import Architecture
from tsengine.layers.base import KINDS, Layer
from tsengine.layers.constants import Constant, Weight
from tsengine.layers.conv import Conv1d
from tsengine.layers.dense import Dense
from tsengine.layers.detach import Detach
from tsengine.layers.elementwise import Add, Clamp, Divide, Elementwise, Multiply, Subtract
from tsengine.layers.embedding import Embedding
from tsengine.layers.gather import Gather
from tsengine.layers.graph import Graph
from tsengine.layers.matmul import MatMul
from tsengine.layers.normalization import LayerNorm, Softmax
from tsengine.layers.pooling import AvgPool, MaxPool
from tsengine.layers.recurrent import GRU, LSTM, RNN
from tsengine.layers.reductions import Mean, Reduce
from tsengine.layers.reshaping import (
    Concatenate,
    Flatten,
    Last,
    Pad,
    Repeat,
    Reshape,
    Slice,
    Transpose,
)
from tsengine.layers.scaling import Denormalize, Normalize, Scale, Unscale
from tsengine.layers.skips import LinearSkip, Skip

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "Activate",
    "Add",
    "Architecture",
    "AvgPool",
    "Clamp",
    "Concatenate",
    "Constant",
    "Conv1d",
    "Denormalize",
    "Dense",
    "Detach",
    "Divide",
    "Elementwise",
    "Embedding",
    "Flatten",
    "Gather",
    "Graph",
    "Last",
    "Layer",
    "LayerNorm",
    "LinearSkip",
    "MatMul",
    "MaxPool",
    "Mean",
    "Multiply",
    "Normalize",
    "Pad",
    "Reduce",
    "Repeat",
    "Reshape",
    "Scale",
    "Skip",
    "Slice",
    "Softmax",
    "Subtract",
    "Transpose",
    "Unscale",
    "Weight",
]

# Each module here defines its layers, whether or not it is listed above for type checkers.
for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
globals().update(KINDS)
