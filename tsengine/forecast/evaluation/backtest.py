"""Forecasts from past cutoffs, by models that saw nothing after them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tsengine.data import Panel
from tsengine.data.panel import check_result_names
from tsengine.forecast.evaluation.cutoffs import Cutoffs, find_cohorts
from tsengine.forecast.evaluation.scores import score_table
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.prediction import Predictions, Predictor
from tsengine.forecast.request import ForecastRequest
from tsengine.forecast.status import STATUS_NAMES
from tsengine.progress import ProgressCallback, subtask


@dataclass(frozen=True, eq=False, repr=False)
class Backtest:
    """The result of `Forecaster.backtest`. Its methods return frames of the input's kind.

    >>> import pandas as pd, tsengine as te
    >>> backtest = te.Forecaster(h=2, model="naive").backtest(pd.DataFrame({"y": range(20)}), 3)
    >>> backtest.frame()["forecast"].tolist()
    [13.0, 13.0, 15.0, 15.0, 17.0, 17.0]
    >>> backtest.scores(by="horizon").query("model == 'forecast'")["mae"].tolist()
    [1.0, 2.0]
    """

    panel: Panel
    predictions: Predictions
    season: int

    def frame(self) -> Any:
        """h rows for each cutoff: ids, time, `cutoff`, `forecast`, intervals and actual value."""
        return self.predictions.frame(self.panel)

    def scores(self, by: Literal["series", "horizon"] | None = None) -> Any:
        """A row of metrics for the forecast and one for seasonal naive: overall, or by group."""
        return score_table(self.panel, self.predictions, self.season, by)

    def report(self) -> Any:
        """A row for each series: its worst `status`, its number of `cutoffs`, `calibrated_to`."""
        cutoffs = np.bincount(self.predictions.series, minlength=len(self.panel))
        status, level = self.predictions.worst(len(self.panel))
        columns = {"status": STATUS_NAMES[status], "cutoffs": cutoffs, "calibrated_to": level}
        return self.panel.series_frame(columns)


def run_backtest(
    panel: Panel,
    fit: Callable[[Panel, ProgressCallback], FittedModel],
    h: int,
    request: ForecastRequest,
    refit: bool,
    progress: ProgressCallback,
) -> Backtest:
    """Fits a model for each cohort, or with `refit` for each cohort in each window."""
    keys = [*panel.keys.column_names, panel.time_name, "cutoff"]
    check_result_names([*keys, *request.column_names, str(panel.table.target_col)])
    cutoffs = Cutoffs.of(request, h)
    series, origins = cutoffs.checked_rows(panel)
    result, ends = Predictions(series, origins, h, request), panel.ends[series]
    held_out = ends - origins if refit else np.full(len(series), cutoffs.first)
    fits = [
        (steps, cohort)
        for steps in np.unique(held_out)[::-1]
        for cohort in find_cohorts(ends[held_out == steps], origins[held_out == steps])
    ]
    for number, (steps, cohort) in enumerate(fits):
        model = fit(cohort.training_data(panel, steps), subtask(progress, number, 1, len(fits)))
        rows = np.flatnonzero((held_out == steps) & np.isin(ends, cohort.ends))
        Predictor(model, panel, request).fill(result, rows)
    return Backtest(panel, result, model.periods.season)
