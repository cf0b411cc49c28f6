"""`tsengine rollout`."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from tsengine.cli import options
from tsengine.cli.errors import flag
from tsengine.cli.option_groups import OptionGroup
from tsengine.cli.output.terminal import show
from tsengine.errors import InputError, option

_result = partial(Option, rich_help_panel="Quantiles, backtests and models")
_running = partial(Option, rich_help_panel="Running it")

_NOT_FOR_JOBS = ("layout", "sheet", "retrain")


@dataclass(frozen=True)
class Results(OptionGroup):
    quantiles: Annotated[
        list[float] | None,
        _result(metavar="SHARE", help="Adds a quantile over paths, such as 0.9. Repeatable."),
    ] = None
    paths: Annotated[int | None, _result(metavar="N", help="To simulate. Default: 100.")] = None
    noise: Annotated[
        float | None,
        _result(
            metavar="SD", help="A saved network's paths feed back a normal error of this size."
        ),
    ] = None
    n_windows: Annotated[
        int | None, _result(metavar="N", help="Backtests from so many cutoffs.")
    ] = None
    step_size: Annotated[
        int | None, _result(metavar="STEPS", help="Between cutoffs. Default: --h.")
    ] = None
    future: Annotated[
        str | None, _result(metavar="FILES", help="The --inputs of the steps to forecast.")
    ] = None
    model_ids: Annotated[
        Path | None, _result(metavar="FILE", help="The id for each model of a saved network.")
    ] = None
    save_models: Annotated[
        bool | None,
        _result("--save-models", help="Keeps each series' networks, for --model DIR to reuse."),
    ] = None


@dataclass(frozen=True)
class Running(OptionGroup):
    memory: Annotated[
        str | None, _running(metavar="SIZE", help="Such as 2GB. Default: half of what is free.")
    ] = None
    shard_rows: Annotated[
        int | None, _running(metavar="N", help="Input rows in a shard. Default: about 2 million.")
    ] = None
    executor: Annotated[
        Literal["local", "dask"] | None, _running(metavar="NAME", help="local (default) or dask.")
    ] = None
    address: Annotated[str | None, _running(metavar="URL", help="Of the Dask scheduler.")] = None
    retries: Annotated[
        int | None, _running(metavar="N", help="Of a task that fails on Dask. Default: 2.")
    ] = None
    resources: Annotated[
        list[str] | None,
        _running(metavar="NAME=N", help="What a task needs of a Dask worker, such as GPU=1."),
    ] = None


def rollout(
    source: Annotated[
        list[str], Argument(metavar="INPUT", help="Parquet or CSV: files, folders, globs or URIs.")
    ],
    *,
    out: Annotated[Path, Option(metavar="DIR", help="The Parquet data set to write.")],
    h: options.Horizon = None,
    level: options.Levels = None,
    results: Results,
    running: Running,
    columns: options.ColumnOptions,
    file_options: options.FileOptions,
    time_options: options.TimeOptions,
    model_options: options.ModelOptions,
) -> None:
    """Forecasts more series than fit in memory. Run it again to resume after a crash."""
    groups = (results, running, columns, file_options, time_options, model_options)
    given: dict[str, Any] = {name: value for group in groups for name, value in group.given.items()}
    if refused := [flag(name) for name in _NOT_FOR_JOBS if name in given]:
        raise InputError(f"{', '.join(refused)} cannot apply to a job")
    if "model" not in given:
        raise InputError(
            f"{option('model')} must name a recipe, a saved model, or an earlier job's folder"
        )
    if running.resources:
        given["resources"] = dict(map(_resource, running.resources))

    from tsengine import jobs

    result = jobs.rollout(source, out=out, h=h, level=level, **given)
    statuses = ", ".join(f"{count:,} {name}" for name, count in result.statuses.items())
    reused = result.shards - result.computed
    facts = {
        "Series": f"{result.series:,}: {statuses}",
        "Shards": f"{result.shards:,}" + f", of which {reused:,} were done already" * bool(reused),
        "Wrote": f"{result.rows:,} rows to {out}, and each series' status to {out / '_status'}",
    }
    show(facts)


def _resource(text: str) -> tuple[str, float]:
    name, _, amount = text.partition("=")
    try:
        return name, float(amount)
    except ValueError:
        raise InputError(
            f"{option('resources')} takes a name and an amount, as GPU=1, not {text!r}"
        ) from None
