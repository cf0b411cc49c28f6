"""The task that every executor runs: from a range of rows to a shard's files."""

import hashlib
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tsengine.data import Panel
from tsengine.data.arrays import Bools, Floats, Ints
from tsengine.data.frames import InputFrame
from tsengine.data.future_inputs import place_future
from tsengine.data.infer.schema import TableSchema
from tsengine.data.panel_builder import PanelBuilder
from tsengine.data.parse.ids import labels_of
from tsengine.data.parse.row_index import RowIndex
from tsengine.data.parse.time_columns import parse_times
from tsengine.errors import InputError, as_flags, option
from tsengine.forecast import fitting
from tsengine.forecast.evaluation.cutoffs import Cutoffs, assign_cohorts
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.prediction import Predictions, Predictor
from tsengine.forecast.request import ForecastRequest
from tsengine.forecast.serialization import storage
from tsengine.forecast.training_span import stated_end
from tsengine.jobs.input import joins
from tsengine.jobs.input.grouping import ShardRows
from tsengine.jobs.location import Location
from tsengine.jobs.output.folder import MODELS, STATUS, JobFolder, part_name
from tsengine.jobs.output.parquet import parquet_writer, write_parquet
from tsengine.jobs.output.tables import OutputSchemas, StatusTable
from tsengine.jobs.plan.plan import SharedModel
from tsengine.jobs.run import series_weights
from tsengine.jobs.run.executors import between_steps
from tsengine.jobs.run.memory import CHUNK_BYTES, MB
from tsengine.jobs.run.placement import Placement

_STEP_BYTES = 48  # bytes for each step of a panel, with the temporaries that fill its gaps
_CELL_BYTES = 24  # for each value of a result, until it is written
_SERIES_BYTES = 400
_HASHED_ID_BYTES = 40  # for each byte of an id, while its seed is computed


@dataclass(frozen=True)
class ShardRunner:
    """What all the shards of a job have in common."""

    folder: JobFolder
    schema: TableSchema
    request: ForecastRequest
    h: int  # at most the models'
    output: OutputSchemas
    models: list[SharedModel]
    has_weights: bool  # whether saved ones were joined to the series
    fits_new: bool
    save_models: bool
    series_limit: int  # bytes, for one series
    future_schema: TableSchema | None
    placement: Placement

    def unfinished(self, shards: int) -> list[int]:
        kinds = [STATUS, *[MODELS] * self.save_models, ""]
        done = set.intersection(*(set((self.folder.staged / kind).names()) for kind in kinds))
        return [number for number in range(shards) if part_name(number) not in done]

    def run(self, task: tuple[int, ShardRows]) -> int:
        """Returns the number of series. Running it twice, even at once, does no harm."""
        number, row_range = task
        models = [_load(self.folder.model(n), one.sha256) for n, one in enumerate(self.models)]
        device = self.placement.of_this_worker()
        models = [model.on(device) for model in models]
        schema, h = self.schema, self.h
        with as_flags(()):  # a reason is a result, which must not depend on the interface
            builder = PanelBuilder.of_grouped(row_range.read(), schema, h)
        index, starts = builder.index, row_range.start + builder.index.first_rows
        report = StatusTable(index, schema.grid)
        part, output = partial(self.folder.part, number), self.output
        weight_writer = parquet_writer(part(MODELS), series_weights.SCHEMA, use_dictionary=False)
        options = {"use_dictionary": output.key_cols, "write_page_checksum": False}
        with (
            parquet_writer(part(), output.forecasts, **options) as results,
            weight_writer if self.save_models else nullcontext() as saved,
        ):
            for chosen in _chunks(index.valid, self._bytes_by_series(builder, models[-1])):
                between_steps()
                future = None
                if future_schema := self.future_schema:
                    with as_flags(()):
                        chosen, future = self._future(builder, chosen, starts, future_schema, h)
                if len(chosen):
                    panel = builder.build(chosen)
                    predictions = self._forecast(models, panel, starts[chosen], future, saved)
                    results.write_table(output.forecast_table(panel, predictions))
                    report.record(chosen, panel, predictions)
            if saved and index.invalid and self.has_weights:
                saved.write_table(self._weights(starts[~index.valid]))  # a later job may need them
            write_parquet(part(STATUS), output.status, [report.to_arrow(output.status)])
        return len(starts)

    def _forecast(
        self,
        models: list[FittedModel],
        panel: Panel,
        starts: Ints,
        future: Floats | None,
        saved: pq.ParquetWriter | None,
    ) -> Predictions:
        if self.has_weights:
            own = self._weights(starts)
            models = [series_weights.with_weights(model, own) for model in models]
        if self.request.n_windows:
            return self._backtest(models, panel)
        [model] = models
        if self.fits_new:
            model = fitting.fit_new_series(model, panel)
        if saved:
            for table in series_weights.weight_rows(model):
                saved.write_table(table)
        return Predictor(model, panel, self.request, future).predict(self.h)

    def _backtest(self, models: list[FittedModel], panel: Panel) -> Predictions:
        """Each series is forecast by the model of its cohort."""
        cohorts = [one.cohort for one in self.models]
        cutoffs = Cutoffs.of(self.request, self.h, stated_end(models[0].settings, panel.grid))
        series, origins = cutoffs.rows(panel)
        result = Predictions(series, origins, cutoffs.h, self.request)
        first_origins = origins[np.searchsorted(series, series)]
        chosen = assign_cohorts(cohorts, panel.ends[series], first_origins)
        for number in np.unique(chosen):
            rows, model = np.flatnonzero(chosen == number), models[number]
            if self.fits_new and model.ensembles:
                own = panel.take(np.unique(series[rows]))
                past = cohorts[number].training_data(own, cutoffs.first)
                model = fitting.fit_new_series(model, past)
            Predictor(model, panel, self.request).fill(result, rows)
        return result

    def _future(
        self, builder: PanelBuilder, chosen: Ints, starts: Ints, schema: TableSchema, h: int
    ) -> tuple[Ints, Floats]:
        """Those of `chosen` that have valid future inputs, and these as [N, h, F]."""
        starts = starts[chosen]
        rows = joins.rows_of_series(self.folder.future, starts)
        frame, series = InputFrame(rows), np.searchsorted(starts, rows[joins.ROW].to_numpy())
        times = parse_times(frame, schema.table, series, schema.time_format)
        index = RowIndex(builder.index.keys.take(chosen), series, times, strict=False)
        future = place_future(index, frame, schema, builder.ends[chosen], h)
        for one, reason in index.invalid.items():
            builder.index.invalid[int(chosen[one])] = f"in the future inputs, {reason}"
        return chosen[index.valid], future[index.valid]

    def _bytes_by_series(self, builder: PanelBuilder, model: FittedModel) -> Floats:
        """The bytes that each series takes while it is forecast."""
        h, channels = model.periods.h, 1 + len(self.schema.table.input_cols)
        rows, keys = (self.request.n_windows or 1) * h, builder.index.keys
        cells = rows * (len(self.output.forecasts) + channels)
        paths = self.request.path_count * h * self.request.samples
        id_bytes = (_HASHED_ID_BYTES + 2 * rows) * keys.nbytes // len(keys)  # each row has the id
        steps = (builder.ends - builder.starts) * builder.index.valid
        fixed = _SERIES_BYTES + _CELL_BYTES * cells + 4 * series_weights.bytes_of_a_series(model)
        costs = steps * float(_STEP_BYTES * channels) + fixed + id_bytes
        if (needed := costs.max() + _CELL_BYTES * paths) > self.series_limit:
            label = labels_of(builder.index.keys)[costs.argmax()].as_py()
            raise MemoryError(
                f"series {label!r} of {steps.max():,} steps needs {needed / MB:,.0f} MB, and its "
                f"shard has {self.series_limit // MB:,}: raise {option('memory')}, or ask for "
                f"fewer steps, cutoffs or paths"
            )
        # A job stops only between chunks. So what takes time counts too, though it is not held at
        # once: the paths, and the inputs that each further cutoff reads.
        windows, inputs = self.request.n_windows or 1, steps * float(_STEP_BYTES * (channels - 1))
        return np.asarray(costs + 8 * paths * windows + inputs * (windows - 1))

    def _weights(self, starts: Ints) -> pa.Table:
        return joins.rows_of_series(self.folder.weights, starts).drop_columns(joins.ROW)


def _chunks(valid: Bools, costs: Floats) -> Iterator[Ints]:
    """The valid series, in groups that take about CHUNK_BYTES."""
    series = np.flatnonzero(valid)
    groups = np.cumsum(costs[series]) // CHUNK_BYTES
    return filter(len, np.split(series, np.flatnonzero(np.diff(groups)) + 1))


@lru_cache(maxsize=8)
def _load(path: Location, sha256: str) -> FittedModel:
    with path.reading() as local:
        if hashlib.sha256(local.read_bytes()).hexdigest() != sha256:
            raise InputError(f"{path} is not the model that the job's manifest names")
        return storage.load(local)
