"""Copies windows out of series. A thread takes a value, so the stores are contiguous."""

from typing import NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from tsengine.backends.base import GatherCall, Pair
from tsengine.backends.cuda_modes import capturing
from tsengine.backends.torch_private import assert_async
from tsengine.backends.triton.activations import divide
from tsengine.backends.triton.drivers.views import View, view_of
from tsengine.backends.triton.language import device, element_type, kernel
from tsengine.backends.triton.launch import Options, kernel_for

_OPTIONS = Options(warps=4)
_BLOCK = tl.constexpr(512)  # values: four for each thread


class WindowSource(NamedTuple):
    series: View  # [N, T, C], in which every row is all the values if there are offsets
    rows: tl.tensor  # N
    length: tl.tensor  # T
    channels: tl.tensor
    offsets: tl.tensor = None
    center: View | None = None
    scale: View | None = None


class WindowSelection(NamedTuple):
    """The windows that are `listed`, or else `per_series` of each, `step` apart."""

    listed: View | None
    per_series: tl.tensor
    step: tl.tensor
    span: tl.tensor  # inputs and targets together
    out_of_range: tl.tensor  # set to 1 if a listed window lies outside its series


def windows(series: Tensor, size: int, step: int, horizon: int) -> Pair:
    rows, length = series.shape
    count = (length - size - horizon) // step + 1
    source = WindowSource(view_of(series[..., None]), rows, length, 1)
    inputs, targets = (series.new_empty(rows, count, steps) for steps in (size, horizon))
    selection = WindowSelection(None, count, step, size + horizon, None)
    _copy(source, selection, inputs, 0, size)
    _copy(source, selection, targets, size, horizon)
    return inputs, targets


def gather_windows(call: GatherCall) -> Pair:
    series, offsets = call.series, call.offsets
    if offsets is not None:
        series, offsets = series.expand(len(offsets) - 1, -1, -1), offsets.contiguous()
    scaling = view_of(call.center), view_of(call.scale)
    count, length, channels = series.shape
    source = WindowSource(view_of(series), count, length, channels, offsets, *scaling)
    (inputs, targets), out_of_range = call.empty_results(), series.new_zeros((), dtype=torch.int64)
    selection = WindowSelection(view_of(call.index), 1, 1, call.size + call.horizon, out_of_range)
    _copy(source, selection, inputs, 0, call.size)
    _copy(source, selection, targets, call.size, call.horizon)
    if capturing(series):  # the kernel has read nothing for such a window
        assert_async(out_of_range == 0, "tsengine: a window lies outside its series")
    elif out_of_range.item():
        raise IndexError("a window lies outside its series")
    return inputs, targets


def _copy(
    source: WindowSource, selection: WindowSelection, out: Tensor, skipped: int, steps: int
) -> None:
    if total := out.numel():
        arguments = (element_type(out.dtype), source, selection, out, total, skipped, steps)
        copier = kernel_for(windows_kernel, _OPTIONS, out.device, *arguments)
        copier.launch(min(-(-total // _BLOCK.value), copier.resident_programs), *arguments)


@kernel
def windows_kernel(
    dtype: tl.constexpr,
    source: WindowSource,
    selection: WindowSelection,
    out: tl.tensor,
    total: tl.tensor,
    skipped: tl.tensor,
    steps: tl.tensor,
) -> None:
    """Fills `out` [windows, steps, channels] with each window from step `skipped` on."""
    stride = tl.num_programs(0).to(tl.int64) * _BLOCK
    for first in range(tl.program_id(0).to(tl.int64) * _BLOCK, total, stride):
        indices = first + tl.arange(0, _BLOCK).to(tl.int64)
        flat_steps = indices // source.channels
        window, channel = flat_steps // steps, indices - flat_steps * source.channels
        which, start, inside = _locate(source, selection, window, indices < total)
        time = start + skipped + flat_steps - window * steps
        values = tl.load(_at(source.series, which, channel) + time * source.series.step, inside)
        if source.center is not None and source.scale is not None:
            center = tl.load(_at(source.center, which, channel), inside)
            values = divide(values - center, tl.load(_at(source.scale, which, channel), inside))
        tl.store(out + indices, values.to(dtype), inside)


@device
def _at(view: View, row: tl.tensor, column: tl.tensor) -> tl.tensor:
    return view.data + (row * view.row + column * view.column)


@device
def _locate(
    source: WindowSource, selection: WindowSelection, window: tl.tensor, wanted: tl.tensor
) -> tl.tuple:
    """Each window's series and first step, and whether it is safe to read."""
    if selection.listed is None:
        which = window // selection.per_series
        start, inside = (window - which * selection.per_series) * selection.step, wanted
    else:
        which = tl.load(_at(selection.listed, window, 0), wanted, 0)
        start = tl.load(_at(selection.listed, window, 1), wanted, 0)
        inside = wanted & (which >= 0) & (which < source.rows) & (start >= 0)
        if source.offsets is None:
            inside &= start <= source.length - selection.span
        else:
            first = tl.load(source.offsets + which, inside, 0)
            end = tl.load(source.offsets + which + 1, inside, 0)
            inside &= (first >= 0) & (first <= end) & (end <= source.length)
            inside &= start <= end - first - selection.span
            start += first
        tl.store(selection.out_of_range + 0 * window, 1, wanted & ~inside)
    return which, start, inside
