"""Pools. Those along one axis are layers of their own, and others reduce their patches."""

import math

import torch
from torch import Tensor

from tsengine.importers.aten_ops.arithmetic import mul
from tsengine.importers.aten_ops.conv import Sizes, for_each, padded, patches, without_padding
from tsengine.importers.aten_ops.products import resample
from tsengine.importers.aten_ops.reductions import INDICES, Extreme, max_along, reduce
from tsengine.importers.trace.index import Rows, current_graph, literal
from tsengine.layers import AvgPool, MaxPool
from tsengine.layers.base import Shape
from tsengine.layers.pooling import Pool


def avg_pool(
    axes: int,
    x: Tensor,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    ceil_mode: bool = False,
    *options: object,
) -> Tensor:
    kernel, stride, padding = (for_each(axes, s) for s in (kernel, stride or kernel, padding))
    pads = _pads(x, kernel, stride, padding, [1] * axes, ceil_mode)
    if axes == 1:
        values, sides = without_padding(padded(x, pads), kernel[0] - 1)
        y = _slide(AvgPool(kernel[0], stride[0], sides), values)
    else:
        y = reduce("mean", patches(padded(x, pads), kernel, stride, [1] * axes), -1)
    # At the ends, torch may divide by another number than the kernel's size.
    ones, pool = x.new_ones(1, *x.shape[-axes:]), getattr(torch.ops.aten, f"avg_pool{axes}d")
    theirs = pool(ones, kernel, stride, padding, ceil_mode, *options)
    return mul(y, literal(theirs / pool(padded(ones, pads), kernel, stride))[0])


def max_pool(
    axes: int,
    x: Tensor,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
    ceil_mode: bool = False,
) -> Tensor:
    options = (kernel, stride or kernel, padding, dilation)
    kernel, stride, padding, dilation = (for_each(axes, sizes) for sizes in options)
    pads = _pads(x, kernel, stride, padding, dilation, ceil_mode)
    lowest = float(literal(-math.inf))
    x = padded(x, pads, lowest)
    if dilation == [1]:
        x, sides = without_padding(x, kernel[0] - 1, lowest)
        return x if kernel == stride == [1] else _slide(MaxPool(kernel[0], stride[0], sides), x)
    return reduce("max", patches(x, kernel, stride, dilation), -1)


def adaptive_avg_pool1d(x: Tensor, output_size: Sizes) -> Tensor:
    if output_size[0] == 1:
        return reduce("mean", x, -1, keepdim=True)
    if x.shape[-1] % output_size[0]:
        return resample("adaptive_avg_pool1d", 1, x, output_size)
    return _slide(AvgPool(x.shape[-1] // output_size[0]), x)


def adaptive_max_pool1d(x: Tensor, output_size: Sizes) -> Extreme:
    length, count = x.shape[-1], output_size[0]
    if count > 1 and length % count == 0:
        return _slide(MaxPool(length // count), x), INDICES
    spans = (x[..., i * length // count : -(-(i + 1) * length // count)] for i in range(count))
    return torch.stack([max_along(span, -1)[0] for span in spans], -1), INDICES


def _slide(layer: Pool, x: Tensor) -> Tensor:
    """Along the last axis. All other axes of a sequence are its channels."""
    rows = Rows([x], x.dim() - 1)
    ids = rows.operands[0].T
    y = layer.output([Shape(*ids.shape)])
    return rows.spread(current_graph.get().add(layer, (y.steps, y.width), ids).T)


def _pads(
    x: Tensor, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> list[tuple[int, int]]:
    """With `ceil_mode`, one more window may reach past the padding, if it starts before it."""
    pads = []
    for length, size, step, side, gap in zip(
        x.shape[-len(kernel) :], kernel, stride, padding, dilation, strict=True
    ):
        span = (size - 1) * gap + 1
        overhang = -(length + 2 * side - span) % step
        pads.append((side, side + overhang if ceil_mode and side + overhang < span else side))
    return pads
