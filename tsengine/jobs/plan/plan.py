"""Planning a job: its shards, its schema and its shared models, which the manifest keeps."""

import hashlib
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

from tsengine.data import Grid, Table
from tsengine.data.infer.schema import TableSchema
from tsengine.errors import InputError, option
from tsengine.forecast.evaluation.cutoffs import Cohort
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.serialization import storage
from tsengine.jobs.context import JobContext
from tsengine.jobs.input import grouping, ingest, joins
from tsengine.jobs.input.dataset import ParquetDataset
from tsengine.jobs.input.files import File
from tsengine.jobs.output.tables import OutputSchemas
from tsengine.jobs.plan.sample import read_sample, sample_panel
from tsengine.jobs.plan.schema import sample_schema, with_common_end
from tsengine.jobs.plan.shared_models import check_history, fit_shared_models
from tsengine.jobs.run import series_weights
from tsengine.jobs.spec import JobSpec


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

    def to_dict(self) -> dict[str, Any]:
        keys = ("reading", "models", "copies", "cuts", "series")
        return dict(zip(keys, asdict(self).values(), strict=True))

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        fields = saved["reading"]
        fields = fields | {"table": Table(**fields["table"]), "grid": Grid(**fields["grid"])}
        models = [SharedModel(**m | {"cohort": Cohort(**m["cohort"])}) for m in saved["models"]]
        return cls(TableSchema(**fields), models, saved["copies"], saved["cuts"], saved["series"])

    @property
    def largest_shard(self) -> int:
        return max(stop - start for start, stop in pairwise(self.boundaries))

    def dataset(self, spec: JobSpec, context: JobContext) -> ParquetDataset:
        files = [File.local(context.folder.scratch / name) for name in self.copies] or spec.files
        return ParquetDataset.open(files, self.schema.table.used_cols, context.pool)


def make_plan(spec: JobSpec, context: JobContext) -> JobPlan:
    source, h = spec.model, spec.model.settings.h
    rows, marks = ingest.first_rows(spec.files, spec.csv)
    table = spec.resolve_table(rows)
    dataset, index = grouping.group_by_series(spec.files, table, spec.csv, context)
    context.budget.require(max(stop - start for start, stop in pairwise(index.boundaries)))

    rows = read_sample(dataset, index, table, context)
    schema = sample_schema(rows, table, marks, source.fitted.grid if source.fitted else None)
    OutputSchemas.of(dataset.schema, schema, spec.request, job="")  # which rejects a clash of names
    shards = [dataset.row_range(*edges) for edges in pairwise(index.boundaries)]
    schema = with_common_end(schema, shards, rows, h, context)

    if source.fitted:
        models = [(Cohort(), source.fitted)]
        check_history(source.fitted, rows, schema, h)
    else:
        panel, rows = sample_panel(rows, schema, h), None
        stage, device = context.stage("Fitting", "%", 100), context.placement.client
        models = list(fit_shared_models(source, panel, spec.request, device, stage.set_fraction))
    latest = models[-1][1]
    if spec.request.noise is not None and latest.single_network is None:
        raise InputError(
            f"{option('noise')} applies to one trained network; other models sample their residuals"
        )
    if source.saved_weights or source.model_ids is not None:
        saved = (source.saved_weights or partial(series_weights.weight_rows, latest))()
        size = series_weights.bytes_of_a_series(latest)
        joins.join_weights(saved, size, context, keep_absent=spec.save_models)
    if spec.future:
        names = [*table.key_cols, *table.inputs]
        future = ingest.open_dataset(spec.future, names, spec.csv, context, len(spec.files))
        joins.join_future(future, table.id_cols, context)

    shared = [_save(*one, schema, context.folder.model(n)) for n, one in enumerate(models)]
    copies = [Path(file.path).name for file in dataset.files if dataset.files != spec.files]
    return JobPlan(schema, shared, copies, index.boundaries, index.series)


def _save(cohort: Cohort, model: FittedModel, schema: TableSchema, path: Path) -> SharedModel:
    table = replace(schema.table, as_of=None)
    shared = series_weights.without_weights(model)
    storage.save(replace(shared, table=table, grid=schema.grid), path)
    description = "; ".join(map(str, model.ensembles)) or "baselines"
    checksum = hashlib.sha256(path.read_bytes()).hexdigest()
    return SharedModel(cohort, checksum, model.periods.season, description)
