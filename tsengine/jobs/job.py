"""A job from start to end: pin it, plan it, run the shards that are missing, and publish."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict, fields
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from tsengine.data import Table
from tsengine.engine import Network
from tsengine.errors import InputError, option
from tsengine.forecast import Forecaster
from tsengine.forecast.request import Levels, as_levels, as_quantiles
from tsengine.forecast.settings import ForecasterSettings
from tsengine.jobs.context import JobContext
from tsengine.jobs.input.files import FilePath, find_files
from tsengine.jobs.input.ingest import CsvOptions
from tsengine.jobs.output import manifest
from tsengine.jobs.output.folder import JobFolder
from tsengine.jobs.output.result import Result, count_results, result_of
from tsengine.jobs.output.tables import Output
from tsengine.jobs.plan.model_source import ModelIds, resolve_model
from tsengine.jobs.plan.plan import JobSpec, Plan, make_plan
from tsengine.jobs.request import JobRequest
from tsengine.jobs.run import executors
from tsengine.jobs.run.memory import MemoryBudget
from tsengine.jobs.run.progress import Display, ProgressHandler
from tsengine.jobs.run.shard import Shards
from tsengine.layers.limits import check_choice, check_int

Files = FilePath | Sequence[FilePath]
Pools = Callable[[int], AbstractContextManager[executors.WorkerPool]]  # for shards of so many rows


def rollout(
    source: Files,
    *,
    model: FilePath | Network | Forecaster,
    out: FilePath,
    h: int | None = None,
    level: Levels = None,
    quantiles: float | Sequence[float] | None = None,
    paths: int | None = None,
    noise: float | None = None,
    n_windows: int | None = None,
    step_size: int | None = None,
    future: Files | None = None,
    model_ids: ModelIds | None = None,
    save_models: bool = False,
    memory: int | str | None = None,
    shard_rows: int | None = None,
    executor: Literal["local", "dask"] = "local",
    address: str | None = None,
    retries: int = 2,
    resources: Mapping[str, float] | None = None,
    filesystem: Any = None,
    progress: bool | ProgressHandler = True,
    **options: Any,
) -> Result:
    """Forecasts every series in Parquet or CSV files into the folder `out`, or resumes doing so.

    Args:
        source: A file, folder, glob or URI, or several; on `filesystem` if that is given.
        model: A recipe such as "rnn"; a network or a forecaster, or its file; an earlier `out`.
        quantiles: Shares from 0 to 1, over `paths` paths (100) of the model's past errors.
        noise: For a trained network, the deviation of a normal error that is fed back instead.
        n_windows: Makes the job a backtest from so many cutoffs, `step_size` (h) apart.
        future: Files with the `inputs` of the steps to forecast.
        model_ids: The id for each model of a network that has many, or a table of them.
        save_models: Keeps each series' networks in `out`, for a later job to reuse.
        memory: Bounds this process' resident memory, as in "2GB".
        shard_rows: Input rows in a shard. It changes no result, and a resumed job keeps its own.
        address, retries, resources: Dask's scheduler; how often a failed task is run again; and
            what a task needs of a worker, such as {"GPU": 1}.
        progress: Whether a long job shows it; or a function of a `Progress`.
        options: Those of `Forecaster` for the model and the table, and those of `read` for CSV:
            `encoding`, `separator`, `decimal` and `header`.
    """
    settings, table, text = _sorted(options, ForecasterSettings, Table, CsvOptions)
    seed = settings.get("seed", 0)
    shares = as_quantiles(quantiles)
    request = JobRequest(
        as_levels(level), shares, paths, noise, n_windows, step_size, seed, bool(save_models)
    )
    folder = JobFolder(Path(out).expanduser().resolve())
    ours = [folder.partial, *[folder.out] * folder.is_published]
    listed = partial(find_files, filesystem=filesystem, ours=ours)
    files, future_files = listed(source), [] if future is None else listed(future)
    choice = resolve_model(model, h, model_ids, settings, MemoryBudget.of(memory))
    order = JobSpec(files, future_files, table, CsvOptions(**text), choice, request)

    budget = MemoryBudget.of(memory)  # less what the model holds
    size = (
        budget.shard_rows if shard_rows is None else check_int(option("shard_rows"), shard_rows, 1)
    )
    pools = _pools(executor, address, retries, resources or {}, budget)
    with ExitStack() as stack:
        if not callable(progress):
            progress = stack.enter_context(Display()) if progress else lambda _: None
        stack.enter_context(folder.locked())
        return _run(order, folder, pools, partial(JobContext, folder, budget, size, progress), size)


def _sorted(options: dict[str, Any], *kinds: type) -> list[dict[str, Any]]:
    """The options that belong to each dataclass. None stands for one that is not given."""
    groups = [{field.name for field in fields(kind)} - {"retrain"} for kind in kinds]
    if unknown := set(options).difference(*groups):
        raise TypeError(f"rollout() got an unexpected keyword argument {min(unknown)!r}")
    given = {name: value for name, value in options.items() if value is not None}
    return [{name: given[name] for name in given if name in group} for group in groups]


def _pools(
    executor: str,
    address: str | None,
    retries: int,
    resources: Mapping[str, float],
    budget: MemoryBudget,
) -> Pools:
    check_choice(option("executor"), executor, ("local", "dask"))
    if executor == "local":
        if address or resources:
            raise InputError(
                f"{option('address')} and {option('resources')} apply to"
                f" {option('executor', 'dask')}"
            )
        return lambda rows: executors.thread_pool(budget.workers(rows))
    if not address:
        raise InputError(
            f"{option('executor', 'dask')} needs the {option('address')} of its scheduler"
        )
    if not find_spec("distributed"):
        raise InputError(
            f"{option('executor', 'dask')} needs Dask: pip install 'dask[distributed]'"
        )
    retries = check_int(option("retries"), retries, 0)
    return lambda _: executors.dask_pool(address, retries, resources)


def _run(
    order: JobSpec,
    folder: JobFolder,
    pools: Pools,
    context: Callable[[executors.WorkerPool], JobContext],
    shard_rows: int,
) -> Result:
    record = manifest.describe(order)
    if recorded := folder.manifest():
        manifest.check_same(recorded, record, folder.out if folder.is_published else folder.partial)
        record = recorded
    if "result" in record:
        return result_of(folder, record["result"], computed=0)

    folder.record(record)
    folder.prepare()
    try:
        if "plan" not in record:
            with pools(shard_rows) as pool:
                record["plan"] = asdict(make_plan(order, context(pool)))
            folder.record(record)
        plan, job = Plan.from_dict(record["plan"]), manifest.job_id(record)
        with pools(plan.largest_shard) as pool:
            computed = _run_shards(order, plan, job, context(pool))
    except ValueError:
        if not recorded:  # or else an earlier call's sort would be lost
            folder.discard_if_no_shards()
        raise
    record["result"] = count_results(folder, job, plan.series, order.request.levels)
    folder.publish(record)
    return result_of(folder, record["result"], computed)


def _run_shards(order: JobSpec, plan: Plan, job: str, context: JobContext) -> int:
    dataset, request = plan.dataset(order, context), order.request
    output = Output.of(dataset.schema, plan.reading, request).with_job_id(job)
    fits_new, room = order.choice.fits_new, context.budget.series_limit(plan.largest_shard)
    shards = Shards(context.folder, plan.reading, request, output, plan.models, fits_new, room)
    missing = [number for number in range(len(plan.series)) if not shards.is_done(number)]
    total, left = sum(plan.series), sum(plan.series[number] for number in missing)
    advance = context.stage("Forecasting", "series", total, total - left)
    tasks = ((number, dataset.row_range(*plan.cuts[number : number + 2])) for number in missing)
    for count in context.pool.map(shards.run, tasks):
        advance(count)
    return len(missing)
