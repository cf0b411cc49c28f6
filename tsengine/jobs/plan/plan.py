"""Planning a job: its shards, its schema and its shared models, which the manifest keeps."""

import hashlib
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, Self

from tsengine.data import Grid, Table
from tsengine.data.infer.schema import TableSchema
from tsengine.errors import InputError, option
from tsengine.forecast.evaluation.cutoffs import Cohort
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.serialization import storage
from tsengine.jobs.context import JobContext
from tsengine.jobs.input import grouping, joins
from tsengine.jobs.input.dataset import ParquetDataset
from tsengine.jobs.input.files import File
from tsengine.jobs.input.grouping import GroupedDataset
from tsengine.jobs.input.partitioned import PartitionedDataset, SpillFiles
from tsengine.jobs.location import Location
from tsengine.jobs.output.folder import VERSION
from tsengine.jobs.output.tables import OutputSchemas
from tsengine.jobs.plan.history import HistoryInput
from tsengine.jobs.plan.sample import read_sample, sample_panel
from tsengine.jobs.plan.schema import sample_schema, with_all_open_times, with_common_end
from tsengine.jobs.plan.shared_models import check_history, fit_shared_models
from tsengine.jobs.run import series_weights
from tsengine.jobs.run.memory import Footprint
from tsengine.jobs.spec import JobSpec

_SAVED_AS = {"schema": "reading", "boundaries": "cuts"}  # the fields with other keys


@dataclass(frozen=True)
class SharedModel:
    """A model file that all shards use."""

    cohort: Cohort
    sha256: str
    season: int
    description: str


@dataclass(frozen=True)
class JobPlan:
    schema: TableSchema
    models: list[SharedModel]
    copies: list[str]  # the scratch files that replace the input
    boundaries: list[int]  # the row at which each shard starts, and then the total
    series: list[int]  # in each shard
    buckets: list[int] | None = None  # if they are spill files: each bucket's first row; the total
    row_bytes: int = 0  # then also the size of a decoded row
    partitions: int = 1  # and the number of partitions that they form
    version: int = VERSION  # of the format in which its first shards were written

    def to_dict(self) -> dict[str, Any]:
        return {_SAVED_AS.get(name, name): value for name, value in asdict(self).items()}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        names = {key: name for name, key in _SAVED_AS.items()}
        fields = {names.get(key, key): value for key, value in saved.items()}
        schema = fields["schema"]
        schema = schema | {"table": Table(**schema["table"]), "grid": Grid(**schema["grid"])}
        models = [SharedModel(**m | {"cohort": Cohort(**m["cohort"])}) for m in saved["models"]]
        fields.update(schema=TableSchema(**schema), models=models)
        return cls(**fields)

    @property
    def largest_shard(self) -> int:
        return max(stop - start for start, stop in pairwise(self.boundaries))

    def dataset(self, spec: JobSpec, context: JobContext) -> GroupedDataset:
        files = [File.at(context.folder.scratch / name) for name in self.copies] or spec.files
        if self.buckets:
            spills = SpillFiles(files, self.partitions, (len(self.buckets) - 1) // self.partitions)
            return PartitionedDataset(spills, self.buckets, Footprint(self.row_bytes))
        table = self.schema.table
        return ParquetDataset.open(files, context).select(table.used_cols, table.key_cols)


def make_plan(spec: JobSpec, context: JobContext) -> JobPlan:
    source, h = spec.model, spec.model.settings.h
    history = HistoryInput.open(spec, context)
    table = history.table
    dataset, index = grouping.group_by_series(history.dataset, table.id_cols, context)
    context.budget.require_shard(index.largest_shard, dataset.footprint)

    rows = read_sample(dataset, index, table, context)
    schema = sample_schema(
        rows, table, history.marks, source.fitted.grid if source.fitted else None
    )
    if not source.fitted:
        schema = with_all_open_times(schema, dataset, index, rows, context)
    OutputSchemas.of(dataset.schema, schema, spec.request, job="")  # which rejects a clash of names
    schema = with_common_end(schema, dataset, index, rows, h, context)

    if source.fitted:
        models = [(Cohort(), source.fitted)]
        check_history(source.fitted, rows, schema, h)
    else:
        panel, rows = sample_panel(rows, schema, h), None
        context.budget.release_if_short()
        stage, device = context.stage("Fitting", "%", 100), context.placement.client
        models = list(fit_shared_models(source, panel, spec.request, device, stage.set_fraction))
    latest = models[-1][1]
    if spec.request.noise is not None and latest.single_network is None:
        raise InputError(
            f"{option('noise')} applies to one trained network; other models sample their residuals"
        )
    if source.has_weights:
        saved = (source.saved_weights or partial(series_weights.weight_rows, latest))()
        size = series_weights.bytes_of_a_series(latest)
        joins.join_weights(saved, size, context, keep_absent=spec.save_models)
    if spec.future:
        future = history.open_future(spec, schema.decimal, context)
        joins.join_future(future, history.own.id_cols, context)

    shared = [_save(*one, schema, context.folder.model(n)) for n, one in enumerate(models)]
    copies = [file.location.name for file in dataset.files if dataset.files != spec.files]
    plan = JobPlan(schema, shared, copies, index.boundaries, index.series)
    if isinstance(dataset, PartitionedDataset):
        row_bytes, partitions = dataset.footprint.row, dataset.spills.partitions
        return replace(plan, buckets=dataset.offsets, row_bytes=row_bytes, partitions=partitions)
    return plan


def _save(cohort: Cohort, model: FittedModel, schema: TableSchema, path: Location) -> SharedModel:
    table = replace(schema.table, as_of=None)
    shared = series_weights.without_weights(model)
    with path.writing() as staged:
        storage.save(replace(shared, table=table, grid=schema.grid), staged)
    description = "; ".join(map(str, model.ensembles)) or "baselines"
    checksum = hashlib.sha256(path.read_bytes()).hexdigest()
    return SharedModel(cohort, checksum, model.periods.season, description)
