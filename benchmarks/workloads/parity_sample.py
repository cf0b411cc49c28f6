"""Parity is checked on some rows, since the reference is far too slow for all."""

from typing import Any

import numpy as np
import torch
from torch import Tensor


def spread_rows(total: int, most: int) -> Tensor:
    """Evenly, with the first and the last."""
    return torch.linspace(0, total - 1, most, dtype=torch.float64).long().unique()


def rows_of(result: Any, rows: Tensor) -> Tensor:
    """Some rows of any runner's result, on the host in float64."""
    if isinstance(result, Tensor):
        return result.detach()[rows.to(result.device)].double().cpu()
    return torch.from_numpy(np.array(result[rows.numpy()], dtype=np.float64))
