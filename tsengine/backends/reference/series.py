import torch
from torch import Tensor


def flatten_series(series: Tensor, offsets: Tensor | None) -> tuple[Tensor, Tensor]:
    """Series of one length or of many, as values [total steps, channels] and offsets."""
    if offsets is None:
        offsets = torch.arange(len(series) + 1, device=series.device) * series.shape[1]
        series = series.flatten(0, 1)
    return series if series.dim() == 2 else series[:, None], offsets
