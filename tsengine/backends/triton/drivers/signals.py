"""Convolution of signals of any length: a lane is one pooled position with the steps under it."""

from dataclasses import replace
from functools import lru_cache

import torch
from torch import Tensor

from tsengine.backends.base import NO_STATE
from tsengine.backends.triton.drivers.backward import backward
from tsengine.backends.triton.drivers.batch import Batch
from tsengine.backends.triton.drivers.forward import forward
from tsengine.layers import Chain, Conv1d


@lru_cache(maxsize=256)
def position_chain(layer: Conv1d, channels: int) -> Chain:
    return Chain(layer.receptive_field, channels, [replace(layer, padding=0)])


def _positions(layer: Conv1d, x: Tensor, weights: Tensor, model_index: Tensor | None) -> Batch:
    count = (x.shape[2] + sum(layer.pads) - layer.receptive_field) // layer.output_stride + 1
    chain = position_chain(layer, x.shape[1])
    return Batch(chain, x.mT, weights, model_index, count, layer.output_stride, layer.pads[0])


def convolve(layer: Conv1d, x: Tensor, weights: Tensor, model_index: Tensor | None) -> Tensor:
    batch = _positions(layer, x, weights, model_index)
    y = x.new_empty(len(x), layer.filters, batch.branches)
    forward(batch, NO_STATE, y.mT[:, :, None], NO_STATE)
    return y


def convolve_backward(
    layer: Conv1d, x: Tensor, weights: Tensor, model_index: Tensor | None, dy: Tensor
) -> tuple[Tensor, Tensor]:
    batch = _positions(layer, x, weights, model_index)
    (count, channels, length), (before, after) = x.shape, layer.pads
    # Positions overlap, so each leaves its own gradient, and torch adds them in a fixed order.
    patches = x.new_empty(count, channels, layer.receptive_field, batch.branches).permute(
        0, 3, 2, 1
    )
    dweights = backward(batch, NO_STATE, dy.mT[:, :, None], NO_STATE, patches, NO_STATE)
    size = (count, channels, before + length + after)
    dx = torch.ops.aten.unfold_backward(
        patches.movedim(3, 1), size, 2, layer.receptive_field, layer.output_stride
    )
    return dx[..., before : before + length].clone(memory_format=torch.contiguous_format), dweights
