"""A job from start to end: record it, plan it, run the shards that are missing, and publish."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import fields, replace
from functools import partial
from importlib.util import find_spec
from numbers import Real
from typing import Any, Literal

from tsengine.data import Table
from tsengine.data.table_options import column_names
from tsengine.engine import Network
from tsengine.engine.transfers import Device
from tsengine.errors import InputError, check_choice, check_int, option
from tsengine.forecast import Forecaster
from tsengine.forecast.request import ForecastRequest, Levels, as_levels, as_quantiles
from tsengine.forecast.settings import ForecasterSettings
from tsengine.jobs.context import JobContext
from tsengine.jobs.input.file_options import FileOptions
from tsengine.jobs.input.files import find_files
from tsengine.jobs.location import FilePath, Location
from tsengine.jobs.output import manifest
from tsengine.jobs.output.folder import JobFolder
from tsengine.jobs.output.result import (
    Result,
    check_published,
    count_results,
    result_of,
    too_many_invalid,
)
from tsengine.jobs.output.tables import OutputSchemas
from tsengine.jobs.plan.model_source import ModelIds, locate_model, resolve_model
from tsengine.jobs.plan.plan import JobPlan, make_plan
from tsengine.jobs.plan.schema import future_schema
from tsengine.jobs.run.executors import dask_pool
from tsengine.jobs.run.memory import MemoryBudget
from tsengine.jobs.run.placement import Placement
from tsengine.jobs.run.progress import Progress, ProgressHandler
from tsengine.jobs.run.shard import ShardRunner
from tsengine.jobs.spec import JobSpec
from tsengine.progress import ProgressDisplay

Files = FilePath | Sequence[FilePath]
Start = Callable[[], AbstractContextManager[JobContext]]  # a finished job needs no cluster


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
    max_invalid: float = 0.5,
    device: Device | None = None,
    memory: int | str | None = None,
    shard_rows: int | None = None,
    executor: Literal["local", "dask"] = "local",
    address: str | None = None,
    retries: int = 2,
    resources: Mapping[str, float] | None = None,
    filesystem: Any = None,
    out_filesystem: Any = None,
    progress: bool | ProgressHandler = True,
    **options: Any,
) -> Result:
    """Forecasts every series in some files into the folder `out`, or resumes doing so.

    Args:
        source: A file, folder, glob or URI, or several; on `filesystem` if that is given.
        model: A name such as "rnn"; a network or a forecaster, or its file; an earlier `out`.
        out: A folder or URI; on `out_filesystem` if that is given.
        h: The horizon. A fitted model takes its own, or a shorter one.
        quantiles: Fractions such as 0.9: of the calibrated distribution, or over `paths` paths.
        noise: For a trained network, the standard deviation of a normal error fed back instead.
        n_windows: Makes the job a backtest from so many cutoffs, `step_size` (h) apart.
        future: Files with the `inputs` of the steps to forecast.
        model_ids: The id for each model of a network that has many, or a table of them.
        save_models: Keeps each series' networks in `out`, for a later job to reuse.
        max_invalid: The share of invalid series above which the job fails, and publishes nothing.
        device: Where the networks run: "cpu", "cuda" or "cuda:1". By default, any GPU.
        memory: Bounds this process' resident memory, as in "2GB".
        shard_rows: Input rows in a shard. It changes no result, and a resumed job keeps its own.
        address, retries, resources: Dask's scheduler; how often a failed task is run again; and
            what a task needs of a worker, such as {"GPU": 1}.
        progress: Whether a long job shows it; or a function of a `Progress`.
        options: Those of `Forecaster` for the model and the table, and those of `read`.

    >>> from pathlib import Path
    >>> _ = Path("history.csv").write_text("unique_id,ds,y\\na,1,5\\na,2,6\\nb,1,7\\n")
    >>> result = rollout("history.csv", model="naive", h=3, out="tonight")
    >>> result.series, result.rows  # h rows for each series
    (2, 6)
    """
    settings, table, reading = _split_options(options, ForecasterSettings, Table, FileOptions)
    if len(targets := column_names("target_col", table.get("target_col"))) > 1:
        reading["target_cols"] = targets
        del table["target_col"]
    outputs = as_levels(level), as_quantiles(quantiles), paths, noise
    request = ForecastRequest(*outputs, n_windows, step_size, settings.get("seed", 0))
    folder = JobFolder(Location.of(out, out_filesystem))
    listed = partial(find_files, filesystem=filesystem, exclude=folder.own_folders)
    files, futures = listed(source), [] if future is None else listed(future)
    resolved = resolve_model(
        locate_model(model, out_filesystem), h, model_ids, settings, MemoryBudget.of(memory)
    )
    if resolved.fitted:
        resolved.settings.check_unchanged([name for name in settings | table if name != "seed"])
        resolved = replace(
            resolved, settings=replace(resolved.settings, h=resolved.settings.horizon(h))
        )
    spec = JobSpec(
        files, futures, table, FileOptions(**reading), resolved, request, bool(save_models)
    )

    _check_executor(executor, address, resources)
    if device is None and resolved.settings.is_baseline:  # it has no network
        device = "cpu"
    placement = Placement.of(device, memory, remote=bool(address))
    budget = MemoryBudget.of(memory, placement.uses_gpu)  # less what the model holds
    size = None if shard_rows is None else check_int(option("shard_rows"), shard_rows, 1)
    if not isinstance(max_invalid, Real) or not 0 <= max_invalid <= 1:
        raise InputError(f"{option('max_invalid')} is a share from 0 to 1, not {max_invalid!r}")
    retries = check_int(option("retries"), retries, 0) if address else 0

    def show(now: Progress) -> None:
        if progress:
            display.show(str(now), now.done / max(1, now.total), provisional=not now.per_second)

    @contextmanager
    def start() -> Iterator[JobContext]:
        with dask_pool(address, retries, resources or {}) if address else nullcontext() as cluster:
            handler = progress if callable(progress) else show
            yield JobContext(folder, budget, size, handler, cluster, placement)

    with ProgressDisplay() as display, folder.locked():
        return _run(spec, folder, start, max_invalid)


def _split_options(options: dict[str, Any], *kinds: type) -> list[dict[str, Any]]:
    """The options that belong to each dataclass. None stands for one that is not given."""
    groups = [{field.name for field in fields(kind)} - {"retrain", "target_cols"} for kind in kinds]
    if unknown := set(options).difference(*groups):
        raise TypeError(f"rollout() got an unexpected keyword argument {min(unknown)!r}")
    given = {name: value for name, value in options.items() if value is not None}
    return [{name: given[name] for name in given if name in group} for group in groups]


def _check_executor(executor: str, address: str | None, resources: object) -> None:
    check_choice(option("executor"), executor, ("local", "dask"))
    dask = option("executor", "dask")
    if executor == "local" and (address or resources):
        raise InputError(f"{option('address')} and {option('resources')} apply to {dask}")
    if executor == "dask" and not address:
        raise InputError(f"{dask} needs the {option('address')} of its scheduler")
    if executor == "dask" and not find_spec("distributed"):
        raise InputError(f"{dask} needs Dask: pip install 'dask[distributed]'")


def _run(spec: JobSpec, folder: JobFolder, start: Start, max_invalid: float) -> Result:
    record = manifest.describe(spec)
    recorded = _earlier_run(folder, record)
    record = recorded or record
    if folder.is_published:
        check_published(folder, record["id"], record["result"]["shards"])
        return result_of(folder, record, computed=0)
    if "plan" not in record:
        spec.check_leakage()

    if not recorded:
        folder.discard()  # checkpoints whose manifest is gone may be of any input
    folder.record(record)
    folder.prepare()
    try:
        with start() as context:
            if "plan" not in record:
                record["plan"] = make_plan(spec, context).to_dict()
                record["id"] = manifest.job_id(record)
                folder.record(record)
            plan = JobPlan.from_dict(record["plan"])
            spec = manifest.as_started(spec, plan.version)
            computed = _run_shards(spec, plan, record["id"], context)
            record["result"] = count_results(context, record["id"], plan, spec.request.widest_level)
    except (InputError, MemoryError):
        if not recorded:  # or else an earlier call's partitioning would be lost
            folder.discard_if_no_shards()
        raise
    if failure := too_many_invalid(folder, record["result"], max_invalid):
        folder.record(record)  # with its result, so that a corrected job may replace it
        raise InputError(failure)
    folder.publish(record)
    return result_of(folder, record, computed)


def _earlier_run(folder: JobFolder, wanted: dict[str, Any]) -> dict[str, Any] | None:
    """The manifest of this same job. Another is refused, unless it ended without publishing."""
    if (recorded := folder.manifest()) is None:
        return None
    recorded = manifest.upgraded(recorded, wanted)
    if not (difference := manifest.difference(recorded, wanted)):
        return recorded
    if "result" in recorded and not folder.is_published:
        return None
    raise InputError(
        f"{folder.own_folders[-1]} holds another job: {difference}. Choose another {option('out')},"
        f" or delete {' and '.join(str(one) for one in folder.own_folders if one.exists())}"
    )


def _run_shards(spec: JobSpec, plan: JobPlan, job: str, context: JobContext) -> int:
    dataset, folder = plan.dataset(spec, context), context.folder
    largest = plan.largest_shard, dataset.footprint
    context.budget.require_shard(*largest)
    runner = ShardRunner(
        folder,
        plan.schema,
        spec.request,
        spec.model.settings.h,
        OutputSchemas.of(dataset.schema, plan.schema, spec.request, job, plan.version > 1),
        plan.models,
        spec.model.has_weights,
        spec.model.fits_new,
        spec.save_models,
        context.budget.series_limit(*largest),
        future_schema(folder.future, plan.schema) if spec.future else None,
        context.placement,
    )
    missing = runner.unfinished(len(plan.series))
    total, left = sum(plan.series), sum(plan.series[number] for number in missing)
    advance = context.stage("Forecasting", "series", total, total - left)
    tasks = ((n, dataset.row_range(*plan.boundaries[n : n + 2])) for n in missing)
    with context.workers(dataset.footprint.of_shard(plan.largest_shard)) as pool:
        for count in pool.map(runner.run, tasks):
            advance(count)
    return len(missing)
