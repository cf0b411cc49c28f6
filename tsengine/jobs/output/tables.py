"""The tables that a shard writes, which have the same types in every shard."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tsengine.data import Grid, Panel
from tsengine.data.arrays import Floats, Ints, compact_range
from tsengine.data.infer.schema import TableSchema
from tsengine.data.panel import check_result_names
from tsengine.data.parse.rows import RowIndex
from tsengine.forecast.prediction import Predictions
from tsengine.forecast.status import STATUS_NAMES, Status
from tsengine.jobs.output.parquet import parquet_writer
from tsengine.jobs.request import JobRequest

JOB = b"tsengine.job"  # the key under which a file names the job that wrote it
INVALID = "invalid"  # the status of a series that cannot be read, and has no forecast

_REASONS = {
    Status.CONSTANT: "its recent values are constant, and that value is its forecast",
    Status.GUARDED: "a model diverged on it, and a baseline replaced that model",
    Status.SHORT: "it has too few values, so it got a baseline",
    Status.UNSEEN: "no network was fitted for it, so it got a baseline",
    Status.EMPTY: "it has no value to forecast from",
}


@dataclass(frozen=True)
class OutputSchemas:
    forecasts: pa.Schema
    status: pa.Schema
    key_cols: list[str]  # the ids and times, whose values repeat

    @classmethod
    def of(cls, source: pa.Schema, schema: TableSchema, request: JobRequest) -> "OutputSchemas":
        table = schema.table
        ids = [source.field(name) for name in table.id_cols]
        one_column = len(table.time_cols) == 1
        time = _time_type(
            source.field(table.time_cols[0]).type if one_column else None, schema.grid
        )
        times = [table.time_cols[0] if one_column else "ds", *["cutoff"] * bool(request.n_windows)]
        values = [*request.column_names, *[str(table.target_col)] * bool(request.n_windows)]
        forecasts = pa.schema(
            [*ids, *((name, time) for name in times), *((name, pa.float64()) for name in values)]
        )
        level = [("calibrated_to", pa.float64())] * bool(request.levels)
        status = pa.schema([*ids, ("status", pa.string()), ("reason", pa.string()), *level])
        check_result_names(forecasts.names)
        check_result_names(status.names)
        return cls(forecasts, status, [*table.id_cols, *times])

    def with_job_id(self, job: str) -> "OutputSchemas":
        """A worker can outlive its job, and write into the folder of the next."""
        forecasts, status = (one.with_metadata({JOB: job}) for one in (self.forecasts, self.status))
        return OutputSchemas(forecasts, status, self.key_cols)

    def writer(self, path: Path) -> AbstractContextManager[pq.ParquetWriter]:
        return parquet_writer(path, self.forecasts, use_dictionary=self.key_cols)

    def forecast_table(self, panel: Panel, rows: Predictions) -> pa.Table:
        h = rows.columns["forecast"].shape[1]
        ids = panel.keys.take(np.repeat(rows.series, h)).columns
        times = [self._times(panel, (rows.origins[:, None] + np.arange(h)).ravel())]
        if len(self.key_cols) > len(ids) + 1:
            times.append(self._times(panel, np.repeat(rows.origins - 1, h)))
        values = [column.ravel() for column in rows.columns.values()]
        return pa.table([*ids, *times, *values], schema=self.forecasts)

    def status_table(self, index: RowIndex, codes: Ints, levels: Floats) -> pa.Table:
        """`codes` holds the `Status` of each valid series."""
        codes, invalid = codes.copy(), index.invalid
        codes[list(invalid)] = len(Status) + np.arange(len(invalid))
        names = pa.array([*STATUS_NAMES, INVALID]).take(np.minimum(codes, len(Status)))
        reasons = pa.array([*map(_REASONS.get, Status), *invalid.values()], pa.string()).take(codes)
        columns = [*index.keys.columns, names, reasons, levels]
        return pa.table(columns[: len(self.status)], schema=self.status)

    def _times(self, panel: Panel, positions: Ints) -> pa.Array:
        distinct, index = compact_range(positions)
        dtype = self.forecasts.field(self.key_cols[-1]).type
        return pa.array(panel.grid.stamps(distinct)).cast(dtype).take(index)


def _time_type(given: pa.DataType | None, grid: Grid) -> pa.DataType:
    """One that can hold every forecast, as nanoseconds and narrow integers may not."""
    if grid.unit == "integer":
        return pa.int64()
    if given is not None and pa.types.is_date(given) and grid.timezone is None:
        return pa.date32()
    return pa.array(grid.stamps([0])).type
