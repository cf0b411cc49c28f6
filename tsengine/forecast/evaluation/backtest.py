"""Forecasts from past cutoffs, by models that saw nothing after them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tsengine.data import Panel
from tsengine.data.panel import check_result_names
from tsengine.forecast.evaluation.cutoffs import Cutoffs, find_cohorts
from tsengine.forecast.evaluation.scores import score_table
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.prediction import Predictions, Predictor, side_by_side
from tsengine.forecast.request import ForecastRequest
from tsengine.forecast.status import STATUS_NAMES
from tsengine.progress import ProgressCallback, subtask, track


@dataclass(frozen=True, eq=False, repr=False)
class Backtest:
    """The result of `Forecaster.backtest` or `compare`. It gives frames of the input's kind.

    >>> import pandas as pd, tsengine as te
    >>> backtest = te.Forecaster(h=2, model="naive").backtest(pd.DataFrame({"y": range(20)}), 3)
    >>> backtest.frame()["forecast"].tolist()
    [13.0, 13.0, 15.0, 15.0, 17.0, 17.0]
    >>> backtest.scores(by="horizon").query("model == 'forecast'")["mae"].tolist()
    [1.0, 2.0]
    """

    panel: Panel
    models: dict[str, Predictions]  # a single one is called "forecast"
    season: int

    @property
    def predictions(self) -> Predictions:
        """Those of the first model, as arrays."""
        return next(iter(self.models.values()))

    def frame(self) -> Any:
        """h rows for each cutoff: ids, time, `cutoff`, each model's columns, the actual value."""
        return side_by_side(self.models, self.panel)

    def scores(self, by: Literal["series", "horizon"] | None = None) -> Any:
        """A row of metrics for each model and one for seasonal naive: overall, or by group."""
        return score_table(self.panel, self.models, self.season, by)

    def report(self) -> Any:
        """A row for each series: its worst `status`, its number of `cutoffs`, `calibrated_to`.

        With several models, it has a row for each, and their names in `model`.
        """
        count, names = len(self.panel), np.array(list(self.models), object)
        status, level = np.stack([one.worst(count) for one in self.models.values()], axis=2)
        each = np.repeat(np.arange(count), len(names))
        columns = {
            **({"model": np.tile(names, count)} if len(names) > 1 else {}),
            "status": STATUS_NAMES[status.astype(int)],
            "cutoffs": np.bincount(self.predictions.series, minlength=count)[each],
            "calibrated_to": level,
        }
        return self.panel.take(each).series_frame(columns)


@dataclass(frozen=True, eq=False)
class Contender:
    """A model in a backtest, with the table as it reads it."""

    panel: Panel
    fit: Callable[[Panel, ProgressCallback], FittedModel]
    earliest: int  # origin that it may be scored at


def run_backtest(
    contenders: Mapping[str, Contender],
    h: int,
    request: ForecastRequest,
    refit: bool,
    progress: bool | ProgressCallback,
) -> Backtest:
    """All forecast from the same origins: those that none of them has seen."""
    panel = next(iter(contenders.values())).panel
    names = [m + n.removeprefix("forecast") for m in contenders for n in request.column_names]
    keys = [*panel.keys.column_names, panel.time_name, "cutoff"]
    check_result_names([*keys, *names, str(panel.table.target_col)])
    cutoffs = Cutoffs.of(request, h, max(one.earliest for one in contenders.values()))
    series, origins = cutoffs.checked_rows(panel)
    results, seasons = {}, []
    with track("Backtesting", progress) as callback:
        for number, (name, contender) in enumerate(contenders.items()):
            results[name] = result = Predictions(series, origins, h, request)
            task = subtask(callback, number, 1, len(contenders))
            seasons.append(_forecast(contender, result, None if refit else cutoffs.first, task))
    for name, result in results.items():
        result.warn_if_uncalibrated("forecast(s)" + f" of {name}" * (len(results) > 1))
    return Backtest(panel, results, seasons[0])


def _forecast(
    contender: Contender, result: Predictions, first: int | None, progress: ProgressCallback
) -> int:
    """Fills `result`, and returns the season. It fits a model for each cohort: `first` steps
    before the end, or else in each window."""
    panel, origins = contender.panel, result.origins
    ends = panel.ends[result.series]
    held_out = ends - origins if first is None else np.full(len(origins), first)
    fits = [
        (steps, cohort)
        for steps in np.unique(held_out)[::-1]
        for cohort in find_cohorts(ends[held_out == steps], origins[held_out == steps])
    ]
    for number, (steps, cohort) in enumerate(fits):
        task = subtask(progress, number, 1, len(fits))
        model = contender.fit(cohort.training_data(panel, steps), task)
        rows = np.flatnonzero((held_out == steps) & np.isin(ends, cohort.ends))
        Predictor(model, panel, result.request).fill(result, rows)
    return model.periods.season
