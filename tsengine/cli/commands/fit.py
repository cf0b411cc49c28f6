"""`tsengine fit`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from tsengine.cli import options
from tsengine.cli.output.destinations import check_destinations
from tsengine.cli.output.terminal import show


def fit(
    file: options.TableFile,
    *,
    h: options.RequiredHorizon,
    out: Annotated[Path, Option(metavar="FILE", help="Where to save the forecaster.")],
    report: options.Report = None,
    columns: options.ColumnOptions,
    file_options: options.FileOptions,
    time_options: options.TimeOptions,
    model_options: options.ModelOptions,
) -> None:
    """Fits a forecaster and saves it, for forecast --model to use on newer history."""
    sources = {"the input": file, "the model": model_options.model_file()}
    check_destinations(sources, tables={"--report": report}, model=out)

    from tsengine.cli import models
    from tsengine.cli.input_table import InputTable
    from tsengine.cli.output import summary, tables

    data = InputTable.open(file, columns, file_options, time_options)
    forecaster = models.unfitted(h, model_options, data)
    tables.check_fits(report, data.panel, len(data.panel))
    show(summary.of_table(data))

    forecaster.fit(data.frame)
    forecaster.save(out)
    statuses = forecaster.report()
    if report:
        tables.write(statuses, report)
    show(
        summary.of_model(forecaster.fitted)
        | summary.of_report(statuses)
        | summary.of_files(out, report)
    )
