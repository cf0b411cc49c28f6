"""A user's scaler as a `Scale` layer."""

import warnings
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tsengine.layers import Scale

Array = NDArray[np.float64]


@runtime_checkable
class Transformer(Protocol):
    """A fitted scaler in scikit-learn's manner, which maps [rows, channels] to the same shape."""

    def transform(self, rows: Any, /) -> Any: ...


Scaler = Transformer | tuple[ArrayLike, ArrayLike]


def as_scale(scaler: Scaler, channels: int) -> Scale:
    if isinstance(scaler, Transformer):
        return _measure(scaler, channels)
    if isinstance(scaler, tuple | list) and len(scaler) == 2:
        return Scale(*scaler)
    raise TypeError(
        "scaler must be a pair (center, scale) or a fitted scaler with a transform method, "
        f"got {type(scaler).__name__}"
    )


def _measure(scaler: Transformer, channels: int) -> Scale:
    """Finds the map from what `transform` does, so that no class or option needs to be known."""
    columns = getattr(scaler, "n_features_in_", channels)
    if columns not in (1, channels):
        raise ValueError(
            f"scaler was fitted on {columns} columns, but the network has {channels} channels: "
            "fit it on one column for each channel, or check layout="
        )
    center, scale = np.zeros(columns), np.full(columns, 1e9)  # a long step is not rounded away
    with np.errstate(all="ignore"):  # what is not affine may give infinities, and fails below
        for _ in range(3):  # each pass probes nearer to the data, and loses fewer digits
            reach = np.maximum(np.abs(center), np.abs(scale))
            at_center, beyond = _transform(scaler, np.stack([center, center + reach]))
            scale = reach / (beyond - at_center)
            center = center - at_center * scale
        rows = np.random.default_rng(0).normal(size=(4, columns)) * [[0.1], [1], [10], [1000]]
        rows = center + rows * scale
        affine = np.isfinite(rows).all() and np.allclose(
            _transform(scaler, rows), (rows - center) / scale, rtol=1e-6, atol=1e-6
        )
    if not affine:
        raise ValueError(
            f"scaler must compute (x - center) / scale for each channel, and this "
            f"{type(scaler).__name__} does not: transform the series yourself, and leave it out"
        )
    return Scale(center, scale)


def _transform(scaler: Transformer, rows: Array) -> Array:
    if not np.isfinite(rows).all():
        return rows  # scikit-learn would raise, about an input that is not the user's
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        scaled = np.asarray(scaler.transform(rows.copy()), dtype=np.float64)
    if scaled.shape != rows.shape:
        raise ValueError(
            f"scaler must keep the shape of its input, but made {list(scaled.shape)} of "
            f"{list(rows.shape)}: fit it on one column for each channel"
        )
    return scaled
