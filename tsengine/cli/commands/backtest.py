"""`tsengine backtest`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from tsengine.cli import options
from tsengine.cli.output.destinations import check_destinations
from tsengine.cli.output.terminal import show, stderr
from tsengine.cli.startup import importing
from tsengine.errors import InputError


class BacktestOutputOptions(options.OutputOptions):
    scores: Path | None = options.output_option("FILE", "Writes the scores.")
    by: Literal["series", "horizon"] | None = options.output_option(
        "GROUP", "Splits --scores by series or by horizon."
    )


def backtest(
    file: options.TableFile,
    *,
    h: options.RequiredHorizon,
    n_windows: Annotated[int, Option(metavar="N", help="How many cutoffs to forecast from.")] = 1,
    step_size: Annotated[
        int | None, Option(metavar="STEPS", help="Between cutoffs. Default: --h.")
    ] = None,
    refit: Annotated[bool, Option("--refit", help="Fits again before every cutoff.")] = False,
    level: options.Levels = None,
    quantiles: options.Quantiles = None,
    outputs: BacktestOutputOptions,
    table: options.InputOptions,
    model_options: options.ModelOptions,
) -> None:
    """Forecasts from past cutoffs, and scores each --model beside seasonal naive."""
    check_destinations(outputs.paths, {"input": file} | model_options.files)
    if (by := outputs.by) and not outputs.scores:
        raise InputError("--by splits the table that --scores writes: give that too")

    with importing():
        from tsengine.cli import model_loading
        from tsengine.cli.output import summary
        from tsengine.cli.output.writer import ResultWriter
        from tsengine.forecast.comparison import contenders_of
        from tsengine.forecast.evaluation.backtest import run_backtest
        from tsengine.forecast.request import backtest_request

    request = backtest_request(n_windows, step_size, level, quantiles)
    entries, _ = model_loading.open_models(file, h, table, model_options)
    panel, count = (data := model_loading.fullest_table(entries)).panel, len(entries)
    rows = {
        "out": len(panel) * n_windows * h,
        "scores": (count + 1) * (len(panel) if by == "series" else h),
        "report": count * len(panel),
    }
    writer = ResultWriter(outputs, panel, **rows)
    models = {label: (one.forecaster, one.data.panel) for label, one in entries.items()}
    contenders = contenders_of(models, h, request, refit)
    show(summary.describe_table(data))

    result = run_backtest(contenders, h, request, refit, progress=True)
    report, overall = result.report(), result.scores()
    show({"Season": summary.format_season(result.season)} | summary.describe_report(report))
    stderr.print(summary.score_table(overall), soft_wrap=True, end="")
    if undefined := overall["mase_undefined"][0]:
        show({"No MASE": f"{undefined:,} series, with no seasonal change in the history"})
    scores = result.scores(by) if by else overall
    frames = {"out": result.frame(), "report": report, "scores": scores}
    writer.write(result.models, result.season, **frames)
