"""The tables that a shard writes, which have the same types in every shard."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from tsengine.data import Grid, Panel
from tsengine.data.arrays import Floats, Ints
from tsengine.data.infer.schema import TableSchema
from tsengine.data.output_format import OutputFormat
from tsengine.data.panel import check_result_names
from tsengine.data.parse.row_index import RowIndex
from tsengine.forecast.prediction import Predictions
from tsengine.forecast.request import ForecastRequest
from tsengine.forecast.status import STATUS_NAMES, Status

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
    def of(cls, source: pa.Schema, schema: TableSchema, request: ForecastRequest, job: str) -> Self:
        """Each file names its `job`: a worker can outlive one, and write into the next's folder."""
        table = schema.table
        ids = [source.field(name) for name in table.id_cols]
        given = source.field(table.time_cols[0]) if len(table.time_cols) == 1 else None
        time = _time_type(given.type if given else pa.null(), schema.grid)
        times, values = [given.name if given else "ds"], request.column_names
        if request.n_windows:
            times.append("cutoff")
            values.append(str(table.target_col))
        fields = [*((name, time) for name in times), *((name, pa.float64()) for name in values)]
        forecasts = pa.schema([*ids, *fields], {JOB: job})
        level = [("calibrated_to", pa.float64())] * bool(request.widest_level)
        fields = [("status", pa.string()), ("reason", pa.string()), *level]
        status = pa.schema([*ids, *fields], {JOB: job})
        check_result_names(forecasts.names)
        check_result_names(status.names)
        return cls(forecasts, status, [*table.id_cols, *times])

    def forecast_table(self, panel: Panel, predictions: Predictions) -> pa.Table:
        form = OutputFormat("arrow", time_type=self.forecasts.field(panel.time_name).type)
        return predictions.frame(replace(panel, form=form)).cast(self.forecasts)

    def status_table(self, index: RowIndex, codes: Ints, levels: Floats) -> pa.Table:
        """`codes` holds the `Status` of each valid series."""
        codes, invalid = codes.copy(), index.invalid
        codes[list(invalid)] = len(Status) + np.arange(len(invalid))
        names = pa.array([*STATUS_NAMES, INVALID]).take(np.minimum(codes, len(Status)))
        reasons = pa.array([*map(_REASONS.get, Status), *invalid.values()], pa.string()).take(codes)
        columns = [*index.keys.columns, names, reasons, levels]
        return pa.table(columns[: len(self.status)], schema=self.status)


def _time_type(given: pa.DataType, grid: Grid) -> pa.DataType:
    """One that can hold every forecast, as nanoseconds and narrow integers may not."""
    if grid.unit == "integer":
        return pa.int64()
    if pa.types.is_date(given) and grid.timezone is None:
        return pa.date32()
    return pa.array(grid.stamps([0])).type
