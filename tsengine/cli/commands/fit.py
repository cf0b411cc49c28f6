"""`tsengine fit`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from tsengine.cli import options
from tsengine.cli.output.destinations import check_destinations
from tsengine.cli.output.terminal import show
from tsengine.cli.startup import importing
from tsengine.errors import InputError


def fit(
    file: options.TableFile,
    *,
    h: options.RequiredHorizon,
    out: Annotated[Path, Option(metavar="FILE", help="Where to save the forecaster.")],
    report: Annotated[Path | None, Option(metavar="FILE", help="Each series' status.")] = None,
    table: options.InputOptions,
    model_options: options.ModelOptions,
) -> None:
    """Fits a forecaster and saves it, for forecast --model to use on newer history."""
    model = model_options.only_model("fit")
    paths = {"out": out} | ({"report": report} if report else {})
    check_destinations(paths, {"input": file} | model_options.files, saves_model=True)

    with importing():
        from tsengine.cli import model_loading
        from tsengine.cli.output import summary, tables

    [(forecaster, data)] = model_loading.open_models(file, h, table, model_options)[0].values()
    if forecaster.is_fitted:
        raise InputError(f"{model} is fitted already: give --model a name or a saved network")
    tables.check_workbook(report, data.panel, len(data.panel))
    show(summary.describe_table(data))

    forecaster.fit(data.panel).save(out)
    statuses = forecaster.report()
    if report:
        tables.write(statuses, report)
    show(summary.describe_model(forecaster.fitted) | summary.describe_report(statuses))
    show({"Wrote": ", ".join(map(str, paths.values()))})
