"""Results in the caller's own library and types."""

import contextlib
import dataclasses
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tsengine.data.arrays import Indices
from tsengine.data.frames import Column, InputFrame, Kind
from tsengine.data.table import Table


@dataclasses.dataclass(frozen=True)
class OutputFormat:
    """How the caller's frame looked, so that results can look the same."""

    kind: Kind = "pandas"
    id_dtypes: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    time_type: Any = None  # in Arrow; None where the times were text, or in several columns
    time_dtype: Any = None

    @classmethod
    def of(cls, frame: InputFrame, table: Table, time_type: Any) -> "OutputFormat":
        same_type = time_type is not None and time_type == frame[table.time_cols[0]].type
        time_dtype = frame.dtype(table.time_cols[0]) if same_type else None
        id_dtypes = {name: frame.dtype(name) for name in table.id_cols}
        return cls(frame.kind, id_dtypes, time_type, time_dtype)

    def column(self, values: Column, dtype: Any, rows: Indices) -> Any:
        """`values[rows]` in the caller's library. It converts first, since `rows` is longer."""
        if self.kind == "arrow":
            if dtype is not None and pa.types.is_dictionary(dtype):
                values = values.dictionary_encode()
            return (values if dtype is None else values.cast(dtype)).take(rows)
        if self.kind == "polars":
            series = import_module("polars").Series(values)
            return (series if dtype is None else series.cast(dtype)).gather(rows)
        series = values.to_pandas()
        if isinstance(dtype, pd.PeriodDtype):
            series = series.dt.to_period(dtype.freq)
        elif dtype is not None:
            series = series.astype(dtype)
        return pd.Series(series.array.take(rows), dtype=series.dtype, copy=False)

    def times(self, stamps: "pd.Index[Any]", rows: Indices) -> Any:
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
