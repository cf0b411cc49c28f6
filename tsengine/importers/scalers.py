"""A user's scaler as a center and a scale for each column."""

from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tsengine.errors import InputError
from tsengine.quiet import ignoring_warnings

Array = NDArray[np.float64]


@runtime_checkable
class Transformer(Protocol):
    """A fitted scikit-learn-style scaler, which maps [rows, channels] to the same shape."""

    def transform(self, rows: Any, /) -> Any: ...


Scaler = Transformer | tuple[ArrayLike, ArrayLike]


def center_and_scale(name: str, scaler: Scaler, widths: tuple[int, ...]) -> tuple[Array, Array]:
    """The terms of `(x - center) / scale`. Each has one value, or as many as one of `widths`."""
    if isinstance(scaler, Transformer):
        columns = getattr(scaler, "n_features_in_", widths[0])
        _check_columns(name, columns, widths)
        return _measure(name, scaler, columns)
    if not isinstance(scaler, tuple | list) or len(scaler) != 2:
        raise TypeError(
            f"{name} must be a pair (center, scale) or a fitted scaler with a transform method, "
            f"got {type(scaler).__name__}"
        )
    center, scale = (np.asarray(term, dtype=np.float64).ravel() for term in scaler)
    for term in (center, scale):
        _check_columns(name, term.size, widths)
    if not (np.isfinite(center).all() and np.isfinite(scale).all() and scale.all()):
        raise InputError(f"{name} must be finite, and its scale not zero; got {center} and {scale}")
    return center, scale


def _check_columns(name: str, columns: int, widths: tuple[int, ...]) -> None:
    if columns not in (1, *widths):
        choices = " or ".join(map(str, sorted({1, *widths})))
        raise InputError(
            f"{name} has {columns} columns, and this network needs {choices}: "
            "fit it on one column for each channel that it scales"
        )


def _measure(name: str, scaler: Transformer, columns: int) -> tuple[Array, Array]:
    """Probes `transform` for its center and scale, so that any affine scaler class works."""
    center, scale = np.zeros(columns), np.full(columns, 1e9)  # a long step is not rounded away
    with np.errstate(all="ignore"):  # what is not affine may give infinities, and fails below
        for _ in range(3):  # each pass probes nearer to the data, and loses fewer digits
            step = np.maximum(np.abs(center), np.abs(scale))
            at_center, beyond = _transform(name, scaler, np.stack([center, center + step]))
            scale = step / (beyond - at_center)
            center = center - at_center * scale
        rows = np.random.default_rng(0).normal(size=(4, columns)) * [[0.1], [1], [10], [1000]]
        rows = center + rows * scale
        affine = np.isfinite(rows).all() and np.allclose(
            _transform(name, scaler, rows), (rows - center) / scale, rtol=1e-6, atol=1e-6
        )
    if not affine:
        raise InputError(
            f"{name} must compute (x - center) / scale for each channel, and this "
            f"{type(scaler).__name__} does not: transform the series yourself, and leave it out"
        )
    return center, scale


def _transform(name: str, scaler: Transformer, rows: Array) -> Array:
    if not np.isfinite(rows).all():
        return rows  # scikit-learn would raise, about an input that is not the user's
    with ignoring_warnings("X does not have valid feature names"):
        scaled = np.asarray(scaler.transform(rows.copy()), dtype=np.float64)
    if scaled.shape != rows.shape:
        raise InputError(
            f"{name} must keep the shape of its input, but made {list(scaled.shape)} of "
            f"{list(rows.shape)}: fit it on one column for each channel"
        )
    return scaled
