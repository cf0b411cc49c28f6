"""Convolution, ReLU and average pooling in one pass."""

from functools import lru_cache

import torch
from torch import Tensor

from tsengine.backends import backend_for
from tsengine.layers import Conv1d
from tsengine.layers.limits import MAX_WIDTH, check_int
from tsengine.ops import checks
from tsengine.ops.library import define


def conv_relu_pool(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    padding: int = 0,
    pool: int = 1,
    *,
    model_index: checks.Indices | None = None,
) -> Tensor:
    """`avg_pool1d(relu(conv1d(x, weight, bias, padding=padding)), pool)`.

    `x` is [batch, channels, length] or [channels, length]. `weight` is [filters, channels, kernel]
    and `bias` [filters]; with a leading axis on both, there is a model for each signal, or the one
    that `model_index` names.
    """
    checks.check_tensor("x", x)
    checks.check_integers(padding=padding, pool=pool)
    if x.dim() == 2:
        return conv_relu_pool(x[None], weight, bias, padding, pool, model_index=model_index)[0]
    y: Tensor = _conv(x, weight, bias, padding, pool, checks.as_integers(model_index))
    return y


@lru_cache(maxsize=256)
def _layer(filters: int, channels: int, kernel: int, padding: int, pool: int, bias: bool) -> Conv1d:
    check_int("channels", channels, 1, MAX_WIDTH)
    return Conv1d(filters, kernel, "relu", padding, pool, bias)


def _check(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    padding: int,
    pool: int,
    model_index: Tensor | None,
) -> tuple[Conv1d, tuple[int, int, int]]:
    """The layer, and the size of its output."""
    checks.check_float("x", x)
    checks.check_same_type("x", x, "weight", weight)
    checks.check_shape("x", x, "batch", "channels", "length")
    models = ("models",) if weight.dim() == 4 else ()
    checks.check_shape("weight", weight, *models, "filters", x.shape[1], "kernel")
    if bias is not None:
        checks.check_same_type("bias", bias, "weight", weight)
        checks.check_shape("bias", bias, *weight.shape[:-2])
    checks.check_model_index(model_index, weight if models else weight[None], x.shape[0])
    filters, channels, kernel = map(int, weight.shape[-3:])
    layer = _layer(filters, channels, kernel, padding, pool, bias is not None)
    checks.check_at_least(
        "the length of x", x.shape[2], max(1, layer.receptive_field - 2 * padding)
    )
    return layer, (
        x.shape[0],
        filters,
        (x.shape[2] + 2 * padding - layer.receptive_field) // pool + 1,
    )


def _rows(weight: Tensor, bias: Tensor | None) -> Tensor:
    """torch's weight and bias in the layer's own layout, [models, parameters]."""
    checks.check_memory("a copy of weight", weight.shape, weight)
    rows = weight.mT.flatten(-3)
    if bias is not None:
        rows = torch.cat([rows, bias], dim=-1)
    return rows if weight.dim() == 4 else rows[None]


def _forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    padding: int,
    pool: int,
    model_index: Tensor | None = None,
) -> Tensor:
    layer, size = _check(x, weight, bias, padding, pool, model_index)
    checks.check_memory("the output", size, x)
    weights = _rows(weight, bias)
    model_index = checks.checked_models(model_index, weights)
    return backend_for(x).convolve(layer, x, weights, model_index)


def _fake_forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    padding: int,
    pool: int,
    model_index: Tensor | None = None,
) -> Tensor:
    return x.new_empty(_check(x, weight, bias, padding, pool, model_index)[1])


def _backward(
    dy: Tensor,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    padding: int,
    pool: int,
    model_index: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    layer, size = _check(x, weight, bias, padding, pool, model_index)
    checks.check_gradient("dy", dy, size, x)
    checks.check_gradient_memory(x=x)
    weights = _rows(weight, bias)
    model_index = checks.checked_models(model_index, weights)
    dx, drows = backend_for(x).convolve_backward(layer, x, weights, model_index, dy)
    dweight, dbias = weight.new_empty(weight.shape), weight.new_zeros(weight.shape[:-2])
    taps = layer.filters * layer.kernel * x.shape[1]
    dweight.mT.copy_(drows[:, :taps].view(dweight.mT.shape))
    if bias is not None:
        dbias.copy_(drows[:, taps:].view(bias.shape))
    return dx, dweight, dbias


def _fake_backward(
    dy: Tensor, x: Tensor, weight: Tensor, *options: object
) -> tuple[Tensor, Tensor, Tensor]:
    return x.new_empty(x.shape), x.new_empty(weight.shape), x.new_empty(weight.shape[:-2])


def _gradients(inputs: list[object], dy: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
    dx, dweight, dbias = _conv_backward(dy, *inputs)
    return dx, dweight, None if inputs[2] is None else dbias


_ARGUMENTS = "Tensor x, Tensor weight, Tensor? bias, int padding, int pool, Tensor? model_index"
_conv_backward = define(
    f"conv_relu_pool_backward(Tensor dy, {_ARGUMENTS}=None) -> (Tensor, Tensor, Tensor)",
    _backward,
    _fake_backward,
)
_conv = define(f"conv_relu_pool({_ARGUMENTS}=None) -> Tensor", _forward, _fake_forward, _gradients)
