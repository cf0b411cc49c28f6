"""Cuts series into windows of inputs, each with the targets that follow it."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tsengine.backends import backend_for
from tsengine.backends.base import GatherCall, Pair
from tsengine.backends.torch_private import unsafe_view
from tsengine.errors import InputError
from tsengine.ops import checks, devices
from tsengine.ops.library import define, schema_of


def windows(
    series: Tensor,
    size: int,
    step: int = 1,
    horizon: int = 1,
    *,
    offsets: checks.Indices | None = None,
) -> Pair:
    """[..., T] -> inputs [..., windows, size] and targets [..., windows, horizon].

    With `offsets`, `series` holds ragged series end to end, and their windows follow one another
    in the order of `window_index`.

    >>> import torch, tsengine as te
    >>> [part.tolist() for part in te.ops.windows(torch.arange(5.0), size=2, step=2)]
    [[[0.0, 1.0], [2.0, 3.0]], [[2.0], [4.0]]]
    """
    checks.check_tensor("series", series)
    checks.check_integers(size=size, step=step, horizon=horizon)
    if offsets is None:
        pair: Pair = _windows(series, size, step, horizon)
        return pair
    bounds = checks.as_indices(offsets, series)
    index = _window_index(bounds, size, step, horizon)
    return gather_windows(series, index, size, horizon, offsets=bounds)


def window_index(offsets: checks.Indices, size: int, step: int = 1, horizon: int = 1) -> Tensor:
    """[windows, 2]: the series of each window, and its start there. A short series has none.

    >>> import tsengine as te
    >>> te.ops.window_index([0, 4, 7], size=2).tolist()
    [[0, 0], [0, 1], [1, 0]]
    """
    checks.check_integers(size=size, step=step, horizon=horizon)
    index: Tensor = _window_index(checks.as_integers(offsets), size, step, horizon)
    return index


def gather_windows(
    series: Tensor,
    index: Tensor,
    size: int,
    horizon: int = 1,
    *,
    offsets: checks.Indices | None = None,
    center: Tensor | None = None,
    scale: Tensor | None = None,
) -> Pair:
    """The windows that `index` names, as `(value - center) / scale`, in one pass.

    `series` is [N, T] or [N, T, C], or with `offsets` [T] or [T, C]. `center` and `scale` hold a
    value for each series, [N], or for each series and channel, [N, C]. The results are
    [windows, size] and [windows, horizon], and end in C if `series` does.

    >>> import torch, tsengine as te
    >>> te.ops.gather_windows(torch.arange(8.0).view(2, 4), torch.tensor([[1, 0]]), size=3)
    (tensor([[4., 5., 6.]]), tensor([[7.]]))
    """
    checks.check_tensor("series", series)
    checks.check_integers(size=size, horizon=horizon)
    bounds = checks.as_indices(offsets, series)
    count, channels = checks.count_series("series", series, bounds)

    def by_channel(name: str, values: Tensor | None, neutral: float) -> Tensor | None:
        if center is None and scale is None:
            return None
        values = series.new_full((), neutral).expand(count) if values is None else values
        checks.check_tensor(name, values)
        checks.check_shape(name, values, *(count, channels or 1)[: max(1, values.dim())])
        return (values if values.dim() == 2 else values[:, None]).expand(count, channels or 1)

    inputs, targets = _gather_windows(
        series[..., None] if channels is None else series,
        by_channel("center", center, 0.0),
        by_channel("scale", scale, 1.0),
        bounds,
        checks.as_indices(index, series),
        size,
        horizon,
    )
    return (inputs[..., 0], targets[..., 0]) if channels is None else (inputs, targets)


def _check_span(size: int, step: int, horizon: int) -> None:
    checks.check_at_least("size", size, 1)
    checks.check_at_least("step", step, 1)
    checks.check_at_least("horizon", horizon, 0)


def _count_windows(series: Tensor, size: int, step: int, horizon: int) -> tuple[int, ...]:
    checks.check_float("series", series)
    checks.check_at_least("the number of axes of series", series.dim(), 1)
    _check_span(size, step, horizon)
    if series.shape[-1] < size + horizon:
        raise InputError(
            f"series has {series.shape[-1]} values, too short for one window of {size} "
            f"and a horizon of {horizon}"
        )
    return *series.shape[:-1], (series.shape[-1] - size - horizon) // step + 1


def _as_rows(series: Tensor) -> Tensor:
    size = math.prod(series.shape[:-1]), series.shape[-1]
    try:
        return series.view(size)
    except RuntimeError:  # its leading axes do not merge
        checks.check_memory("a copy of series", size, series)
        return series.reshape(size)


def _run_windows(series: Tensor, size: int, step: int, horizon: int) -> Pair:
    leading = _count_windows(series, size, step, horizon)
    checks.check_memory("the windows", (*leading, size + horizon), series)
    inputs, targets = backend_for(series).windows(_as_rows(series), size, step, horizon)
    return unsafe_view(inputs, (*leading, size)), unsafe_view(targets, (*leading, horizon))


def _fake_windows(series: Tensor, size: int, step: int, horizon: int) -> Pair:
    leading = _count_windows(series, size, step, horizon)
    return series.new_empty(*leading, size), series.new_empty(*leading, horizon)


def _join(gradients: Sequence[Tensor | None], axis: int, sizes: tuple[int, int]) -> Tensor:
    """The gradients of inputs and targets side by side, with zeros for one that is absent."""
    given = next(gradient for gradient in gradients if gradient is not None)
    before, after = given.shape[:axis], given.shape[axis + 1 :]
    pairs = zip(gradients, sizes, strict=True)
    parts = [given.new_zeros(*before, n, *after) if part is None else part for part, n in pairs]
    return torch.cat(parts, axis)


def _windows_gradient(inputs: list[Any], *gradients: Tensor | None) -> tuple[Tensor]:
    series, size, step, horizon = inputs
    spans = _join(gradients, series.dim(), (size, horizon))
    axis = series.dim() - 1
    return (torch.ops.aten.unfold_backward(spans, series.shape, axis, size + horizon, step),)


def _run_window_index(offsets: Tensor, size: int, step: int, horizon: int) -> Tensor:
    checks.check_offsets(offsets, offsets)
    _check_span(size, step, horizon)
    if devices.capturing(offsets):
        raise RuntimeError(
            "the number of windows depends on the values of offsets, so a CUDA graph cannot hold "
            "it: call window_index before the capture"
        )
    checks.check_offset_ends(offsets, int(offsets[-1]))
    spare = (checks.ragged_lengths(offsets) - size).clamp(min=-1) - horizon
    counts = (spare // step + 1).clamp(min=0)
    checks.check_memory("the index and its temporaries", (int(counts.sum()), 5), offsets)
    series = torch.repeat_interleave(counts)
    number = torch.arange(len(series), device=series.device) - (counts.cumsum(0) - counts)[series]
    return torch.stack([series, number * step], dim=1)


def _run_gather(*arguments: Any) -> Pair:
    call = GatherCall(*arguments)
    series, index, span = call.series, call.index, call.size + call.horizon
    checks.check_float("series", series)
    count, channels = checks.count_series("series", series, call.offsets)
    if channels is None:
        raise InputError(f"series must end in an axis of channels, got {list(series.shape)}")
    _check_span(call.size, 1, call.horizon)
    if (call.center is None) != (call.scale is None):
        raise InputError("center and scale go together: give both or neither")
    for name, values in (("center", call.center), ("scale", call.scale)):
        if values is not None:
            checks.check_same_type(name, values, "series", series)
            checks.check_shape(name, values, count, channels)
    checks.check_indices("index", index, series)
    checks.check_shape("index", index, "windows", 2)
    checks.check_at_least("the number of channels", channels, 1)
    checks.check_memory("the windows", (index.shape[0], span, channels), series)

    if call.offsets is not None:
        checks.check_offset_ends(call.offsets, series.shape[0])
    try:
        return backend_for(series).gather_windows(call)
    except IndexError:
        _raise_for_bad_window(series, call.offsets, index, span)
        raise


def _raise_for_bad_window(series: Tensor, offsets: Tensor | None, index: Tensor, span: int) -> None:
    if offsets is None:
        lengths = index.new_full((), series.shape[1]).expand(len(series))
    else:
        lengths = checks.ragged_lengths(offsets)
    which, start = index.unbind(1)
    checks.check_range("index", which, len(lengths), "series")
    if (row := checks.first_true((start < 0) | (start > lengths[which] - span))) is not None:
        raise IndexError(
            f"index[{row[0]}] starts at {start[row]}, so its {span} values "
            f"do not lie within series {which[row]}"
        )


def _gather_gradients(inputs: list[Any], *gradients: Tensor | None) -> list[Tensor]:
    series, center, scale, offsets, index, size, horizon = inputs
    which, start = index.unbind(1)
    first = start + (which * series.shape[1] if offsets is None else offsets[which])
    rows = first[:, None] + torch.arange(size + horizon, device=first.device)
    values = series.flatten(0, -2)
    dspans = _join(gradients, 1, (size, horizon))
    dscaling = []
    if center is not None:
        dspans = dspans / scale[which, None]
        scaled = (values[rows] - center[which, None]) / scale[which, None]
        for terms in (dspans, dspans * scaled):
            dscaling.append(center.new_zeros(center.shape).index_add(0, which, -terms.sum(1)))
    dvalues = values.new_zeros(values.shape).index_add(0, rows.flatten(), dspans.flatten(0, 1))
    return [dvalues.view(series.shape), *dscaling]


_windows = define(
    "windows(Tensor series, SymInt size, SymInt step, SymInt horizon) -> (Tensor, Tensor)",
    _run_windows,
    _fake_windows,
    _windows_gradient,
)
_window_index = define(
    "window_index(Tensor offsets, SymInt size, SymInt step, SymInt horizon) -> Tensor",
    _run_window_index,
    lambda offsets, *_: offsets.new_empty(torch.library.get_ctx().new_dynamic_size(), 2),
)
_gather_windows = define(
    f"gather_windows({schema_of(GatherCall)}) -> (Tensor, Tensor)",
    _run_gather,
    lambda *arguments: GatherCall(*arguments).empty_results(),
    _gather_gradients,
)
