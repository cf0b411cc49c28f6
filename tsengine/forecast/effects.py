"""Splits forecasts into a baseline and the share of each known input and event."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tsengine.data import Panel
from tsengine.data.arrays import Bools, Floats, Ints, concatenate_ranges
from tsengine.data.panel import check_result_names
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.intervals.distribution import ForecastDistribution
from tsengine.forecast.preprocess.events import Events


def effect_columns(model: FittedModel, panel: Panel, future: Floats | None) -> dict[str, Floats]:
    """[N, h] each: the forecast, the baseline, and shares that add up to their difference.

    A share is what the forecast gains when its input takes its value ahead in place of its usual
    one. Inputs are switched on in order and in reverse, and the two results are averaged.
    """
    inputs, events = panel.table.inputs, Events.of(model.settings).names
    names = [*inputs, *events]
    check_result_names(["forecast", "baseline", *names])
    usual, series = _usual_inputs(model, panel)[:, None], np.arange(len(panel))

    def forecast(on: Sequence[str], rows: Ints = series) -> ForecastDistribution:
        ahead = None if future is None else np.where([x in on for x in inputs], future, usual)
        muted = frozenset(events).difference(on)
        return model.forecast(panel, rows, panel.ends[rows], ahead, intervals=False, muted=muted)

    baseline, whole = forecast([]), forecast(names)
    # A row is forecast again only for what differs within its horizon, which a gap extends.
    differs = dict(zip(events, _has_events(model, panel).T | (whole.gaps > 0), strict=True))
    if future is not None:
        differs |= zip(inputs, (future != usual).any(axis=1).T, strict=True)
    shares = {name: np.where(np.isnan(whole.point), np.nan, 0) for name in names}
    for order in names, names[::-1]:
        before = baseline.point.copy()
        for count, name in enumerate(order, 1):
            if len(rows := np.flatnonzero(differs[name])):
                last = count == len(order)
                after = whole.point[rows] if last else forecast(order[:count], rows).point
                shares[name][rows] += (after - before[rows]) / 2
                before[rows] = after
    return {"forecast": whole.point, "baseline": baseline.point, **shares}


def _has_events(model: FittedModel, panel: Panel) -> Bools:
    """[N, events]: within the horizon. Holidays always count, as they move the days around them."""
    events, ahead = Events.of(model.settings), panel.ends[:, None] + np.arange(model.periods.h)
    found = np.asarray(events.indicators(panel.grid, ahead).any(axis=1))
    found[:, : bool(events.region)] = True
    return found


def _usual_inputs(model: FittedModel, panel: Panel) -> Floats:
    """[N, F]: a flag's is off, unless that means closed. Others have the series' recent median,
    or its most frequent category."""
    features, lengths = model.features, panel.lengths.clip(max=model.periods.context_length)
    rows = concatenate_ranges(panel.offsets[1:] - lengths, lengths)
    owners, usual = np.repeat(np.arange(len(panel)), lengths), []
    closing = dict(model.decomposition.closing_flags)
    for column in range(len(panel.table.inputs)):
        values, channel = pd.Series(panel.inputs[rows, column]), features.channels(column)
        if column in features.input_codes:
            counts = values.groupby(owners).value_counts().sort_values(kind="stable")
            by_series = pd.Series(dict(counts.index.tolist()), dtype=float)
        else:
            flags = values.fillna(0).isin([0, 1]).groupby(owners).all()
            flags &= not features.ranges or {*features.ranges[channel]} <= {0, 1}
            by_series = (
                values.groupby(owners).median().mask(flags, float(closing.get(channel) == 0))
            )
        usual.append(by_series.reindex(range(len(panel))).to_numpy())
    return np.reshape(usual, (-1, len(panel))).T
