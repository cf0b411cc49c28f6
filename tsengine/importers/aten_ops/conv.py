"""Convolution along time, and zero padding."""

from torch import Tensor
from torch.nn import functional

from tsengine.importers.aten_ops.dense import linear
from tsengine.importers.errors import UnsupportedModel, require
from tsengine.importers.traced_states import Padded
from tsengine.importers.traced_value import TracedValue
from tsengine.layers import Conv1d

Size = tuple[int] | list[int]


def pad(
    x: TracedValue, pad: list[int], mode: str = "constant", value: float | None = None
) -> Padded:
    require(mode=(mode, "constant"), value=(value or 0, 0))
    return Padded(functional.pad(x.index, pad, value=-1), (x,))


def constant_pad(x: TracedValue, sides: list[int], value: float = 0) -> Padded:
    return pad(x, sides, value=value)


def conv1d(
    x: TracedValue | Padded,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = (1,),
    padding: Size | str = (0,),
    dilation: Size = (1,),
    groups: int = 1,
) -> TracedValue:
    require(groups=(groups, 1))
    filters, _, kernel = weight.shape
    if isinstance(padding, str):
        zeros = (kernel - 1) * dilation[0] if padding == "same" else 0
    else:
        zeros = 2 * padding[0]
    if isinstance(x, TracedValue) and (x.index.shape[-1], zeros) == (1, 0) and not _is_time_last(x):
        # With nothing to slide along, it is a linear map, often of lags passed as channels.
        return linear(x.transposed(), weight[..., 0], bias).transposed()

    x, before, after = split_padding(x)
    pads = (before + zeros // 2, after + zeros - zeros // 2)
    layer = Conv1d(
        filters, kernel, padding=pads, bias=bias is not None, dilation=dilation[0], stride=stride[0]
    )
    y = x.then(layer, weight=weight.mT, bias=bias)
    return y.reindex(y.full_index.mT)


def split_padding(x: TracedValue | Padded) -> tuple[TracedValue, int, int]:
    """The unpadded value, which must be [batch, channels, steps], and its padding on each side."""
    before = after = 0
    if isinstance(x, Padded):
        is_value = (x.index >= 0).flatten(end_dim=-2).any(0).int()
        before, after = int(is_value.argmax()), int(is_value.flip(0).argmax())
        x = x.sources[0].reindex(x.index[..., before : len(is_value) - after])
    if not _is_time_last(x):
        raise UnsupportedModel(
            f"its input is not the whole of [batch, {x.shape.width} channels, "
            f"{x.shape.steps} steps], in that order"
        )
    return x, before, after


def _is_time_last(x: TracedValue) -> bool:
    return not x.shape.flat and x.index.equal(x.full_index.mT)
