"""Convolution, ReLU and average pooling in one pass."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from tsengine.backends import backend_for
from tsengine.errors import check_int
from tsengine.layers import Conv1d
from tsengine.layers.limits import MAX_WIDTH
from tsengine.ops import checks
from tsengine.ops.library import define, schema_of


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
    and `bias` [filters]; with a leading axis on both, there is a model for each series, or the one
    that `model_index` names. The result is [batch, filters, pooled length].

    >>> import torch, tsengine as te
    >>> te.ops.conv_relu_pool(torch.randn(8, 1, 30), torch.randn(4, 1, 3), padding=1, pool=2).shape
    torch.Size([8, 4, 15])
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


@dataclass(slots=True)
class _ConvCall:
    x: Tensor
    weight: Tensor
    bias: Tensor | None
    padding: int
    pool: int
    model_index: Tensor | None = None

    def check(self) -> tuple[Conv1d, tuple[int, int, int]]:
        """The layer, and the size of its output."""
        x, weight, bias, padding = self.x, self.weight, self.bias, self.padding
        checks.check_float("x", x)
        checks.check_same_type("x", x, "weight", weight)
        checks.check_shape("x", x, "batch", "channels", "length")
        models = ("models",) if weight.dim() == 4 else ()
        checks.check_shape("weight", weight, *models, "filters", x.shape[1], "kernel")
        if bias is not None:
            checks.check_same_type("bias", bias, "weight", weight)
            checks.check_shape("bias", bias, *weight.shape[:-2])
        checks.check_model_index(self.model_index, weight.shape[0] if models else 1, x.shape[0], x)
        filters, channels, kernel = map(int, weight.shape[-3:])
        layer = _layer(filters, channels, kernel, padding, self.pool, bias is not None)
        shortest = layer.receptive_field - 2 * padding
        checks.check_at_least("the length of x", x.shape[2], max(1, shortest))
        positions = (x.shape[2] - shortest) // self.pool + 1
        return layer, (x.shape[0], filters, positions)

    def models(self) -> tuple[Tensor, Tensor | None]:
        """Needs data: the weights in the layer's layout, [models, parameters], and the index."""
        checks.check_memory("a copy of weight", self.weight.shape, self.weight)
        rows = self.weight.mT.flatten(-3)
        if self.bias is not None:
            rows = torch.cat([rows, self.bias], dim=-1)
        rows = rows if self.weight.dim() == 4 else rows[None]
        return rows, checks.checked_model_index(self.model_index, rows)


def _forward(x: Tensor, *arguments: Any) -> Tensor:
    call = _ConvCall(x, *arguments)
    layer, size = call.check()
    checks.check_memory("the output", size, x)
    return backend_for(x).conv1d(layer, x, *call.models())


def _backward(dy: Tensor, x: Tensor, weight: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    call = _ConvCall(x, weight, *arguments)
    layer, size = call.check()
    checks.check_gradient("dy", dy, size, x)
    checks.check_gradient_memory(x=x)
    dx, drows = backend_for(x).conv1d_backward(layer, x, *call.models(), dy)
    dweight, dbias = weight.new_empty(weight.shape), weight.new_zeros(weight.shape[:-2])
    taps = layer.filters * layer.kernel * x.shape[1]
    dweight.mT.copy_(drows[:, :taps].view(dweight.mT.shape))
    if call.bias is not None:
        dbias.copy_(drows[:, taps:].view(dbias.shape))
    return dx, dweight, dbias


def _gradients(inputs: list[object], dy: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
    dx, dweight, dbias = _conv_backward(dy, *inputs)
    return dx, dweight, None if inputs[2] is None else dbias


_conv_backward = define(
    f"conv_relu_pool_backward(Tensor dy, {schema_of(_ConvCall)}) -> (Tensor, Tensor, Tensor)",
    _backward,
    lambda dy, x, weight, *_: tuple(map(x.new_empty, (x.shape, weight.shape, weight.shape[:-2]))),
)
_conv = define(
    f"conv_relu_pool({schema_of(_ConvCall)}) -> Tensor",
    _forward,
    lambda x, *arguments: x.new_empty(_ConvCall(x, *arguments).check()[1]),
    _gradients,
    twice=True,
)
