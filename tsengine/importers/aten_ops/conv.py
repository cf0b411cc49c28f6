"""Convolutions. Those along one axis are `Conv1d`, and others a product with their patches."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tsengine.importers.aten_ops.arithmetic import scale_and_shift
from tsengine.importers.aten_ops.products import MOST_GROUPS, linear, matmul
from tsengine.importers.graph.nodes import ZERO
from tsengine.importers.trace.index import Rows, as_blocks, current_graph
from tsengine.layers import Conv1d

Sizes = Sequence[int]


def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Tensor:
    axes = weight.dim() - 2
    stride, padding, dilation = (for_each(axes, sizes) for sizes in (stride, padding, dilation))
    pads = [(side, side) for side in padding]
    if transposed:  # a convolution with the flipped kernel, over an input with zeros in between
        spread = x.new_zeros(*x.shape[:2], *(np.array(x.shape[2:]) - 1) * stride + 1)
        spread[tuple(slice(None, None, step) for step in (1, 1, *stride))] = x
        befores = (np.array(weight.shape[2:]) - 1) * dilation - padding
        pads = list(zip(befores, befores + for_each(axes, output_padding), strict=True))
        weight = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
        x, weight, stride = spread, weight.flip(list(range(2, 2 + axes))), [1] * axes
    return _convolve(padded(x, pads), weight, bias, stride, dilation, groups)


def for_each(axes: int, sizes: Sizes) -> list[int]:
    return list(sizes) * (axes // len(sizes))


def padded(x: Tensor, pads: Sequence[tuple[int, int]], code: float = ZERO) -> Tensor:
    """`pads` are for the last axes."""
    return functional.pad(x, [int(side) for pair in reversed(pads) for side in pair], value=code)


def patches(x: Tensor, kernel: Sizes, stride: Sizes, dilation: Sizes) -> Tensor:
    """[..., *sizes] -> [..., *positions, values under the kernel]."""
    for size, step, gap in zip(kernel, stride, dilation, strict=True):
        x = x.unfold(-len(kernel), (size - 1) * gap + 1, step)[..., ::gap]
    return x.flatten(-len(kernel))


def without_padding(x: Tensor, most: int, code: float = ZERO) -> tuple[Tensor, tuple[int, int]]:
    """Takes up to `most` steps of padding off each end of the last axis, and says how many."""
    filled = (x != code).reshape(-1, x.shape[-1]).any(0).int()
    before, after = (min(int(side.argmax()), most) for side in (filled, filled.flip(0)))
    return x[..., before : len(filled) - after], (before, after)


def _convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: Sizes, dilation: Sizes, groups: int
) -> Tensor:
    kernel = weight.shape[2:]
    if 1 < groups <= MOST_GROUPS:
        biases = [None] * groups if bias is None else bias.chunk(groups)
        parts = zip(x.chunk(groups, 1), weight.chunk(groups), biases, strict=True)
        return torch.cat([_convolve(*part, stride, dilation, 1) for part in parts], 1)
    if groups == 1 and len(kernel) == 2 and kernel[1] == x.shape[3]:  # it covers all columns
        x, weight = (one.mT.flatten(1, 2) for one in (x, weight))
        return _convolve(x, weight, bias, stride[:1], dilation[:1], 1)[..., None]
    is_plain = groups == len(kernel) == 1
    if is_plain and (y := _conv1d(x, weight, bias, stride[0], dilation[0])) is not None:
        return y
    under = patches(x, kernel, stride, dilation).movedim(1, -2).flatten(-2)
    if groups == 1:
        return linear(under, weight.flatten(1), bias).movedim(-1, 1)
    kernels = weight.flatten(1).unflatten(0, (groups, -1)).mT
    y = matmul(under.unflatten(-1, (groups, 1, -1)), kernels).flatten(-3)
    return scale_and_shift(y, None, bias).movedim(-1, 1)


def _conv1d(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, dilation: int
) -> Tensor | None:
    """None where it is no more than a `Dense`, or its weights cannot be a layer's own."""
    (filters, channels, kernel), length = weight.shape, x.shape[-1]
    blocks = as_blocks(weight=weight.mT, bias=bias)
    if blocks is None or length == 1:
        return None
    x, pads = without_padding(x, length)
    rows = Rows([x.mT], 1)
    (ids,), steps = rows.operands, (length - (kernel - 1) * dilation - 1) // stride + 1
    period = -(-length // stride)
    if len(rows) > 1:  # one sequence has several signals, which go end to end with their padding
        if kernel == 1:
            return None
        sides = (pads[0], pads[1] + period * stride - length)
        ids, pads = np.pad(ids, ((0, 0), sides, (0, 0)), constant_values=ZERO), (0, 0)
        total = (len(rows) * period * stride - (kernel - 1) * dilation - 1) // stride + 1
    else:
        total = steps
    layer = Conv1d(filters, kernel, None, pads, 1, bias is not None, dilation, stride)
    graph = current_graph.get()
    y = graph.add(layer, (total, filters), ids.reshape(-1, channels), **blocks)
    graph.nodes_in(y)[0].signal_steps = ids.shape[1]
    return rows.spread(y[period * np.arange(len(rows))[:, None] + np.arange(steps)]).mT
