"""Takes out of a context what would mislead every member: the time before a launch, and spikes."""

from dataclasses import replace

import numpy as np

from tsengine.forecast.preprocess.context import Context

_SURPRISE = 10.0  # a run of zeros with a chance under exp(-this) was no bad luck
_SPIKE = 10.0  # times a row's median change: near ten standard deviations of noise


def since_launch(context: Context) -> Context:
    """Without leading zeros that are too many for how often the row has sold since."""
    rows = np.flatnonzero(context.values[:, 0] == 0)
    if not len(rows):
        return context
    part, lengths = context.take(rows), context.lengths.copy()
    since = part.width - ((part.values != 0) & part.inside).argmax(axis=1)
    before = (part.observed & (np.arange(part.width) < (part.width - since)[:, None])).sum(axis=1)
    later_zeros = ((part.values == 0) & part.observed).sum(axis=1) - before
    chance = (later_zeros + 1) / (part.counts - before + 2)
    launched = (-before * np.log(chance) > _SURPRISE) & (part.counts - before >= 7) & (chance < 0.5)
    lengths[rows[launched]] = since[launched]
    return context.padded(lengths) if launched.any() else context


def without_spikes(context: Context, season: int) -> Context:
    """A value far outside both its neighbours, and those a season away, takes the nearest of them.

    The newest value stays, as it may start a new level. So do those of intermittent rows.
    """
    values, inside = context.values, context.inside
    changes = np.where(
        context.observed[:, 1:] & context.observed[:, :-1], abs(np.diff(values)), np.inf
    )
    jumps = changes[:, 1:].clip(max=changes[:, :-1])
    counts = np.isfinite(changes).sum(axis=1)
    changes.sort(axis=1)
    limits = _SPIKE * changes[np.arange(len(values)), counts // 2]
    limits[context.sparse | (counts < 12)] = np.inf
    rows, steps = np.nonzero(np.isfinite(jumps) & (jumps > limits[:, None]))
    if not len(rows):
        return context

    steps += 1
    near = steps[:, None] + np.array([-1, 1, -season, season])
    near = np.where((near >= 0) & (near < context.width), near, steps[:, None] - 1)
    around = np.where(inside[rows[:, None], near], values[rows[:, None], near], np.nan)
    held = values[rows, steps].clip(np.nanmin(around, axis=1), np.nanmax(around, axis=1))
    far = abs(held - values[rows, steps]) > limits[rows]
    values = values.copy()
    values[rows[far], steps[far]] = held[far]
    return replace(context, values=values).padded(context.lengths)
