"""Selects channels and series. No list is an index: its copy to a GPU would synchronise."""

from collections.abc import Sequence

import torch
from torch import Tensor


def select_channels(x: Tensor, channels: Sequence[int]) -> Tensor:
    """`x[..., channels]`."""
    if list(channels) == list(range(x.shape[-1])):
        return x
    return torch.stack([x[..., channel] for channel in channels], dim=-1)


def replace_channels(x: Tensor, channels: Sequence[int], values: Tensor) -> Tensor:
    """`x`, but with `values` in its `channels`."""
    if list(channels) == list(range(x.shape[-1])):
        return values
    given = dict(zip(channels, values.unbind(-1), strict=True))
    return torch.stack([given.get(*column) for column in enumerate(x.unbind(-1))], dim=-1)


def flatten_series(series: Tensor, offsets: Tensor | None) -> tuple[Tensor, Tensor]:
    """Dense or ragged series, as values [total steps, channels] and offsets."""
    if offsets is None:
        offsets = torch.arange(len(series) + 1, device=series.device) * series.shape[1]
        series = series.flatten(0, 1)
    return series if series.dim() == 2 else series[:, None], offsets


def with_future(window: Tensor, known: Sequence[int], future: Tensor) -> Tensor:
    """The window, followed by steps that hold `future` in the `known` channels and zeros beside."""
    zeros = window.new_zeros(*future.shape[:2], window.shape[2])
    return torch.cat([window, replace_channels(zeros, known, future)], dim=1)
