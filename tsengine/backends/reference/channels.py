"""Some channels of a tensor. A list as an index would be copied to a GPU, and wait for it."""

from collections.abc import Sequence

import torch
from torch import Tensor


def picked(x: Tensor, channels: Sequence[int]) -> Tensor:
    """`x[..., channels]`."""
    if list(channels) == list(range(x.shape[-1])):
        return x
    return torch.stack([x[..., channel] for channel in channels], dim=-1)


def placed(x: Tensor, channels: Sequence[int], values: Tensor) -> Tensor:
    """`x`, but with `values` in its `channels`."""
    if list(channels) == list(range(x.shape[-1])):
        return values
    given = dict(zip(channels, values.unbind(-1), strict=True))
    return torch.stack([given.get(*column) for column in enumerate(x.unbind(-1))], dim=-1)
