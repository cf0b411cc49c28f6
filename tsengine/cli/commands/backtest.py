"""`tsengine backtest`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from rich.table import Column, Table
from typer import Option

from tsengine.cli import options
from tsengine.cli.output.destinations import check_destinations
from tsengine.cli.output.terminal import show, stderr
from tsengine.errors import InputError, option

if TYPE_CHECKING:
    import pandas as pd

_SCORES = ("MAE", "RMSE", "MAPE", "sMAPE", "RMSPE", "WAPE", "MASE", "RMSSE")


def backtest(
    file: options.TableFile,
    *,
    h: options.RequiredHorizon,
    n_windows: Annotated[int, Option(metavar="N", help="How many cutoffs to forecast from.")] = 1,
    step_size: Annotated[
        int | None, Option(metavar="STEPS", help="Between cutoffs. Default: --h.")
    ] = None,
    refit: Annotated[
        bool, Option("--refit", help="Fits before each cutoff, and not just the first.")
    ] = False,
    level: options.Levels = None,
    out: options.Out = None,
    scores: Annotated[Path | None, Option(metavar="FILE", help="Writes the scores.")] = None,
    by: Annotated[
        Literal["series", "horizon"] | None,
        Option(metavar="GROUP", help="Splits --scores by series or by horizon."),
    ] = None,
    report: options.Report = None,
    plot: options.Plot = None,
    plot_series: options.PlotSeries = None,
    columns: options.ColumnOptions,
    file_options: options.FileOptions,
    time_options: options.TimeOptions,
    model_options: options.ModelOptions,
) -> None:
    """Forecasts from past cutoffs, and scores the result beside seasonal naive."""
    check_destinations(
        {"the input": file, "the model": model_options.model_file()},
        tables={"--out": out, "--scores": scores, "--report": report},
        plot=plot,
    )
    if by and not scores:
        raise InputError(
            f"{option('by')} splits the table that {option('scores')} writes: give that too"
        )

    from tsengine.cli import models
    from tsengine.cli.input_table import InputTable
    from tsengine.cli.output import plots, summary, tables

    data = InputTable.open(file, columns, file_options, time_options)
    forecaster, panel = models.unfitted(h, model_options, data), data.panel
    drawn = plots.chosen(plot, plot_series, panel)
    tables.check_fits(out, panel, len(panel) * n_windows * h)
    tables.check_fits(scores, panel, 2 * len(panel) if by == "series" else 2 * h)
    tables.check_fits(report, panel, len(panel))
    show(summary.of_table(data))

    result = forecaster.backtest(
        data.frame, n_windows, step_size=step_size, refit=refit, level=level
    )
    statuses, overall = result.report(), result.scores()
    show({"Season": summary.season(result.season)} | summary.of_report(statuses))
    stderr.print(_score_table(overall))
    if undefined := overall["mase_undefined"][0]:
        show({"No MASE": f"{undefined:,} series, with no seasonal change in the history"})

    if out:
        tables.write(result.frame(), out)
    if scores:
        tables.write(result.scores(by) if by else overall, scores)
    if report:
        tables.write(statuses, report)
    if plot:
        plots.of_backtest(plot, result, drawn)
    show(summary.of_files(out, scores, report, plot))
    if not out:  # last, since its reader may close the pipe
        tables.write(result.frame(), None)


def _score_table(scores: "pd.DataFrame") -> Table:
    models = (Column(name, justify="right") for name in ("forecast", "seasonal naive"))
    table = Table(Column("Scores", min_width=10), *models, box=None, pad_edge=False)
    for name in _SCORES:
        table.add_row(name, *map(_figure, scores[name.lower()]))
    for name in scores.columns[scores.columns.str.startswith("coverage-")]:
        table.add_row(f"{name.removeprefix('coverage-')}% band", f"covers {scores[name][0]:.1f}%")
    return table


def _figure(score: float) -> str:
    if math.isnan(score):
        return "undefined"
    return f"{score:,.3f}" if 0.01 <= score < 1e12 else f"{score:.3g}"
