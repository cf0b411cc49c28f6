"""Pooling along time, and the mean and the maximum of all steps."""

import torch

from tsengine.importers.aten_ops.conv import Size, split_padding
from tsengine.importers.errors import UnsupportedModel, require
from tsengine.importers.traced_states import Argmax, Padded
from tsengine.importers.traced_value import TracedValue
from tsengine.layers import AvgPool, Conv1d, Layer, MaxPool, Mean
from tsengine.layers.pooling import Pool


def avg_pool1d(
    x: TracedValue | Padded,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> TracedValue:
    size, step, zeros = kernel_size[0], (stride or kernel_size)[0], padding[0]
    if zeros:
        require(count_include_pad=(count_include_pad, True))
    if _overhang(x.index.shape[-1], size, step, zeros):
        require(ceil_mode=(ceil_mode, False))
    x, before, after = split_padding(x)
    return pool(x, AvgPool(size, step, (before + zeros, after + zeros)))


def max_pool1d(
    x: TracedValue,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = (0,),
    dilation: Size = (1,),
    ceil_mode: bool = False,
) -> TracedValue:
    require(dilation=(dilation[0], 1))
    size, step, pad = kernel_size[0], (stride or kernel_size)[0], padding[0]
    overhang = _overhang(x.index.shape[-1], size, step, pad) if ceil_mode else 0
    return pool(x, MaxPool(size, step, (pad, pad + overhang)))


def adaptive_avg_pool1d(x: TracedValue, output_size: Size) -> TracedValue:
    if output_size[0] == 1:
        return mean(x, [-1], keepdim=True)
    return pool(x, AvgPool(_adaptive_size(x, output_size[0])))


def adaptive_max_pool1d(x: TracedValue, output_size: Size) -> tuple[TracedValue, Argmax]:
    if output_size[0] == 1:
        y = amax(x, [-1], keepdim=True)
    else:
        y = pool(x, MaxPool(_adaptive_size(x, output_size[0])))
    return y, Argmax(y.index, (y,))


def pool(x: TracedValue, layer: Pool) -> TracedValue:
    """`layer` on [batch, channels, steps], fused into the preceding `Conv1d` if possible."""
    x, _, _ = split_padding(x)
    conv = x.layers[-1].layer if x.layers else None
    if layer == AvgPool(layer.size) and isinstance(conv, Conv1d) and conv.pool == 1:
        y = x.with_options(-1, pool=layer.size)
    else:
        y = x.then(layer)
    return y.reindex(y.full_index.mT)


def _overhang(steps: int, size: int, step: int, pad: int) -> int:
    """How far the extra window of `ceil_mode` reaches past the padding."""
    overhang = -(steps + 2 * pad - size) % step
    return overhang if pad + overhang < size else 0  # torch starts no window in the padding


def _adaptive_size(x: TracedValue, output_size: int) -> int:
    steps = x.index.shape[-1]
    if steps % output_size:
        raise UnsupportedModel(f"{output_size=} does not divide the {steps} steps evenly")
    return steps // output_size


def mean(
    x: TracedValue,
    dim: list[int] | None = None,
    keepdim: bool = False,
    dtype: torch.dtype | None = None,
) -> TracedValue:
    return _reduce(x, Mean(), dim, keepdim)


def amax(x: TracedValue, dim: list[int] | None = None, keepdim: bool = False) -> TracedValue:
    return _reduce(x, MaxPool(x.shape.steps), dim, keepdim)


def max_along(
    x: TracedValue, dim: object = None, keepdim: bool = False
) -> tuple[TracedValue, Argmax]:
    if not isinstance(dim, int):
        raise UnsupportedModel("it has no dim, but only a maximum over time is supported")
    y = amax(x, [dim], keepdim)
    return y, Argmax(y.index, (y,))


def _reduce(x: TracedValue, layer: Layer, dim: list[int] | None, keepdim: bool) -> TracedValue:
    axes = dim or list(range(x.index.dim()))
    ends = list(range(-len(axes), 0))
    terms = x.index.movedim(axes, ends).flatten(ends[0]).sort().values  # [..., terms]
    first = x.index.amin(axes, keepdim)
    if terms.shape[-1] == 1:
        return x.reindex(first)
    size, width = x.shape.size, x.shape.width
    oldest = terms[..., :1] // size * size + terms[..., :1] % width
    if not terms.equal(oldest + x.arange(x.shape.steps) * width):
        raise UnsupportedModel("it runs over something other than all steps of one channel")
    return x.then(layer).reindex(first // size * width + first % width)
