"""Pools that slide along time."""

from dataclasses import replace

from tsengine.importers.errors import UnsupportedModel, require
from tsengine.importers.handlers.conv import Size, along_time
from tsengine.importers.handlers.reductions import amax, mean
from tsengine.importers.handlers.registry import reads
from tsengine.importers.special_values import Argmax, Padded
from tsengine.importers.traced_value import TracedValue, WeightedLayer
from tsengine.layers import AvgPool, Conv1d, MaxPool
from tsengine.layers.pooling import Pool


@reads("avg_pool1d", takes=(Padded,))
def avg_pool1d(
    x: TracedValue | Padded,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> TracedValue:
    size, hop, zeros = kernel_size[0], (stride or kernel_size)[0], padding[0]
    if zeros:
        require(count_include_pad=(count_include_pad, True))
    if _overhang(x.index.shape[-1], size, hop, zeros):
        require(ceil_mode=(ceil_mode, False))
    x, before, after = along_time(x)
    return pool(x, AvgPool(size, hop, (before + zeros, after + zeros)))


@reads("max_pool1d")
def max_pool1d(
    x: TracedValue,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = (0,),
    dilation: Size = (1,),
    ceil_mode: bool = False,
) -> TracedValue:
    require(dilation=(dilation[0], 1))
    size, hop, margin = kernel_size[0], (stride or kernel_size)[0], padding[0]
    overhang = _overhang(x.index.shape[-1], size, hop, margin) if ceil_mode else 0
    return pool(x, MaxPool(size, hop, (margin, margin + overhang)))


@reads("adaptive_avg_pool1d")
def adaptive_avg_pool1d(x: TracedValue, output_size: Size) -> TracedValue:
    if output_size[0] == 1:
        return mean(x, [-1], keepdim=True)
    return pool(x, AvgPool(_even_share(x, output_size[0])))


@reads("adaptive_max_pool1d")
def adaptive_max_pool1d(x: TracedValue, output_size: Size) -> tuple[TracedValue, Argmax]:
    if output_size[0] == 1:
        y = amax(x, [-1], keepdim=True)
    else:
        y = pool(x, MaxPool(_even_share(x, output_size[0])))
    return y, Argmax(y.index, (y,))


def pool(x: TracedValue, layer: Pool) -> TracedValue:
    """`layer` on [batch, channels, steps], inside the convolution before it where that has room."""
    x, _, _ = along_time(x)
    conv = x.layers[-1].layer if x.layers else None
    if layer == AvgPool(layer.size) and isinstance(conv, Conv1d) and conv.pool == 1:
        fused = replace(x.layers[-1], layer=replace(conv, pool=layer.size))
        y = x.with_layer(len(x.layers) - 1, fused)
    else:
        y = x.then(WeightedLayer(layer))
    return y.at(y.grid.mT)


def _overhang(steps: int, size: int, hop: int, margin: int) -> int:
    """How far past the padding the one more pool reaches that `ceil_mode` would add."""
    overhang = -(steps + 2 * margin - size) % hop
    return overhang if margin + overhang < size else 0  # torch starts no pool in the padding


def _even_share(x: TracedValue, output_size: int) -> int:
    steps = x.index.shape[-1]
    if steps % output_size:
        raise UnsupportedModel(f"{output_size=} does not divide the {steps} steps evenly")
    return steps // output_size
