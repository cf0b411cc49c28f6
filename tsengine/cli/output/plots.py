"""`--plot` and `--plot-series`."""

from pathlib import Path

import numpy as np
import pandas as pd

from tsengine.data import Panel, messages
from tsengine.data.arrays import Ints
from tsengine.errors import InputError, option
from tsengine.forecast import Backtest, plots


def chosen(path: Path | None, ids: list[str] | None, panel: Panel) -> Ints | None:
    """The series with these ids, if any are named."""
    if not ids:
        return None
    if path is None:
        raise InputError(
            f"{option('plot_series')} chooses what {option('plot')} draws: give that too"
        )
    if len(ids) > plots.MOST_SERIES:
        raise InputError(
            f"{option('plot_series')} takes at most {plots.MOST_SERIES} series, not {len(ids)}"
        )
    series = pd.Index(panel.labels).get_indexer(pd.Index(ids))
    if (series < 0).any():
        unknown, known = ids[series.argmin()], messages.format_names(panel.labels, 5)
        raise InputError(f"{option('plot_series')} names {unknown!r}, which is not among {known}")
    return np.asarray(series, np.int64)


def of_forecast(
    path: Path, panel: Panel, result: pd.DataFrame, season: int, drawn: Ints | None
) -> None:
    names = result.columns[len(panel.keys.columns) + 1 :]
    columns = {name: result[name].to_numpy().reshape(len(panel), -1) for name in names}
    forecasts = plots.Lines(np.arange(len(panel)), panel.ends, columns)
    plots.save(path, panel, forecasts, season, drawn)


def of_backtest(path: Path, result: Backtest, drawn: Ints | None) -> None:
    forecasts = plots.Lines(result.series, result.origins, result.columns)
    plots.save(path, result.panel, forecasts, result.season, drawn)
