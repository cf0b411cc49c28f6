"""The tables that a shard writes, which have the same types in every shard."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from tsengine.data import Grid, Panel
from tsengine.data.arrays import Ints
from tsengine.data.infer.schema import TableSchema
from tsengine.data.output_format import OutputFormat
from tsengine.data.panel import check_result_names
from tsengine.data.parse.row_index import RowIndex
from tsengine.forecast.prediction import Predictions
from tsengine.forecast.request import ForecastRequest
from tsengine.forecast.status import STATUS_NAMES, Status
from tsengine.jobs.output.ownership import JOB

INVALID = "invalid"  # the status of a series that cannot be read, and has no forecast

# The columns of `Forecaster.report` that count steps, and the properties of a panel behind them.
_COUNTS = {"missing": "missing", "filled": "filled", "merged": "merged", "steps": "lengths"}
_REASONS = {
    Status.CONSTANT: "its recent values are constant, and that value is its forecast",
    Status.FLOORED: "its forecast would be negative, and is zero as its history has no such value",
    Status.EXTRAPOLATED: "an input ahead is far from the values whose effect is known",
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
    def of(
        cls,
        source: pa.Schema,
        schema: TableSchema,
        request: ForecastRequest,
        job: str,
        counts_gaps: bool = True,
    ) -> Self:
        """Each file names its `job`, so that no other passes for one of its shards."""
        table = schema.table
        ids = [(name, _id_type(source.field(name).type)) for name in table.id_cols]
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
        fields += [("last", time), *((name, pa.int64()) for name in _COUNTS)] * counts_gaps
        status = pa.schema([*ids, *fields], {JOB: job})
        check_result_names(forecasts.names)
        check_result_names(status.names)
        return cls(forecasts, status, [*table.id_cols, *times])

    def forecast_table(self, panel: Panel, predictions: Predictions) -> pa.Table:
        form = OutputFormat("arrow", time_type=self.forecasts.field(panel.time_name).type)
        return predictions.frame(replace(panel, form=form)).cast(self.forecasts)


class StatusTable:
    """A row for each series of a shard, filled in as they are forecast."""

    def __init__(self, index: RowIndex, grid: Grid) -> None:
        self._index, self._grid, count = index, grid, len(index.keys)
        self._codes, self._levels = np.zeros(count, np.int64), np.zeros(count)
        self._counts = {name: np.zeros(count, np.int64) for name in ("last", *_COUNTS)}

    def record(self, series: Ints, panel: Panel, predictions: Predictions) -> None:
        self._codes[series], self._levels[series] = predictions.worst(len(series))
        self._counts["last"][series] = panel.ends - 1
        for name, source in _COUNTS.items():
            self._counts[name][series] = getattr(panel, source)

    def to_arrow(self, schema: pa.Schema) -> pa.Table:
        codes, invalid, valid = self._codes.copy(), self._index.invalid, self._index.valid
        codes[list(invalid)] = len(Status) + np.arange(len(invalid))
        columns = {name: pa.array(counts, mask=~valid) for name, counts in self._counts.items()}
        last = pa.array(self._grid.stamps(self._counts["last"][valid]))
        columns |= {
            "status": pa.array([*STATUS_NAMES, INVALID]).take(np.minimum(codes, len(Status))),
            "reason": pa.array([*map(_REASONS.get, Status), *invalid.values()], pa.string()).take(
                codes
            ),
            "calibrated_to": self._levels,
            "last": last.take(pa.array(np.cumsum(valid) - 1, mask=~valid)),
        }
        ids = self._index.keys.columns
        others = [columns[name] for name in schema.names[len(ids) :]]
        return pa.table([*ids, *others], names=schema.names).cast(schema)


def _id_type(given: pa.DataType) -> pa.DataType:
    """UUIDs were read as their bytes. Their type is new in pyarrow 18."""
    return pa.uuid() if given == pa.binary(16) and hasattr(pa, "uuid") else given


def _time_type(given: pa.DataType, grid: Grid) -> pa.DataType:
    """One that can hold every forecast, as nanoseconds and narrow integers may not."""
    if grid.unit == "integer":
        return pa.int64()
    if pa.types.is_date(given) and grid.timezone is None:
        return pa.date32()
    return pa.array(grid.stamps([0])).type
