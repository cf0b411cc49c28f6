"""`tsengine forecast`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from tsengine.cli import options
from tsengine.cli.output.destinations import check_destinations
from tsengine.cli.output.terminal import show
from tsengine.errors import InputError

_NO_HORIZON = "say how many steps to forecast, as in --h 12"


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
    columns: options.ColumnOptions,
    file_options: options.FileOptions,
    time_options: options.TimeOptions,
    model_options: options.ModelOptions,
) -> None:
    """Forecasts every series in a table, with a new model or a saved one."""
    model_file = model_options.model_file()
    check_destinations(
        {"the input": file, "the future inputs": future, "the model": model_file},
        tables={"--out": out, "--report": report},
        plot=plot,
    )
    if h is None and model_file is None:
        raise InputError(_NO_HORIZON)

    from tsengine.cli import models
    from tsengine.cli.input_table import InputTable
    from tsengine.cli.output import plots, summary, tables
    from tsengine.engine.files import kind_of
    from tsengine.forecast import Forecaster
    from tsengine.forecast.results import as_levels

    levels = as_levels(level)
    forecaster: Forecaster
    if model_file and kind_of(model_file) == "forecaster":
        forecaster = models.Saved.open(model_file, h, columns, time_options, model_options)
        grid = forecaster.fitted.grid
        data = InputTable.open(file, columns, file_options, time_options, forecaster.table, grid)
        forecaster.table = data.panel.table
    elif h is None:
        raise InputError(_NO_HORIZON)
    else:
        data = InputTable.open(file, columns, file_options, time_options)
        forecaster = models.unfitted(h, model_options, data)
    panel, h = data.panel, forecaster.settings.h
    known = data.future(future, h)
    drawn = plots.chosen(plot, plot_series, panel)
    tables.check_fits(out, panel, len(panel) * h)
    tables.check_fits(report, panel, len(panel))
    show(summary.of_table(data))

    if isinstance(forecaster, models.Saved):
        result = forecaster.predict(
            data.frame, level=levels, future=known, as_of=time_options.as_of
        )
    else:
        forecaster.fit(data.frame)
        result = forecaster.predict(level=levels, future=known)
    statuses, model = forecaster.report(), forecaster.fitted
    show(summary.of_model(model) | summary.of_report(statuses))

    if out:
        tables.write(result, out)
    if report:
        tables.write(statuses, report)
    if plot:
        plots.of_forecast(plot, panel, result, model.periods.season, drawn)
    show(summary.of_files(out, report, plot))
    if not out:  # last, since its reader may close the pipe
        tables.write(result, None)
