"""Results in the caller's own library and types."""

import contextlib
import dataclasses
import uuid
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tsengine.data.arrays import Indices
from tsengine.data.frames import MAX_TEXT, Column, InputFrame, Kind, is_numeric
from tsengine.data.table_options import Table
from tsengine.data.time.grid import Stamps


@dataclasses.dataclass(frozen=True)
class OutputFormat:
    """How the caller's frame looked, so that results can look the same."""

    kind: Kind = "pandas"
    id_dtypes: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    time_type: Any = None  # in Arrow; None where the times were text, or in several columns
    time_dtype: Any = None

    @classmethod
    def of(cls, frame: InputFrame, table: Table, stamps: Stamps) -> "OutputFormat":
        id_dtypes = {name: frame.dtype(name) for name in table.id_cols}
        if len(names := table.time_cols) != 1:
            return cls(frame.kind, id_dtypes)
        time_type = _time_type(column := frame[names[0]], stamps)
        keeps_type = time_type == column.type and frame.kind != "arrow"
        time_dtype = frame.dtype(names[0]) if keeps_type else None
        return cls(frame.kind, id_dtypes, time_type, time_dtype)

    def column(self, values: Column, dtype: Any, rows: Indices) -> Any:
        """`values[rows]` in the caller's library. It converts first, since `rows` is longer."""
        if self.kind == "arrow":
            if dtype is not None and pa.types.is_dictionary(dtype):
                values = values.dictionary_encode()
            if dtype is not None and pa.types.is_string(dtype):
                return _take_text(values, rows)
            return (values if dtype is None else values.cast(dtype)).take(rows)
        if self.kind == "polars":
            series = import_module("polars").Series(values)
            return (series if dtype is None else series.cast(dtype)).gather(rows)
        series = values.to_pandas()
        if isinstance(dtype, pd.PeriodDtype):
            series = series.dt.to_period(dtype.freq)
        elif dtype is uuid.UUID:
            series = series.map(lambda cell: uuid.UUID(bytes=cell))
        elif dtype is not None:
            series = series.astype(dtype)
        return pd.Series(series.array.take(rows), dtype=series.dtype, copy=False)

    def times(self, stamps: Stamps, rows: Indices) -> Any:
        values = pa.array(stamps)
        if self.time_type is not None:
            with contextlib.suppress(pa.ArrowInvalid):  # past the end of int8, or of nanoseconds
                return self.column(values.cast(self.time_type), self.time_dtype, rows)
        return self.column(values, None, rows)

    def frame(self, columns: Mapping[str, Any]) -> Any:
        if self.kind == "pandas":
            return pd.DataFrame(dict(columns))
        if self.kind == "arrow":
            return pa.table(dict(columns))
        objects = [name for name, column in columns.items() if column.dtype is np.dtype(object)]
        lists = {name: columns[name].tolist() for name in objects}  # which polars reads as text
        return import_module("polars").DataFrame({**columns, **lists})


def _take_text(values: Column, rows: Indices) -> Column:
    """In chunks, since one holds at most 2 GiB."""
    longest = pc.max(pc.binary_length(values)).as_py() or 1
    parts = np.array_split(rows, 1 + len(rows) * longest // MAX_TEXT)
    large = values.cast(pa.large_string()).combine_chunks()
    return pa.chunked_array([large.take(part).cast(pa.string()) for part in parts])


def _time_type(column: Column, stamps: Stamps) -> Any:
    if not isinstance(stamps, pd.DatetimeIndex):
        return column.type if is_numeric(column) else None
    if pa.types.is_timestamp(column.type):
        return pa.timestamp(column.type.unit, pa.array(stamps[:1]).type.tz)
    return column.type if pa.types.is_date(column.type) and stamps.tz is None else None
