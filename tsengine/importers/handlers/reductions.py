"""The mean and the maximum of all steps."""

import torch

from tsengine.importers.errors import UnsupportedModel
from tsengine.importers.handlers.registry import reads
from tsengine.importers.special_values import Argmax
from tsengine.importers.traced_value import TracedValue, WeightedLayer
from tsengine.layers import Layer, MaxPool, Mean


@reads("mean")
def mean(
    x: TracedValue,
    dim: list[int] | None = None,
    keepdim: bool = False,
    dtype: torch.dtype | None = None,
) -> TracedValue:
    return _reduce(x, Mean(), dim, keepdim)


@reads("amax")
def amax(x: TracedValue, dim: list[int] | None = None, keepdim: bool = False) -> TracedValue:
    return _reduce(x, MaxPool(x.shape.steps), dim, keepdim)


@reads("max")
def max_along(
    x: TracedValue, dim: object = None, keepdim: bool = False
) -> tuple[TracedValue, Argmax]:
    if not isinstance(dim, int):
        raise UnsupportedModel("it has no dim, and the engine only takes a maximum over time")
    y = amax(x, [dim], keepdim)
    return y, Argmax(y.index, (y,))


def _reduce(x: TracedValue, layer: Layer, dim: list[int] | None, keepdim: bool) -> TracedValue:
    axes = dim or list(range(x.index.dim()))
    ends = list(range(-len(axes), 0))
    terms = x.index.movedim(axes, ends).flatten(ends[0]).sort().values  # [..., terms]
    first = x.index.amin(axes, keepdim)
    if terms.shape[-1] == 1:
        return x.at(first)
    size, width = x.shape.size, x.shape.width
    oldest = terms[..., :1] // size * size + terms[..., :1] % width
    if not terms.equal(oldest + x.count(x.shape.steps) * width):
        raise UnsupportedModel("it runs over something other than all steps of one channel")
    return x.then(WeightedLayer(layer)).at(first // size * width + first % width)
