"""Keras's layers in torch. A handler takes the stand-in, the layer and the layer's arguments."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

import keras
import torch
from torch import Tensor
from torch.nn import functional

from tsengine.importers.errors import UnsupportedModel, require

if TYPE_CHECKING:
    from tsengine.importers.keras.stand_in import StandIn

Handlers = dict[str, Callable[..., Any]]

ACTIVATIONS: Handlers = {
    **{name: getattr(functional, name) for name in ("relu", "relu6", "gelu", "silu", "mish")},
    **{name: getattr(functional, name) for name in ("elu", "selu", "softplus", "softsign")},
    "linear": lambda x: x,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "exponential": torch.exp,
    "hard_sigmoid": functional.hardsigmoid,
    "leaky_relu": partial(functional.leaky_relu, negative_slope=0.2),
    "softmax": partial(torch.softmax, dim=-1),
}


def activation_name(activation: Any) -> str:
    """Qualified unless it is Keras's own, so that a user's `tanh` is not mistaken for Keras's."""
    named = activation if hasattr(activation, "__name__") else type(activation)
    name: str = named.__name__
    return name if str(named.__module__).startswith("keras.") else f"{named.__module__}.{name}"


def _activation(model: "StandIn", layer: keras.Layer) -> Callable[[Tensor], Tensor]:
    if isinstance(layer.activation, keras.Layer):
        return partial(model.run, layer.activation)
    if (name := activation_name(layer.activation)) not in ACTIVATIONS:
        raise UnsupportedModel(f"activation {name!r} is not supported")
    return ACTIVATIONS[name]


def _bias(model: "StandIn", layer: keras.Layer) -> Any:
    return model.tensor(layer.bias) if layer.use_bias else None


def _dense(model: "StandIn", layer: keras.Layer, x: Tensor) -> Tensor:
    require(lora_enabled=(getattr(layer, "lora_enabled", False), False))
    activation = _activation(model, layer)
    return activation(functional.linear(x, model.tensor(layer.kernel).T, _bias(model, layer)))


def _conv(model: "StandIn", layer: keras.Layer, x: Tensor) -> Tensor:
    require(lora_enabled=(getattr(layer, "lora_enabled", False), False))
    activation, kernel = _activation(model, layer), model.tensor(layer.kernel).permute(2, 1, 0)
    x = _padded(layer, x, (layer.kernel_size[0] - 1) * layer.dilation_rate[0] + 1)
    options = (layer.strides, 0, layer.dilation_rate, layer.groups)
    return activation(functional.conv1d(x, kernel, _bias(model, layer), *options).mT)


def _max_pool(model: "StandIn", layer: keras.Layer, x: Tensor) -> Tensor:
    padded = _padded(layer, x, layer.pool_size[0], -math.inf)
    return functional.max_pool1d(padded, layer.pool_size, layer.strides).mT


def _average_pool(model: "StandIn", layer: keras.Layer, x: Tensor) -> Tensor:
    sums, shares = (
        functional.avg_pool1d(
            _padded(layer, one, layer.pool_size[0]), layer.pool_size, layer.strides
        )
        for one in (x, torch.ones_like(x[:1, :, :1]))
    )
    if not shares.eq(1).all():  # Keras's backends and versions differ in what they average there
        raise UnsupportedModel("with padding='same' it averages fewer steps at the ends")
    return sums.mT


def _padded(layer: keras.Layer, x: Tensor, span: int, value: float = 0) -> Tensor:
    """As [batch, channels, steps]."""
    require(data_format=(layer.data_format, "channels_last"))
    sides = (span - 1 if layer.padding == "causal" else 0, 0)
    if layer.padding == "same":
        # Just enough for an output at each stride that starts in the input. An odd step goes after.
        total = max(0, span - 1 - (x.shape[1] - 1) % layer.strides[0])
        sides = (total // 2, total - total // 2)
    return functional.pad(x.mT, sides, value=value)


def _global_pool(
    pool: Callable[..., Tensor], _: "StandIn", layer: keras.Layer, x: Tensor
) -> Tensor:
    return pool(x, 1 if layer.data_format == "channels_last" else 2, layer.keepdims)


def _flatten(model: "StandIn", layer: keras.Layer, x: Tensor) -> Tensor:
    return (x if layer.data_format == "channels_last" else x.movedim(1, -1)).reshape(len(x), -1)


def _zero_padding(model: "StandIn", layer: keras.Layer, x: Tensor) -> Tensor:
    require(data_format=(getattr(layer, "data_format", "channels_last"), "channels_last"))
    return functional.pad(x, (0, 0, *layer.padding))


def _time_distributed(model: "StandIn", layer: keras.Layer, x: Tensor) -> Tensor:
    y: Tensor = model.run(layer.layer, x.flatten(0, 1))
    return y.reshape(len(x), -1, *y.shape[1:])


def _relu(model: "StandIn", layer: keras.Layer, x: Tensor) -> Tensor:
    require(threshold=(layer.threshold, 0))
    y = functional.leaky_relu(x, layer.negative_slope) if layer.negative_slope else x.relu()
    return y if layer.max_value is None else y.clamp(max=layer.max_value)


def _normalization(model: "StandIn", layer: keras.Layer, x: Tensor) -> Tensor:
    names = ("adapt_mean", "adapt_variance") if layer.input_mean is None else ("mean", "variance")
    shape = tuple(layer.mean.shape)
    center, variance = (model.tensor(getattr(layer, name)).reshape(shape).to(x) for name in names)
    scale = variance.sqrt().clamp(min=keras.config.epsilon())
    y: Tensor = x * scale + center if layer.invert else (x - center) / scale
    return y


def _gain_and_shift(model: "StandIn", layer: keras.Layer) -> tuple[Any, Any]:
    gain, shift = layer.gamma if layer.scale else None, layer.beta if layer.center else None
    return model.tensor(gain), model.tensor(shift)


def _batch_normalization(model: "StandIn", layer: keras.Layer, x: Tensor) -> Tensor:
    mean, variance = map(model.tensor, (layer.moving_mean, layer.moving_variance))
    terms = (mean, variance, *_gain_and_shift(model, layer))
    y = functional.batch_norm(x.movedim(layer.axis, 1), *terms, eps=layer.epsilon)
    return y.movedim(1, layer.axis)


def _layer_normalization(model: "StandIn", layer: keras.Layer, x: Tensor) -> Tensor:
    require(rms_scaling=(layer.rms_scaling, False))
    axes = [layer.axis] if isinstance(layer.axis, int) else list(layer.axis)
    ends = list(range(-len(axes), 0))
    x = x.movedim(axes, ends)
    y = functional.layer_norm(x, x.shape[ends[0] :], *_gain_and_shift(model, layer), layer.epsilon)
    return y.movedim(ends, axes)


def _rescaling(model: "StandIn", layer: keras.Layer, x: Tensor) -> Tensor:
    scale, offset = (x.new_tensor(term) for term in (layer.scale, layer.offset))
    return x * scale + offset


def merge(operation: Callable[[Tensor, Tensor], Tensor], parts: list[Tensor]) -> Tensor:
    """Keras gives a part with fewer axes new ones after the batch."""
    rank = max(x.dim() for x in parts)
    return reduce(operation, (x[:, *[None] * (rank - x.dim())] for x in parts))


_MERGES: Handlers = {
    "Add": operator.add,
    "Subtract": operator.sub,
    "Multiply": operator.mul,
    "Maximum": torch.maximum,
    "Minimum": torch.minimum,
}
_WITHOUT_EFFECT = (
    *("Dropout", "SpatialDropout1D", "AlphaDropout", "GaussianDropout", "GaussianNoise"),
    *("Identity", "ActivityRegularization"),
)
#: By the name of the class.
LAYERS: Handlers = {
    "Dense": _dense,
    "Conv1D": _conv,
    "TimeDistributed": _time_distributed,
    "Embedding": lambda m, layer, x: functional.embedding(x.long(), m.tensor(layer.embeddings)),
    "AveragePooling1D": _average_pool,
    "MaxPooling1D": _max_pool,
    "GlobalAveragePooling1D": partial(_global_pool, torch.mean),
    "GlobalMaxPooling1D": partial(_global_pool, torch.amax),
    "Flatten": _flatten,
    "Reshape": lambda m, layer, x: x.reshape(len(x), *layer.target_shape),
    "Permute": lambda m, layer, x: x.permute(0, *layer.dims),
    "RepeatVector": lambda m, layer, x: x[:, None].expand(-1, layer.n, -1),
    "UpSampling1D": lambda m, layer, x: x.repeat_interleave(layer.size, 1),
    "Cropping1D": lambda m, layer, x: x[:, layer.cropping[0] : x.shape[1] - layer.cropping[1]],
    "ZeroPadding1D": _zero_padding,
    "Activation": lambda m, layer, x: _activation(m, layer)(x),
    "ReLU": _relu,
    "LeakyReLU": lambda m, layer, x: functional.leaky_relu(x, layer.negative_slope),
    "ELU": lambda m, layer, x: functional.elu(x, layer.alpha),
    "PReLU": lambda m, layer, x: x.relu() + m.tensor(layer.alpha) * x.clamp(max=0),
    "Normalization": _normalization,
    "BatchNormalization": _batch_normalization,
    "LayerNormalization": _layer_normalization,
    "Rescaling": _rescaling,
    "Concatenate": lambda m, layer, parts: torch.cat(list(parts), layer.axis),
    "Average": lambda m, layer, parts: merge(operator.add, parts) / len(parts),
    **{name: lambda m, layer, parts, op=op: merge(op, parts) for name, op in _MERGES.items()},
    **dict.fromkeys(_WITHOUT_EFFECT, lambda m, layer, x: x),
}
