"""Drop-in modules, and `accelerate` for a model that is already written."""

from tsengine.nn.accelerated import Accelerated, accelerate
from tsengine.nn.conv import ConvReLUPool
from tsengine.nn.recurrent import GRU, LSTM, RNN
from tsengine.nn.report import explain

__all__ = ["GRU", "LSTM", "RNN", "Accelerated", "ConvReLUPool", "accelerate", "explain"]
