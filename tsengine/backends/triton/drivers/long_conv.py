"""Convolution of series of any length: a lane is one output position with the steps under it."""

import torch
from torch import Tensor

from tsengine.backends.base import NO_STATE, Batch, Pair, conv_graphs
from tsengine.backends.passes import Passes
from tsengine.backends.triton.drivers.backward import backward
from tsengine.backends.triton.drivers.forward import forward
from tsengine.backends.triton.limits import why_not_one_launch
from tsengine.backends.triton.tile.tiling import Target
from tsengine.layers import Conv1d


def fits(layer: Conv1d, x: Tensor, passes: Passes) -> bool:
    return not why_not_one_launch(conv_graphs(layer, x.shape[1], x.shape[2])[1], passes)


def by_position(layer: Conv1d, x: Tensor, weights: Tensor, index: Tensor | None) -> Batch:
    whole, position = conv_graphs(layer, x.shape[1], x.shape[2])
    sliding = (whole.output.steps, layer.output_stride, layer.pads[0])
    return Batch(position, x.mT, weights, index, NO_STATE, *sliding)


def conv1d(
    passes: Passes, target: Target, layer: Conv1d, x: Tensor, weights: Tensor, index: Tensor | None
) -> Tensor:
    batch = by_position(layer, x, weights, index)
    y = x.new_empty(len(x), layer.filters, batch.branches)
    forward(passes, target, batch, y.mT[:, :, None], NO_STATE)
    return y


def conv1d_backward(
    passes: Passes,
    target: Target,
    layer: Conv1d,
    x: Tensor,
    weights: Tensor,
    index: Tensor | None,
    dy: Tensor,
) -> Pair:
    batch = by_position(layer, x, weights, index)
    (count, channels, length), (before, after) = x.shape, layer.pads
    # Positions overlap, so each stores its own gradient, and torch adds them in a fixed order.
    span = layer.receptive_field
    patches = x.new_empty(count, channels, span, batch.branches).permute(0, 3, 2, 1)
    _, dweights = backward(passes, target, batch, dy.mT[:, :, None], NO_STATE, NO_STATE, patches)
    size = (count, channels, before + length + after)
    dx = torch.ops.aten.unfold_backward(patches.movedim(3, 1), size, 2, span, batch.stride)
    return dx[..., before : before + length].clone(memory_format=torch.contiguous_format), dweights
