"""Writes the tables and the plot of a forecast or a backtest."""

import numpy as np
import pandas as pd

from tsengine.cli.options import OutputOptions
from tsengine.cli.output import tables
from tsengine.cli.output.terminal import show
from tsengine.data import Panel
from tsengine.data.arrays import Ints
from tsengine.data.messages import format_names
from tsengine.errors import InputError, option
from tsengine.forecast import plots
from tsengine.forecast.prediction import Predictions


class ResultWriter:
    def __init__(self, outputs: OutputOptions, panel: Panel, **rows: int) -> None:
        """Refuses, before the fit, what cannot be written. `rows` has the size of each table."""
        self._paths, self._panel = outputs.paths, panel
        self._plotted = self._find_series(outputs.plot_series) if outputs.plot_series else None
        for name, count in rows.items():
            tables.check_workbook(self._paths.get(name), panel, count)

    def write(self, forecasts: dict[str, Predictions], season: int, **frames: pd.DataFrame) -> None:
        """Each of `frames` goes to the file of the option that has its name."""
        for name, path in self._paths.items():
            if name == "plot":
                plots.save(path, self._panel, forecasts, season, self._plotted)
            else:
                tables.write(frames[name], path)
        show({"Wrote": ", ".join(map(str, self._paths.values()))})
        if "out" not in self._paths:  # last, since its reader may close the pipe
            tables.write(frames["out"], None)

    def _find_series(self, ids: list[str]) -> Ints:
        flag, labels = option("plot_series"), self._panel.labels
        if "plot" not in self._paths:
            raise InputError(f"{flag} chooses what {option('plot')} draws: give that too")
        if len(ids) > plots.MAX_SERIES:
            raise InputError(f"{flag} takes at most {plots.MAX_SERIES} series, not {len(ids)}")
        series = pd.Index(labels).get_indexer(pd.Index(ids))
        if (series < 0).any():
            unknown, known = ids[series.argmin()], format_names(labels, 5)
            raise InputError(f"{flag} names {unknown!r}, which is not among {known}")
        return np.asarray(series, np.int64)


def stacked_reports(reports: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Those of several models get a column that names each."""
    if len(reports) > 1:
        for label, report in reports.items():
            report.insert(list(report).index("status"), "model", label)
    return pd.concat(reports.values()).sort_index(kind="stable").reset_index(drop=True)
