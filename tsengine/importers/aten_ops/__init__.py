"""The supported ATen ops, each with the handler that turns it into layers.

A handler takes the op's own arguments, with a `TracedValue` for each that depends on the input, and
raises `UnsupportedModel` if no layer fits. The Keras importer calls the same functions.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from tsengine.importers.aten_ops import activations, arithmetic, conv, dense, pooling, recurrent
from tsengine.importers.aten_ops.dropout_and_norm import batch_norm, dropout
from tsengine.importers.traced_states import CellState, Padded
from tsengine.layers import GRU, LSTM, RNN

_RELU_RNN = partial(RNN, activation="relu")
_RECURRENT: dict[str, Any] = {"rnn_tanh": RNN, "rnn_relu": _RELU_RNN, "gru": GRU, "lstm": LSTM}

#: By the op's name, which also covers its in-place form.
HANDLERS: dict[str, Callable[..., Any]] = {
    "relu": partial(activations.activate, "relu"),
    "tanh": partial(activations.activate, "tanh"),
    "sigmoid": partial(activations.activate, "sigmoid"),
    "silu": partial(activations.activate, "silu"),
    "leaky_relu": activations.leaky_relu,
    "gelu": activations.gelu,
    "add": arithmetic.add,
    "sub": arithmetic.sub,
    "rsub": arithmetic.rsub,
    "mul": arithmetic.mul,
    "div": arithmetic.div,
    "neg": partial(arithmetic.mul, other=-1.0),
    "linear": dense.linear,
    **dict.fromkeys(("matmul", "mm", "mv"), dense.matmul),
    "conv1d": conv.conv1d,
    "pad": conv.pad,
    "constant_pad_nd": conv.constant_pad,
    "avg_pool1d": pooling.avg_pool1d,
    "max_pool1d": pooling.max_pool1d,
    "adaptive_avg_pool1d": pooling.adaptive_avg_pool1d,
    "adaptive_max_pool1d": pooling.adaptive_max_pool1d,
    "mean": pooling.mean,
    "amax": pooling.amax,
    "max": pooling.max_along,
    **{op: partial(recurrent.rnn, kind) for op, kind in _RECURRENT.items()},
    **{f"{op}_cell": partial(recurrent.cell, kind) for op, kind in _RECURRENT.items()},
    **dict.fromkeys(("cat", "concat", "concatenate"), partial(recurrent.join_steps, torch.cat)),
    "stack": partial(recurrent.join_steps, torch.stack),
    "batch_norm": batch_norm,
    **{f"{kind}dropout": dropout for kind in ("", "feature_", "alpha_", "feature_alpha_")},
}
#: The second argument of these ops may depend on the input too. Of others, only the first may.
BINARY = {"add", "sub", "rsub", "mul", *(f"{op}_cell" for op in _RECURRENT)}
#: The special value that an op's handler takes as it is. All others are resolved first.
ACCEPTS = {"conv1d": Padded, "avg_pool1d": Padded, "lstm_cell": CellState}
