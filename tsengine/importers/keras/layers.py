"""A handler for each supported Keras layer. A value's index has the shape of Keras's tensor."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import torch
from keras import activations, layers
from torch import Tensor

from tsengine.importers.aten_ops.activations import activate, leaky_relu
from tsengine.importers.aten_ops.conv import conv1d, pad
from tsengine.importers.aten_ops.dense import linear
from tsengine.importers.aten_ops.pooling import amax, mean, pool
from tsengine.importers.aten_ops.recurrent import WEIGHT_NAMES, Kind, require_sequences
from tsengine.importers.errors import UnsupportedModel, require
from tsengine.importers.folding import fold_batch_norm, rescale
from tsengine.importers.traced_value import BATCH, TracedValue
from tsengine.layers import GRU, LSTM, RNN, AvgPool, MaxPool


def convert_layer(layer: keras.Operation, x: TracedValue) -> TracedValue:
    if type(layer) not in _HANDLERS:
        if isinstance(layer, tuple(_HANDLERS)):
            raise UnsupportedModel("it is a subclass, whose call() cannot be inspected")
        raise UnsupportedModel("this layer is not supported")
    require(data_format=(getattr(layer, "data_format", "channels_last"), "channels_last"))
    return _HANDLERS[type(layer)](layer, x)


def describe(layer: keras.Operation) -> str:
    return f"{type(layer).__name__} {layer.name!r}"


def as_tensor(value: Any) -> Tensor:
    """A copy of a variable or a tensor of any backend, in float64."""
    return torch.tensor(keras.ops.convert_to_numpy(value), dtype=torch.float64, device="cpu")


def _bias(layer: keras.Layer) -> Tensor | None:
    return as_tensor(layer.bias) if layer.use_bias else None


def _activate(layer: keras.Layer, x: TracedValue) -> TracedValue:
    function = layer.activation
    if isinstance(function, keras.Layer):
        return convert_layer(function, x)
    if function not in _ACTIVATIONS:
        raise UnsupportedModel(f"activation {_name(function)!r} is not supported")
    return _ACTIVATIONS[function](x)


def _name(activation: Any) -> str:
    """Qualified unless it is Keras's own, so that a user's `tanh` is not mistaken for Keras's."""
    named = activation if hasattr(activation, "__name__") else type(activation)
    name: str = named.__name__
    return name if str(named.__module__).startswith("keras.") else f"{named.__module__}.{name}"


def _relu(layer: keras.Layer, x: TracedValue) -> TracedValue:
    require(max_value=(layer.max_value, None), threshold=(layer.threshold, 0))
    return leaky_relu(x, layer.negative_slope) if layer.negative_slope else activate("relu", x)


def _dense(layer: keras.Layer, x: TracedValue) -> TracedValue:
    return _activate(layer, linear(x, as_tensor(layer.kernel).T, _bias(layer)))


def _time_distributed(layer: keras.Layer, x: TracedValue) -> TracedValue:
    require(layer=(type(layer.layer).__name__, "Dense"))
    return convert_layer(layer.layer, x)


def _conv(layer: keras.Layer, x: TracedValue) -> TracedValue:
    span = (layer.kernel_size[0] - 1) * layer.dilation_rate[0] + 1
    padded = pad(x.transposed(), list(_pads(layer, x, span)))
    weight = as_tensor(layer.kernel).permute(2, 1, 0)
    y = conv1d(padded, weight, _bias(layer), layer.strides, (0,), layer.dilation_rate, layer.groups)
    return _activate(layer, y.transposed())


def _pool(kind: type[AvgPool | MaxPool], layer: keras.Layer, x: TracedValue) -> TracedValue:
    pads = _pads(layer, x, layer.pool_size[0])
    if kind is AvgPool and any(pads):
        raise UnsupportedModel(
            "with padding='same' it averages fewer steps at the ends, which is not supported"
        )
    return pool(x.transposed(), kind(layer.pool_size[0], layer.strides[0], pads)).transposed()


def _pads(layer: keras.Layer, x: TracedValue, span: int) -> tuple[int, int]:
    if layer.padding != "same":
        return (span - 1 if layer.padding == "causal" else 0, 0)
    # Just enough for an output at each stride that starts in the input. An odd step goes after.
    total = max(0, span - 1 - (x.index.shape[1] - 1) % layer.strides[0])
    return total // 2, total - total // 2


def _simple_rnn(layer: keras.Layer, x: TracedValue) -> TracedValue:
    activation = _name(layer.activation)
    if activation not in ("tanh", "relu"):
        raise UnsupportedModel(f"it has {activation=}, but only 'tanh' and 'relu' are supported")
    kind: Kind = partial(RNN, activation="relu") if activation == "relu" else RNN
    return _recurrent(kind, [0], layer, x)


def _gated(kind: Kind, gates: list[int], layer: keras.Layer, x: TracedValue) -> TracedValue:
    require(
        activation=(_name(layer.activation), "tanh"),
        recurrent_activation=(_name(layer.recurrent_activation), "sigmoid"),
    )
    if kind is GRU:
        require(reset_after=(layer.reset_after, True))
    return _recurrent(kind, gates, layer, x)


def _recurrent(kind: Kind, gates: list[int], layer: keras.Layer, x: TracedValue) -> TracedValue:
    """`gates` has Keras's position for each of the engine's gates."""
    require(
        go_backwards=(layer.go_backwards, False),
        stateful=(layer.stateful, False),
        return_state=(layer.return_state, False),
    )
    require_sequences(x, x.index)
    bias = _bias(layer.cell)
    biases = () if bias is None else torch.atleast_2d(bias).unbind()  # only a GRU has two
    blocks = (as_tensor(layer.cell.kernel).T, as_tensor(layer.cell.recurrent_kernel).T, *biases)
    weights = {
        name: block.unflatten(0, (len(gates), -1))[gates].flatten(0, 1)
        for name, block in zip(WEIGHT_NAMES, blocks, strict=False)
    }
    y = x.then(kind(layer.units, biases=len(biases)), **weights)
    return y.reindex(y.full_index if layer.return_sequences else y.full_index[:, -1])


def _normalization(layer: keras.Layer, x: TracedValue) -> TracedValue:
    center = as_tensor(layer.mean)
    scale = as_tensor(layer.variance).sqrt().clamp(min=keras.config.epsilon())
    return rescale(x, scale, center) if layer.invert else rescale(x, 1 / scale, -center / scale)


def _batch_normalization(layer: keras.Layer, x: TracedValue) -> TracedValue:
    mean, var = as_tensor(layer.moving_mean), as_tensor(layer.moving_variance) + layer.epsilon
    weight = as_tensor(layer.gamma) if layer.scale else None
    bias = as_tensor(layer.beta) if layer.center else None
    return fold_batch_norm(x, layer.axis, mean, var, weight, bias)


_ACTIVATIONS: dict[Any, Callable[[TracedValue], TracedValue]] = {
    activations.linear: lambda x: x,
    activations.relu: partial(activate, "relu"),
    activations.tanh: partial(activate, "tanh"),
    activations.sigmoid: partial(activate, "sigmoid"),
    activations.gelu: partial(activate, "gelu"),
    activations.silu: partial(activate, "silu"),
    activations.leaky_relu: partial(leaky_relu, negative_slope=0.2),
}

_ONLY_IN_TRAINING = (layers.Dropout, layers.SpatialDropout1D, layers.GaussianNoise)
_HANDLERS: dict[type, Callable[[keras.Layer, TracedValue], TracedValue]] = {
    layers.Dense: _dense,
    layers.TimeDistributed: _time_distributed,
    layers.Conv1D: _conv,
    layers.AveragePooling1D: partial(_pool, AvgPool),
    layers.MaxPooling1D: partial(_pool, MaxPool),
    layers.GlobalAveragePooling1D: lambda layer, x: mean(x, [1], layer.keepdims),
    layers.GlobalMaxPooling1D: lambda layer, x: amax(x, [1], layer.keepdims),
    layers.Flatten: lambda layer, x: x.reindex(x.index.reshape(BATCH, -1)),
    layers.Reshape: lambda layer, x: x.reindex(x.index.reshape(BATCH, *layer.target_shape)),
    layers.SimpleRNN: _simple_rnn,
    layers.GRU: partial(_gated, GRU, [1, 0, 2]),  # Keras has the update gate before the reset
    layers.LSTM: partial(_gated, LSTM, [0, 1, 2, 3]),
    layers.Activation: _activate,
    layers.ReLU: _relu,
    layers.LeakyReLU: lambda layer, x: leaky_relu(x, layer.negative_slope),
    layers.Normalization: _normalization,
    layers.BatchNormalization: _batch_normalization,
    layers.Rescaling: lambda layer, x: rescale(x, as_tensor(layer.scale), as_tensor(layer.offset)),
    **dict.fromkeys(_ONLY_IN_TRAINING, lambda layer, x: x),
}
