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
    outputs: options.OutputOptions,
    table: options.InputOptions,
    model_options: options.ModelOptions,
) -> None:
    """Forecasts every series in a table, with a new model or a saved one."""
    inputs = {"input": file, "future inputs": future} | model_options.files
    check_destinations(outputs.paths, inputs)
    if h is None and model_options.path is None:
        raise InputError(_NO_HORIZON)

    from tsengine.cli import model_loading
    from tsengine.cli.output import summary
    from tsengine.cli.output.writer import ResultWriter
    from tsengine.forecast.request import as_levels

    levels = as_levels(level)
    if fitted := model_loading.open_fitted(file, h, table, model_options):
        data, forecaster = fitted
    elif h is None:
        raise InputError(_NO_HORIZON)
    else:
        data, forecaster = model_loading.open_for_fit(file, h, table, model_options)
    panel, h = data.panel, forecaster.settings.h
    future_inputs = data.future(future, h)
    writer = ResultWriter(outputs, panel, out=len(panel) * h)
    show(summary.describe_table(data))

    if not fitted:
        forecaster.fit(panel)
    result = forecaster.predict(panel, level=levels, future=future_inputs)
    report, model = forecaster.report(), forecaster.fitted
    show(summary.describe_model(model) | summary.describe_report(report))
    writer.write(forecaster.latest()[1], model.periods.season, out=result, report=report)
