"""`tsengine forecast`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from tsengine.cli import options
from tsengine.cli.output.destinations import check_destinations
from tsengine.cli.output.terminal import show
from tsengine.cli.startup import importing
from tsengine.errors import InputError
from tsengine.model_names import model_path


def forecast(
    file: options.TableFile,
    *,
    h: options.Horizon = None,
    level: options.Levels = None,
    quantiles: options.Quantiles = None,
    future: Annotated[
        Path | None, Option(metavar="FILE", help="The --inputs of the steps to forecast.")
    ] = None,
    outputs: options.OutputOptions,
    table: options.InputOptions,
    model_options: options.ModelOptions,
) -> None:
    """Forecasts every series in a table, with each --model: a new one or a saved one."""
    inputs = {"input": file, "future inputs": future} | model_options.files
    check_destinations(outputs.paths, inputs)
    if h is None and not any(map(model_path, model_options.labelled().values())):
        raise InputError(options.NO_HORIZON)

    with importing():
        from tsengine.cli import model_loading
        from tsengine.cli.output import summary
        from tsengine.cli.output.writer import ResultWriter, stacked_reports
        from tsengine.forecast.comparison import naming
        from tsengine.forecast.leakage import check_as_of
        from tsengine.forecast.prediction import side_by_side
        from tsengine.forecast.request import ForecastRequest, as_levels, as_quantiles

    request = ForecastRequest(as_levels(level), as_quantiles(quantiles))
    entries, h = model_loading.open_models(file, h, table, model_options)
    for label, (forecaster, data) in entries.items():
        with naming(label, entries):
            forecaster.check_leakage(request)
            if forecaster.is_fitted:
                check_as_of(forecaster.fitted, data.panel.table)
    panel = (fullest := model_loading.fullest_table(entries)).panel
    needed = any(data.panel.table.inputs for _, data in entries.values())
    future_inputs = {
        label: None if needed and not data.panel.table.inputs else data.future(future, h)
        for label, (_, data) in entries.items()
    }
    writer = ResultWriter(outputs, panel, out=len(panel) * h, report=len(panel) * len(entries))
    show(summary.describe_table(fullest))

    results, reports, seasons = {}, {}, []
    for label, (forecaster, data) in entries.items():
        with naming(label, entries):
            if not forecaster.is_fitted:
                forecaster.fit(data.panel)
            columns: dict[str, Any] = {"level": request.levels, "quantiles": request.quantiles}
            forecaster.predict(data.panel, h=h, future=future_inputs[label], **columns)
        results[label], reports[label] = forecaster.latest()[1], forecaster.report()
        seasons.append(forecaster.fitted.periods.season)
        lines = summary.describe_model(forecaster.fitted) | summary.describe_report(reports[label])
        show({"Name": label if len(entries) > 1 else ""} | lines)
    frames = {"out": side_by_side(results, panel), "report": stacked_reports(reports)}
    writer.write(results, seasons[0], **frames)
