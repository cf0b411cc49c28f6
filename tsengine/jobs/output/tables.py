"""The tables that a shard writes, which have the same types in every shard."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tsengine.data import Grid, Panel
from tsengine.data.arrays import Floats, Ints
from tsengine.data.time.grid import span
from tsengine.errors import InputError
from tsengine.forecast.prediction import Predictions
from tsengine.forecast.status import STATUS_NAMES, Status
from tsengine.jobs.output.parquet import parquet_writer
from tsengine.jobs.reading import Reading
from tsengine.jobs.request import JobRequest
from tsengine.jobs.series import Series

JOB = b"tsengine.job"  # the key under which a file names the job that wrote it
INVALID = "invalid"  # the status of a series that cannot be read, and has no forecast

_REASONS = {
    Status.CONSTANT: "its recent values are constant, and that value is its forecast",
    Status.GUARDED: "a model diverged on it, and a baseline stood in",
    Status.SHORT: "it has too few values, so it got a baseline",
    Status.UNSEEN: "no network was fitted for it, so it got a baseline",
    Status.EMPTY: "it has no value to forecast from",
}


@dataclass(frozen=True)
class Output:
    forecasts: pa.Schema
    status: pa.Schema
    coded: list[str]  # the columns in which values repeat

    @classmethod
    def of(cls, source: pa.Schema, reading: Reading, request: JobRequest) -> "Output":
        table = reading.table
        ids = [source.field(name) for name in table.id_cols]
        lone = len(table.time_cols) == 1
        time = _time_type(source.field(table.time_cols[0]).type if lone else None, reading.grid)
        times = [table.time_cols[0] if lone else "ds", *["cutoff"] * bool(request.n_windows)]
        values = [*request.column_names, *[str(table.target_col)] * bool(request.n_windows)]
        forecasts = pa.schema(
            [*ids, *((name, time) for name in times), *((name, pa.float64()) for name in values)]
        )
        level = [("calibrated_to", pa.float64())] * bool(request.levels)
        status = pa.schema([*ids, ("status", pa.string()), ("reason", pa.string()), *level])
        for names in (forecasts.names, status.names):
            if names.count(name := max(names, key=names.count)) > 1:
                raise InputError(f"results have a column {name!r} of their own: rename the input's")
        return cls(forecasts, status, [*table.id_cols, *times])

    def with_job_id(self, job: str) -> "Output":
        """A worker can outlive its job, and write into the folder of the next."""
        forecasts, status = (one.with_metadata({JOB: job}) for one in (self.forecasts, self.status))
        return Output(forecasts, status, self.coded)

    def writing(self, path: Path) -> AbstractContextManager[pq.ParquetWriter]:
        return parquet_writer(path, self.forecasts, use_dictionary=self.coded)

    def forecast_table(self, panel: Panel, rows: Predictions) -> pa.Table:
        h = rows.columns["forecast"].shape[1]
        ids = panel.keys.take(np.repeat(rows.series, h)).columns
        times = [self._times(panel, (rows.origins[:, None] + np.arange(h)).ravel())]
        if len(self.coded) > len(ids) + 1:
            times.append(self._times(panel, np.repeat(rows.origins - 1, h)))
        values = [column.ravel() for column in rows.columns.values()]
        return pa.table([*ids, *times, *values], schema=self.forecasts)

    def status_table(self, series: Series, codes: Ints, levels: Floats) -> pa.Table:
        """`codes` holds the `Status` of each sound series."""
        codes, faults = codes.copy(), series.faults.reasons
        codes[list(faults)] = len(Status) + np.arange(len(faults))
        names = pa.array([*STATUS_NAMES, INVALID]).take(np.minimum(codes, len(Status)))
        reasons = pa.array([*map(_REASONS.get, Status), *faults.values()], pa.string()).take(codes)
        columns = [*series.keys.columns, names, reasons, levels]
        return pa.table(columns[: len(self.status)], schema=self.status)

    def _times(self, panel: Panel, positions: Ints) -> pa.Array:
        distinct, index = span(positions)
        kind = self.forecasts.field(self.coded[-1]).type
        return pa.array(panel.grid.stamps(distinct)).cast(kind).take(index)


def _time_type(given: pa.DataType | None, grid: Grid) -> pa.DataType:
    """One that has room for every forecast, as nanoseconds and narrow integers may not."""
    if grid.unit == "integer":
        return pa.int64()
    if given is not None and pa.types.is_date(given) and grid.timezone is None:
        return pa.date32()
    return pa.array(grid.stamps([0])).type
