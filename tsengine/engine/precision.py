"""Finds the series whose changes float32 would round away, such as a count near a billion."""

import numpy as np
import torch
from torch import Tensor

from tsengine.engine.arrays import Array, as_tensor, newest_steps
from tsengine.layers.architecture import Architecture

_LARGE = 2.0**16
_MAX_SIZE_PER_RANGE = 2.0**14  # which leaves ten of float32's bits to the changes
_MIN_STEPS = 16
_FIT_FLOAT32 = {torch.float32, torch.float16, np.dtype(np.float32), np.dtype(np.float16)}
FLOAT64 = torch.empty(0, dtype=torch.float64)


def needs_float64(
    history: Array, series: Tensor, offsets: Tensor | None, architecture: Architecture
) -> Tensor | None:
    """[N], or None if no series does. `series` is `history` in float32, with a first axis."""
    if series.dtype != torch.float32 or not series.is_cpu or torch.compiler.is_compiling():
        return None
    if getattr(history, "dtype", None) in _FIT_FLOAT32:
        return None
    steps, channels = max(architecture.window, _MIN_STEPS), architecture.channels
    if offsets is None:
        if not (series[:, -steps:].abs() > _LARGE).any():
            return None
        newest = as_tensor("history", newest_steps(history, steps, channels), FLOAT64)
    else:
        rows = (offsets[1:, None] - 1 - torch.arange(steps)).maximum(offsets[:-1, None])
        if not (series[rows].abs() > _LARGE).any():
            return None
        newest = as_tensor("history", history, FLOAT64)[rows]
    count = len(series) if offsets is None else len(offsets) - 1
    values = newest.reshape(count, -1, channels)[..., list(architecture.graph.targets)]
    size, span = values.abs().amax(1), values.amax(1) - values.amin(1)
    coarse = ((size > _LARGE) & (span > 0) & (size > _MAX_SIZE_PER_RANGE * span)).any(1)
    return coarse if coarse.any() else None
