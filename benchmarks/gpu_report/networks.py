"""The networks that are checked. Between them they take every kind of tile and path."""

from collections.abc import Callable

import tsengine as te
from tsengine import layers
from tsengine.layers import GRU, LSTM, RNN, Conv1d, Dense, Flatten, Last


def _normalised() -> te.Network:
    hidden = [Dense(64, "relu"), Dense(64, "relu"), Dense(1)]
    skips = [layers.LinearSkip(), layers.Skip(24), layers.Denormalize()]
    return te.Network(168, [layers.Normalize(24), Flatten(), *hidden, *skips])


def _cnn() -> te.Network:
    blocks = [Conv1d(32, 3, "relu", 1, 3), Conv1d(64, 2, "relu", 1, 3)]
    return te.Network(6, [*blocks, Flatten(), Dense(50, "relu"), Dense(1)])


def _pooled() -> te.Network:
    body = [Conv1d(5, 2, "gelu", "causal"), layers.MaxPool(2), layers.Activate("silu")]
    return te.Network(8, [layers.Scale(1, 2), *body, layers.Mean(), Dense(1), layers.Unscale()])


def _residual() -> te.Network:
    convolutions = [Conv1d(6, 2, "tanh", "causal", dilation=dilation) for dilation in (1, 2, 4)]
    return te.Network(12, [*convolutions, layers.Add(inputs=[0, -1]), Last(), Dense(1)])


def _attention() -> te.Network:
    scores = [
        layers.Transpose(inputs="states"),
        layers.MatMul(inputs=["query", -1]),
        layers.Softmax(),
    ]
    encoder = [GRU(8, name="states"), Last(), Dense(8, name="query")]
    return te.Network(6, [*encoder, *scores, layers.MatMul(inputs=[-1, "states"]), Dense(1)])


NETWORKS: dict[str, Callable[[], te.Network]] = {
    "MLP": lambda: te.Network(4, [Flatten(), Dense(10, "tanh"), Dense(1)]),
    "CNN": _cnn,
    "RNN 8": lambda: te.Network(7, [RNN(8, "relu"), Last(), Dense(1)]),
    "LSTM 64": lambda: te.Network(24, [LSTM(64), Last(), Dense(1)]),
    "stacked GRU and RNN": lambda: te.Network(9, [GRU(20), RNN(13), Last(), Dense(1)]),
    "normalised MLP": _normalised,
    "scaled, pooled network": _pooled,
    "residual CNN": _residual,
    "GRU with attention": _attention,
    "network past the envelope": lambda: te.Network(
        5, [GRU(8), Last(), Dense(300, "tanh"), Dense(1)]
    ),
}
