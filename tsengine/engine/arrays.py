"""Takes data as users hold it: a tensor or an array, of any real dtype, or a single series."""

from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Array = Tensor | NDArray[Any]


def as_tensor(name: str, values: Array, weights: Tensor, order: Literal["C", "K"] = "K") -> Tensor:
    """`values` in the dtype of `weights`. An array moves to their device; masked values are NaN.

    `order` is an array's layout in memory, as in NumPy's `astype`.
    """
    if isinstance(values, Tensor):
        if (dtype := values.dtype) is weights.dtype:
            return values
        if dtype.is_complex:
            raise TypeError(f"{name} must hold real numbers, got dtype {dtype}")
        return values.to(weights.dtype)
    if not hasattr(values, "__array__"):
        raise TypeError(f"{name} must be a tensor or a NumPy array, got {type(values).__name__}")
    array = _as_array(values)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, got dtype {array.dtype}")
    wanted = np.float32 if weights.dtype is torch.float32 else np.float64
    floats = array.astype(wanted, order, copy=False)
    if type(floats) is not np.ndarray:
        floats = np.asarray(np.ma.filled(floats, np.nan))
    tensor = torch.from_numpy(floats if is_shareable(floats) else floats.copy())
    return tensor if weights.is_cpu else tensor.to(weights.device)


def _as_array(values: Any) -> NDArray[Any]:
    return values if type(values) is np.ndarray else np.ma.asarray(values)


def is_shareable(array: NDArray[Any]) -> bool:
    """torch refuses negative and uneven strides, also on an axis of one element."""
    size = array.itemsize
    if any(step < 0 or step % size for step in array.strides):
        return False
    return array.flags.aligned and not array.data.readonly  # a broadcast array's flag would warn


def newest_steps(series: Array, steps: int, channels: int) -> Array:
    """A view of each series' last `steps`. Anything malformed stays whole, for its error."""
    if not hasattr(series, "__array__"):
        return series
    values = series if isinstance(series, Tensor) else _as_array(series)
    if channels == 1 and values.ndim in (1, 2):
        return values[..., -steps:]
    if values.ndim in (2, 3) and values.shape[-1] == channels:
        return values[..., -steps:, :]
    return values


def is_single_series(series: Tensor, channels: int) -> bool:
    """[time], or [time, channels] where a batch would need three axes."""
    return series.ndim == 1 or (channels > 1 and series.shape[1:] == (channels,))


def is_batch_like(series: Array, weights: Tensor, channels: int) -> bool:
    """Whether it is a batch that needs no conversion to meet these weights."""
    if type(series) is not Tensor or series.dtype is not weights.dtype:
        return False
    return series.ndim == 3 or (series.ndim == 2 and channels == 1)
