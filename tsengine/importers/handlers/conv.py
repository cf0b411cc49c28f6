"""Convolution, pooling and means along time."""

from dataclasses import replace

import torch
from torch import Tensor

from tsengine.importers.flow import Filled, Flow
from tsengine.importers.handlers.table import reads
from tsengine.importers.refusal import UnsupportedModel
from tsengine.layers import Conv1d, Mean

Size = tuple[int] | list[int]


@reads("conv1d")
def conv1d(
    x: Flow,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = (1,),
    padding: Size | str = (0,),
    dilation: Size = (1,),
    groups: int = 1,
) -> Flow:
    _require(stride=(stride[0], 1), dilation=(dilation[0], 1), groups=(groups, 1))
    _require_time_last(x)
    filters, _, kernel = weight.shape
    if padding == "same" and kernel % 2 == 0:
        raise UnsupportedModel(f"padding='same' pads one end more for the even kernel {kernel}")
    zeros = {"same": kernel // 2, "valid": 0}[padding] if isinstance(padding, str) else padding[0]
    weights = {"weight": weight.mT} | ({} if bias is None else {"bias": bias})
    y = x.then(Filled(Conv1d(filters, kernel, padding=zeros, bias=bias is not None), weights))
    return y.at(y.grid.mT)


@reads("avg_pool1d")
def avg_pool1d(
    x: Flow,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Flow:
    pool, steps = kernel_size[0], x.index.shape[-1]
    _require(padding=(padding[0], 0))
    if stride and pool < steps:
        _require(stride=(stride[0], pool))
    if steps % pool:
        _require(ceil_mode=(ceil_mode, False))
    _require_time_last(x)
    if x.layers and isinstance(conv := x.layers[-1].layer, Conv1d) and conv.pool == 1:
        y = x.with_layer(len(x.layers) - 1, replace(x.layers[-1], layer=replace(conv, pool=pool)))
    else:
        width = x.shape.width
        identity = {"weight": torch.eye(width, device=x.index.device)[:, None]}
        y = x.then(Filled(Conv1d(width, 1, pool=pool, bias=False), identity, "identity"))
    return y.at(y.grid.mT)


@reads("adaptive_avg_pool1d")
def adaptive_avg_pool1d(x: Flow, output_size: Size) -> Flow:
    (size,), steps = output_size, x.index.shape[-1]
    if size == 1:
        return mean(x, [-1], keepdim=True)
    if steps % size:
        raise UnsupportedModel(f"output_size={size} does not divide the {steps} steps evenly")
    return avg_pool1d(x, [steps // size])


@reads("mean")
def mean(
    x: Flow, dim: list[int] | None = None, keepdim: bool = False, dtype: torch.dtype | None = None
) -> Flow:
    axes = dim or list(range(x.index.dim()))
    ends = list(range(-len(axes), 0))
    averaged = x.index.movedim(axes, ends).flatten(ends[0]).sort().values  # [..., terms]
    first = x.index.amin(axes, keepdim)
    if averaged.shape[-1] == 1:
        return x.at(first)
    size, width = x.shape.size, x.shape.width
    oldest = averaged[..., :1] // size * size + averaged[..., :1] % width
    if not averaged.equal(oldest + x.count(x.shape.steps) * width):
        raise UnsupportedModel("it averages something other than all steps of one channel")
    return x.then(Filled(Mean())).at(first // size * width + first % width)


def _require(**settings: tuple[object, object]) -> None:
    for name, (seen, supported) in settings.items():
        if seen != supported:
            raise UnsupportedModel(f"it has {name}={seen}, and the engine only {name}={supported}")


def _require_time_last(x: Flow) -> None:
    if not x.index.equal(x.grid.mT):
        raise UnsupportedModel(
            f"its input is not the whole of [batch, {x.shape.width} channels, "
            f"{x.shape.steps} steps], in that order"
        )
