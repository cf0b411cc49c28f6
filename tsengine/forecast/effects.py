"""Splits forecasts into a baseline and the share of each known input and event."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tsengine.data import Panel
from tsengine.data.arrays import Floats, concatenate_ranges
from tsengine.data.panel import check_result_names
from tsengine.forecast.fitted_model import FittedModel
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

    def forecast(on: Sequence[str]) -> Floats:
        ahead = None if future is None else np.where([x in on for x in inputs], future, usual)
        muted = frozenset(events).difference(on)
        return model.forecast(panel, series, panel.ends, ahead, intervals=False, muted=muted).point

    baseline, whole = forecast([]), forecast(names)
    shares = {name: np.zeros_like(whole) for name in names}
    for order in names, names[::-1]:
        before = baseline
        for count, name in enumerate(order, 1):
            after = whole if count == len(order) else forecast(order[:count])
            shares[name] += (after - before) / 2
            before = after
    return {"forecast": whole, "baseline": baseline, **shares}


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
