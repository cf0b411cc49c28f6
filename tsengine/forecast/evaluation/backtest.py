"""Forecasts from past origins, by models that saw nothing after them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tsengine.backends.memory import require_memory
from tsengine.data import Panel
from tsengine.data.arrays import Floats, Ints
from tsengine.errors import InputError, option
from tsengine.forecast.evaluation import scores
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.models import classical
from tsengine.forecast.preprocess.history import History
from tsengine.forecast.results import STATUS_NAMES, worst_by_series
from tsengine.progress import ProgressCallback, subtask

_MOST_COHORTS = 3


@dataclass(frozen=True, eq=False, repr=False)
class Backtest:
    """R forecasts of h steps, by series and then by cutoff."""

    panel: Panel
    series: Ints  # [R]
    origins: Ints  # [R]
    columns: dict[str, Floats]  # the forecast and its intervals, each [R, h]
    status: Ints  # [R]
    highest_levels: Floats  # [R]
    uncalibrated: int  # how many rows have a widest interval that is a guess
    season: int

    def frame(self) -> Any:
        """The ids, the time, `cutoff`, `forecast` with its intervals, and the actual values."""
        h = self.columns["forecast"].shape[1]
        actual = History(self.panel).actuals(self.series, self.origins, h)
        columns = self.columns | {str(self.panel.table.target_col): actual}
        cutoffs = {"cutoff": np.repeat(self.origins - 1, h)}
        positions = self.origins[:, None] + np.arange(h)
        return self.panel.frame(np.repeat(self.series, h), positions, columns, cutoffs)

    def scores(self, by: Literal["series", "horizon"] | None = None) -> Any:
        """A row for the forecast and one for seasonal naive: overall, or in each group."""
        history, h = History(self.panel), self.columns["forecast"].shape[1]
        no_inputs = np.empty((len(self.series), 0, 0), np.float32)
        context = History(self.panel, self.season).context(
            self.series, self.origins, self.season, no_inputs
        )
        compared = scores.Comparison(
            history.actuals(self.series, self.origins, h),
            self.columns,
            classical.seasonal_naive(context, h, self.season),
            scores.naive_errors(history, self.series, self.origins, self.season),
        )
        return scores.table(self.panel, self.series, compared, by)

    def report(self) -> Any:
        """A row for each series: how many cutoffs it had, and the worst status among them."""
        cutoffs = np.bincount(self.series, minlength=len(self.panel))
        worst, level = worst_by_series(self.series, self.status, self.highest_levels, len(cutoffs))
        columns = {"status": STATUS_NAMES[worst], "cutoffs": cutoffs, "calibrated_to": level}
        return self.panel.series_frame(columns)


def backtest(
    panel: Panel,
    fit: Callable[[Panel, ProgressCallback], FittedModel],
    back: Ints,
    refit: bool,
    levels: list[float],
    progress: ProgressCallback,
) -> Backtest:
    """From the origins that lie `back` steps before each series' end, oldest first."""
    require_memory("the backtest", 64 * len(panel) * len(back))
    origins = panel.ends[:, None] - back
    series = np.broadcast_to(np.arange(len(panel))[:, None], origins.shape)
    series, window = np.nonzero(History(panel).lengths(series, origins) > 0)
    if not len(series):
        raise InputError(
            f"no series has a value before its last cutoff: the longest has "
            f"{panel.lengths.max(initial=0)} steps, so lower {option('h')}"
        )
    origins = origins[series, window]
    # What a model may see: each series before its own cutoff, and before any cutoff that it serves.
    turns = window if refit else np.zeros_like(window)
    rounds = [
        (rows, np.minimum(panel.ends - back[turn], origins[rows].min()))
        for turn in np.unique(turns)
        for rows in cohorts(np.flatnonzero(turns == turn), series, origins)
    ]

    parts, guesses = [], 0
    for number, (rows, ends) in enumerate(rounds):
        model = fit(panel.until(ends), subtask(progress, number, 1, len(rounds)))
        forecasts = model.forecast(panel, series[rows], origins[rows])
        parts.append((forecasts.columns(levels), forecasts.status, forecasts.highest_levels))
        guesses += forecasts.uncalibrated(levels[-1]) if levels else 0
    order = np.concatenate([rows for rows, _ in rounds]).argsort()
    columns, status, highest = zip(*parts, strict=True)
    joined = {name: np.concatenate([part[name] for part in columns])[order] for name in columns[0]}
    by_row = np.concatenate(status)[order], np.concatenate(highest)[order]
    return Backtest(panel, series, origins, joined, *by_row, guesses, model.periods.season)


def cohorts(rows: Ints, series: Ints, origins: Ints) -> Iterator[Ints]:
    """The rows in groups that share a model, so that few wait long between its fit and a cutoff.

    Series that end earlier have earlier cutoffs, and their model must not learn from what the
    others did later. All that end together are one group.
    """
    _, last = np.unique(series[rows][::-1], return_index=True)
    _, own = np.unique(series[rows], return_inverse=True)
    _, ending = np.unique(origins[rows][::-1][last][own], return_inverse=True)
    earliest = np.full(ending.max() + 1, origins.max())
    np.minimum.at(earliest, ending, origins[rows])
    groups = np.searchsorted(_fit_times(earliest[ending]), earliest[ending], side="right")
    return (rows[groups == number] for number in np.unique(groups))


def _fit_times(cutoffs: Ints) -> Ints:
    """The earliest of `cutoffs`, then each time the one that spares its rows the most waiting."""
    times, counts = np.unique(cutoffs, return_counts=True)
    rows_before, fits = np.append(0, counts.cumsum()), times[:1]
    for _ in range(min(_MOST_COHORTS, len(times)) - 1):
        following = np.searchsorted(fits, times, side="right")
        next_fit = np.append(fits, times[-1] + 1)[following]
        served = rows_before[np.searchsorted(times, next_fit)] - rows_before[:-1]
        spared = (times - fits[following - 1]) * served
        fits = np.sort(np.append(fits, times[spared.argmax()]))
    return fits
