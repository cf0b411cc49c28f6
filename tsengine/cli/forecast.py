"""`tsengine forecast`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from tsengine.cli import options
from tsengine.cli.destinations import check_destinations
from tsengine.cli.terminal import progress, show

_NO_HORIZON = "say how many steps to forecast, as in h=12"


def forecast(
    file: options.TableFile,
    *,
    h: options.Horizon = None,
    level: options.Levels = None,
    future: Annotated[
        Path | None, Option(metavar="FILE", help="The --inputs of the steps to forecast.")
    ] = None,
    out: options.Out = None,
    report: options.Report = None,
    plot: options.Plot = None,
    plot_series: options.PlotSeries = None,
    columns: options.Columns,
    spelling: options.Spelling,
    timing: options.Timing,
    learning: options.Learning,
) -> None:
    """Forecasts every series in a table, with a new model or a saved one."""
    model_file = learning.model_file()
    check_destinations(
        {"the input": file, "the future inputs": future, "the model": model_file},
        tables={"--out": out, "--report": report},
        plot=plot,
    )
    if h is None and model_file is None:
        raise ValueError(_NO_HORIZON)

    from tsengine.cli import models, pictures, summary, writing
    from tsengine.cli.dataset import Dataset
    from tsengine.forecast import Forecaster
    from tsengine.forecast.loading import kind_of
    from tsengine.forecast.results import as_levels

    levels = as_levels(level)
    forecaster: Forecaster
    if model_file and kind_of(model_file) == "forecaster":
        forecaster = models.Saved.open(model_file, h, columns, timing, learning)
        grid = forecaster.fitted.grid
        data = Dataset.open(file, columns, spelling, timing, forecaster.table, grid)
        forecaster.table = data.panel.table
    elif h is None:
        raise ValueError(_NO_HORIZON)
    else:
        data = Dataset.open(file, columns, spelling, timing)
        forecaster = models.unfitted(h, learning, data)
    panel, h = data.panel, forecaster.settings.h
    known = data.future(future, h)
    drawn = pictures.chosen(plot, plot_series, panel)
    writing.check_fits(out, panel, len(panel) * h)
    writing.check_fits(report, panel, len(panel))
    show(summary.of_table(data))

    if isinstance(forecaster, models.Saved):
        result = forecaster.predict(data.frame, level=levels, future=known, as_of=timing.as_of)
    else:
        with progress("Fitting") as forecaster.progress:
            forecaster.fit(data.frame)
        result = forecaster.predict(level=levels, future=known)
    statuses, model = forecaster.report(), forecaster.fitted.model
    show(summary.of_model(model) | summary.of_report(statuses))

    if out:
        writing.write(result, out)
    if report:
        writing.write(statuses, report)
    if plot:
        pictures.of_forecast(plot, panel, result, model.scope.season, drawn)
    show(summary.of_files(out, report, plot))
    if not out:  # last, since its reader may close the pipe
        writing.write(result, None)
