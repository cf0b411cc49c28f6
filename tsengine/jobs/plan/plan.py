"""All that is settled once for a job, and kept in its manifest."""

import hashlib
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

from tsengine.data import Table
from tsengine.data.infer.decimal_marks import DecimalMarks
from tsengine.data.table import STANDARD_NAMES
from tsengine.errors import InputError, option
from tsengine.forecast.evaluation.cutoffs import Cohort
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.fitting import check_columns
from tsengine.forecast.models.user_network import has_fast_path
from tsengine.forecast.serialization import storage
from tsengine.jobs import settling
from tsengine.jobs.context import JobContext
from tsengine.jobs.input import grouping, ingest, joins
from tsengine.jobs.input.dataset import ParquetDataset
from tsengine.jobs.input.files import File
from tsengine.jobs.output.tables import Output
from tsengine.jobs.plan import sample
from tsengine.jobs.plan.model_source import ModelSource
from tsengine.jobs.plan.shared_models import fit_shared_models
from tsengine.jobs.reading import Columns, Reading
from tsengine.jobs.request import JobRequest
from tsengine.jobs.run import weights


@dataclass(frozen=True)
class JobSpec:
    """What the caller asked for, checked as far as it can be without reading rows."""

    files: list[File]
    future: list[File]
    table: dict[str, Any]  # the options of `Table` that were given
    text: ingest.CsvOptions
    choice: ModelSource
    request: JobRequest

    def __post_init__(self) -> None:
        Table(**self.table)
        if self.choice.fitted and self.request.n_windows:
            raise InputError(
                "a fitted model may have seen past the cutoffs: backtest a recipe or a network"
            )
        if self.choice.fitted and (fixed := {"inputs", "static", "freq"} & set(self.table)):
            raise InputError(f"the model is fitted already, so {option(min(fixed))} cannot apply")
        if self.choice.model_ids is not None and self.request.needs_calibration:
            raise InputError(
                f"with {option('model_ids')} there are no past errors for {option('level')}, and"
                f" {option('quantiles')} need {option('noise')}"
            )


@dataclass(frozen=True)
class Pooled:
    """A model file that all shards share."""

    cohort: Cohort
    sha256: str
    season: int
    description: str


@dataclass(frozen=True)
class Plan:
    reading: Reading
    models: list[Pooled]
    copies: list[str]  # the scratch files that stand in for the input
    cuts: list[int]  # the row at which each shard starts, and then the total
    series: list[int]  # in each shard

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        models = [Pooled(**one | {"cohort": Cohort(**one["cohort"])}) for one in fields["models"]]
        parts: dict[str, Any] = {"reading": Reading.from_dict(fields["reading"]), "models": models}
        return cls(**fields | parts)

    @property
    def largest_shard(self) -> int:
        return max(stop - start for start, stop in pairwise(self.cuts))

    def dataset(self, order: JobSpec, context: JobContext) -> ParquetDataset:
        copies = [File.local(context.folder.scratch / name) for name in self.copies]
        return ParquetDataset.open(copies or order.files, self.reading.names, context.pool)


def make_plan(order: JobSpec, context: JobContext) -> Plan:
    choice, h = order.choice, order.choice.settings.h
    columns, marks = _columns(order)
    dataset, found = grouping.group_by_series(order.files, columns, order.text, context)
    context.budget.require(max(stop - start for start, stop in pairwise(found.boundaries)))

    rows = sample.read_sample(dataset, found, columns, context)
    columns = settling.settle_numbers(rows, marks, columns)
    reading = settling.settle_reading(rows, columns, choice.fitted.grid if choice.fitted else None)
    Output.of(dataset.schema, reading, order.request)  # which refuses a clash of names
    spans = [dataset.row_range(*edges) for edges in pairwise(found.boundaries)]
    reading = settling.with_common_end(reading, spans, rows, h, context)

    if choice.fitted:
        models = [(Cohort(), choice.fitted)]
    else:
        panel, rows = sample.sample_panel(rows, reading, h), None
        stage = context.stage("Fitting", "%", 100)
        models = list(fit_shared_models(choice, panel, order.request, stage.set_fraction))
    latest = models[-1][1]
    if order.request.noise is not None and not has_fast_path(latest):
        raise InputError(
            f"{option('noise')} applies to one trained network; other models draw past errors"
        )
    if choice.saved_weights or choice.model_ids is not None:
        saved = choice.saved_weights() if choice.saved_weights else weights.weight_rows(latest)
        size = weights.bytes_of_a_series(latest)
        joins.join_weights(saved, size, context, keep_absent=order.request.save_models)
    if order.future:
        table = reading.table
        names = [*table.id_cols, *table.time_cols, *table.inputs]
        future = ingest.open_dataset(order.future, names, order.text, context, len(order.files))
        joins.join_future(future, table.id_cols, context)

    pooled = [_saved(*one, reading, context.folder.model(n)) for n, one in enumerate(models)]
    copies = [Path(file.path).name for file in dataset.files if dataset.files != order.files]
    return Plan(reading, pooled, copies, found.boundaries, found.series)


def _columns(order: JobSpec) -> tuple[Columns, DecimalMarks]:
    choice, (rows, marks) = order.choice, ingest.first_rows(order.files, order.text)
    saved = _remembered(choice.fitted.table, rows.column_names) if choice.fitted else Table()
    columns = settling.settle_columns(rows, replace(saved, **order.table))
    table = columns.table
    table.check_key_order(saved)
    _refuse_merged_folders(order, columns)
    check_columns(choice.settings, table, choice.shared_network)
    if bool(order.future) != bool(table.inputs and not order.request.n_windows):
        raise InputError(
            f"{option('future')} gives the {option('inputs')} of the steps to forecast: a forecast"
            " with inputs needs it, and nothing else takes it"
        )
    return columns, marks


def _remembered(table: Table, names: list[str]) -> Table:
    """A saved table, less the standard names that the input lacks: `read` gave those."""
    key = table.id_cols[1:] if table.id_cols[:1] == ("unique_id",) else ()
    table = replace(table, id_col=key or table.id_col)
    absent: dict[str, Any] = {
        role: None
        for role, name in STANDARD_NAMES.items()
        if getattr(table, role) == name not in names
    }
    return replace(table, **absent)


def _refuse_merged_folders(order: JobSpec, columns: Columns) -> None:
    """Folders such as store=7 may tell apart series whose rows `duplicates=` would merge."""
    table = columns.table
    if table.duplicates == "error" or "id_col" in order.table or "unique_id" in table.id_cols:
        return
    for name in set(order.files[0].keys) - set(columns.names):
        if len({file.keys.get(name) for file in order.files}) > 1:
            raise InputError(
                f"the folders differ in {name!r}, which may be part of a series' id: "
                f"name all its columns with {option('id_col')}"
            )


def _saved(cohort: Cohort, model: FittedModel, reading: Reading, path: Path) -> Pooled:
    table = replace(reading.table, as_of=None)
    storage.save(replace(weights.without_weights(model), table=table, grid=reading.grid), path)
    description = "; ".join(map(str, model.ensembles)) or "baselines"
    checksum = hashlib.sha256(path.read_bytes()).hexdigest()
    return Pooled(cohort, checksum, model.periods.season, description)
