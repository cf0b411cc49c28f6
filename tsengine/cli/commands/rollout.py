"""`tsengine rollout`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from tsengine.cli import options
from tsengine.cli.output.terminal import show
from tsengine.cli.startup import importing
from tsengine.cli.typer_adapter import OptionGroup, help_panel
from tsengine.errors import InputError

_result = help_panel("Quantiles, backtests and models")
_run = help_panel("Memory and Dask")


class JobOptions(OptionGroup):
    """The options of `jobs.rollout`."""

    quantiles: list[float] | None = _result("Q", "Adds a quantile, such as 0.9. Repeatable.")
    paths: int | None = _result("N", "Takes the quantiles over this many sample paths.")
    noise: float | None = _result("SD", "Of a normal error that a saved network's paths feed back.")
    n_windows: int | None = _result("N", "Backtests from this many cutoffs.")
    step_size: int | None = _result("STEPS", "Between cutoffs. Default: --h.")
    future: str | None = _result("FILES", "The --inputs of the steps to forecast.")
    model_ids: Path | None = _result("FILE", "The id for each model of a saved network.")
    save_models: bool | None = _result(
        "--save-models", "Keeps each series' networks, for --model DIR to reuse."
    )
    max_invalid: float | None = _result(
        "SHARE", "Fails if more of the series are invalid. Default: 0.5."
    )
    memory: str | None = _run("SIZE", "Such as 2GB. Default: half of what is free.")
    shard_rows: int | None = _run("N", "Input rows in a shard. Default: about 2 million.")
    executor: Literal["local", "dask"] | None = _run("NAME", "local (default) or dask.")
    address: str | None = _run("URL", "Of the Dask scheduler.")
    retries: int | None = _run("N", "Of a task that fails on Dask. Default: 2.")
    resources: list[str] | None = _run("NAME=N", "What a task needs of a Dask worker, as GPU=1.")
    table: options.InputOptions
    model_options: options.ModelOptions


def rollout(
    source: Annotated[
        list[str], Argument(metavar="INPUT", help="Tables: files, folders, globs or URIs.")
    ],
    *,
    out: Annotated[str, Option(metavar="DIR", help="The Parquet dataset to write, or its URI.")],
    h: options.Horizon = None,
    level: options.Levels = None,
    job: JobOptions,
) -> None:
    """Forecasts more series than fit in memory. Run it again to resume after a crash."""
    given = job.given
    if "retrain" in given:
        raise InputError("--retrain cannot apply to a job")
    if "model" not in given:
        raise InputError("--model must be a model name, a saved model, or an earlier job's folder")
    given["model"] = job.model_options.only_model("rollout")
    if job.resources:
        given["resources"] = dict(map(_parse_resource, job.resources))

    with importing():
        from tsengine import jobs
        from tsengine.cli.output.summary import describe_job

    result = jobs.rollout(source, out=out, h=h, level=level, **given)
    statuses = ", ".join(f"{count:,} {name}" for name, count in result.statuses.items())
    reused = result.shards - result.computed
    shown = result.path if "://" in out else Path(out)  # a URI may hold keys
    summary = {
        "Series": f"{result.series:,}: {statuses}",
        **describe_job(result),
        "Shards": f"{result.shards:,}" + f", of which {reused:,} were done already" * bool(reused),
        "Wrote": f"{result.rows:,} rows to {shown}, and each series' status to {shown}/_status",
    }
    show(summary)


def _parse_resource(text: str) -> tuple[str, float]:
    name, _, amount = text.partition("=")
    try:
        return name, float(amount)
    except ValueError:
        raise InputError(f"--resources takes NAME=AMOUNT, as GPU=1, not {text!r}") from None
