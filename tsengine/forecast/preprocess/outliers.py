"""Drops the zeros before a product's launch, and clips outliers."""

from dataclasses import replace

import numpy as np

from tsengine.forecast.preprocess.context import Context

_LAUNCH_LOG_P = -10.0  # leading zeros with a lower log probability are not chance
_SPIKE_THRESHOLD = 10.0  # times a row's median change: near ten standard deviations of noise


def without_leading_zeros(context: Context) -> Context:
    """Without leading zeros that are improbable given the later share of zeros."""
    rows = np.flatnonzero(context.values[:, 0] == 0)
    if not len(rows):
        return context
    part, lengths = context.take(rows), context.lengths.copy()
    since = part.width - ((part.values != 0) & part.unpadded).argmax(axis=1)
    before = (part.observed & (np.arange(part.width) < (part.width - since)[:, None])).sum(axis=1)
    later_zeros = ((part.values == 0) & part.observed).sum(axis=1) - before
    p = (later_zeros + 1) / (part.counts - before + 2)  # of a zero, after the launch
    launched = (before * np.log(p) < _LAUNCH_LOG_P) & (part.counts - before >= 7) & (p < 0.5)
    lengths[rows[launched]] = since[launched]
    return context.padded(lengths) if launched.any() else context


def without_spikes(context: Context, season: int) -> Context:
    """Clips a value far outside its neighbours, and those a season away, to their range.

    The last value stays, as it may be a level shift. Intermittent rows stay too.
    """
    values, unpadded = context.values, context.unpadded
    pairs = context.observed[:, 1:] & context.observed[:, :-1]
    changes = np.where(pairs, abs(np.diff(values)), np.inf)
    jumps = changes[:, 1:].clip(max=changes[:, :-1])
    counts = np.isfinite(changes).sum(axis=1)
    changes.sort(axis=1)
    limits = _SPIKE_THRESHOLD * changes[np.arange(len(values)), counts // 2]
    limits[context.intermittent | (counts < 12)] = np.inf
    rows, steps = np.nonzero(np.isfinite(jumps) & (jumps > limits[:, None]))
    if not len(rows):
        return context

    steps += 1
    near = steps[:, None] + np.array([-1, 1, -season, season])
    near = np.where((near >= 0) & (near < context.width), near, steps[:, None] - 1)
    around = np.where(unpadded[rows[:, None], near], values[rows[:, None], near], np.nan)
    clipped = values[rows, steps].clip(np.nanmin(around, axis=1), np.nanmax(around, axis=1))
    far = abs(clipped - values[rows, steps]) > limits[rows]
    values = values.copy()
    values[rows[far], steps[far]] = clipped[far]
    return replace(context, values=values).padded(context.lengths)
