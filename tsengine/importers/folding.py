"""Folds per-channel gains and shifts, such as batch norm's, into a neighbouring affine layer.

The arithmetic is in float64, so that a float32 network's weights are rounded once.
"""

from dataclasses import replace

import torch
from torch import Tensor

from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.traced_value import TracedValue, WeightedLayer
from tsengine.layers import Conv1d, Dense, Flatten, Last, Mean
from tsengine.layers.recurrent import Recurrent

Layers = tuple[WeightedLayer, ...]


def rescale(x: TracedValue, gain: Tensor | float = 1.0, shift: Tensor | float = 0.0) -> TracedValue:
    """`x * gain + shift`, folded into a preceding affine layer, or else as a diagonal layer."""
    terms = [torch.as_tensor(t, dtype=torch.float64, device=x.index.device) for t in (gain, shift)]
    index, *terms = torch.broadcast_tensors(x.index, *terms)
    for y in (x.reindex(index), x.reindex(index).infer_flatten()):
        gains, shifts = (_by_channel(y, term) for term in terms)
        if gains is not None and shifts is not None:
            return replace(y, layers=fold_into_previous(y.layers, gains, shifts))
    raise UnsupportedModel("its constant differs between sequences or steps, not only by channel")


def fold_batch_norm(
    x: TracedValue, axis: int, mean: Tensor, var: Tensor, weight: Tensor | None, bias: Tensor | None
) -> TracedValue:
    """Batch norm along `axis`, with running statistics. `var` includes epsilon."""
    gain = var.rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * gain
    shape = (-1, *[1] * (x.index.dim() - 1 - axis % x.index.dim()))
    return rescale(x, gain.view(shape), shift.view(shape))


def _by_channel(x: TracedValue, values: Tensor) -> Tensor | None:
    channels = x.index % x.shape.width
    table = values.new_zeros(x.shape.width).index_put((channels,), values)
    return table if table[channels].equal(values) else None


def fold_into_previous(layers: Layers, gain: Tensor, shift: Tensor) -> Layers:
    """The layers, followed by a gain and a shift for each channel."""
    end = len(layers)
    while end and isinstance(layers[end - 1].layer, Last | Mean):
        end -= 1
    if end:
        before = layers[end - 1]
        if isinstance(before.layer, Dense | Conv1d) and before.layer.activation is None:
            weight = (before.weights["weight"].movedim(0, -1) * gain).movedim(-1, 0)
            weights = {"weight": weight, "bias": before.weights.get("bias", 0) * gain + shift}
            folded = replace(before, layer=replace(before.layer, bias=True), weights=weights)
            return (*layers[: end - 1], folded, *layers[end:])
    weights = {"weight": gain.diag(), "bias": shift}
    return (*layers, WeightedLayer(Dense(len(gain)), weights, diagonal=True))


def fold_into_next(layers: Layers) -> Layers:
    """Folds each diagonal layer into the next layer with weights, where that is exact."""
    kept: list[WeightedLayer] = []
    for weighted in layers:
        between = kept[-1].layer if kept and isinstance(kept[-1].layer, Flatten | Mean) else None
        position = len(kept) - (2 if between else 1)
        if position >= 0 and _is_pure_diagonal(kept[position]) and _can_absorb(weighted):
            channels_first = isinstance(between, Flatten) and between.channels_first
            weighted = _absorb(kept.pop(position), weighted, channels_first)
        kept.append(weighted)
    return tuple(kept)


def _is_pure_diagonal(weighted: WeightedLayer) -> bool:
    layer = weighted.layer
    return weighted.diagonal and isinstance(layer, Dense) and layer.activation is None


def _can_absorb(weighted: WeightedLayer) -> bool:
    layer = weighted.layer
    if isinstance(layer, Conv1d):
        return layer.padding == 0  # the padding's zeros must not be shifted
    return layer.biases > 0 if isinstance(layer, Recurrent) else isinstance(layer, Dense)


def _absorb(diagonal: WeightedLayer, into: WeightedLayer, channels_first: bool) -> WeightedLayer:
    layer = into.layer
    suffix = "_ih" if isinstance(layer, Recurrent) else ""
    weight, bias = into.weights[f"weight{suffix}"], into.weights.get(f"bias{suffix}", 0)
    gain, shift = diagonal.weights["weight"].diagonal(), diagonal.weights["bias"]
    steps = weight.shape[-1] // len(gain)  # more than one after Flatten
    repeat = torch.repeat_interleave if channels_first else Tensor.repeat
    bias = (weight * repeat(shift, steps)).flatten(1).sum(1) + bias
    folded = {f"weight{suffix}": weight * repeat(gain, steps), f"bias{suffix}": bias}
    if isinstance(layer, Dense | Conv1d):
        layer = replace(layer, bias=True)
    return WeightedLayer(layer, into.weights | folded)
