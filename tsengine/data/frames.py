"""pandas, polars and Arrow frames: their columns as Arrow."""

import copy
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.errors import OutOfBoundsDatetime

from tsengine.data.arrays import Ints
from tsengine.data.messages import format_names
from tsengine.data.pandas_metadata import plain, range_index
from tsengine.data.time.frequency import are_years
from tsengine.errors import InputError

Kind: TypeAlias = Literal["pandas", "polars", "arrow"]
Column: TypeAlias = Any  # a pyarrow Array or ChunkedArray

ATTRS = "tsengine"  # where in `DataFrame.attrs` `read` notes the file's own column names
MAX_TEXT = 2**30  # bytes: Arrow's plain strings overflow at twice this
_SHORT_CHUNK = 10_000  # rows: copying so few costs about as much as one call to Arrow


class InputFrame:
    """The caller's frame. A column is converted when it is first asked for."""

    def __init__(self, frame: Any) -> None:
        self.kind: Kind
        columns: list[tuple[str, Any]]
        self._schema = pa.schema([])
        self._convert: Callable[[str], Column] = self._to_arrow
        self.key: tuple[str, ...] = ()  # the columns from which `read` made `unique_id`
        if isinstance(frame, pd.Series):
            frame = frame.to_frame("y" if frame.name is None else frame.name)
        if isinstance(frame, pd.DataFrame):
            self.kind = "pandas"
            columns = [(str(name), column) for name, column in frame.items()]
            columns += _index_columns(frame.index, {name for name, _ in columns})
            self.key = tuple(frame.attrs.get(ATTRS, {}).get("id_col", ()))
        elif (polars := sys.modules.get("polars")) and isinstance(frame, polars.DataFrame):
            self.kind, columns = "polars", list(frame.to_dict().items())
        elif isinstance(frame, pa.Table):
            self.kind, columns = "arrow", list(zip(frame.column_names, frame.columns, strict=True))
            self._schema = frame.schema
            for name, index in range_index(frame.schema, len(frame)).items():
                columns.append((name, pa.array(np.arange(index.start, index.stop, index.step))))
        else:
            raise TypeError(f"expected a pandas, polars or Arrow table, not {type(frame).__name__}")
        self.rows = len(frame)
        self._native: dict[str, Any] = dict(columns)
        self._arrow: dict[str, Column] = {}
        self.names = list(self._native)
        if len(self.names) < len(columns):
            names = [name for name, _ in columns]
            raise InputError(f"two columns are called {max(names, key=names.count)!r}: rename one")

    def __getitem__(self, name: str) -> Column:
        if name not in self._arrow:
            self._arrow[name] = self._convert(name)
        return self._arrow[name]

    def map(self, change: Callable[[Column], Column]) -> "InputFrame":
        """This frame, with `change` applied to each column that is asked for."""
        changed = copy.copy(self)
        changed._arrow, changed._convert = {}, lambda name: change(self[name])
        return changed

    def _to_arrow(self, name: str) -> Column:
        column = self._native[name]
        if self.kind == "pandas":
            column = _from_pandas(column)
        elif self.kind == "polars":
            column = column.to_arrow()
        column = column if hasattr(column, "chunks") else pa.chunked_array([column])
        stored = self._schema.get_field_index(name) >= 0
        column = plain(column, self._schema.field(name) if stored else pa.field(name, column.type))
        is_long = pa.types.is_string(column.type) and column.nbytes > MAX_TEXT
        if is_long or pa.types.is_string_view(column.type):
            return column.cast(pa.large_string())
        return column

    def dtype(self, name: str) -> Any:
        """The column's type in the frame's own library."""
        column = self._native[name]
        if self.kind == "pandas" and _holds_uuids(column):
            return uuid.UUID
        return column.type if self.kind == "arrow" else column.dtype


def _index_columns(index: "pd.Index[Any]", taken: set[str]) -> list[tuple[str, Any]]:
    """The levels of an index that have a name, or hold dates or years."""
    columns = []
    for number, name in enumerate(index.names):
        level = index.get_level_values(number)
        if name is None and isinstance(level, pd.DatetimeIndex | pd.PeriodIndex):
            name = "ds"
        elif name is None and len(level) and pd.api.types.is_integer_dtype(level):
            name = f"Unnamed: {number}" if are_years(level.min(), level.max()) else None
        if name is not None and str(name) not in taken:
            columns.append((str(name), pd.Series(level)))
    return columns


def _from_pandas(column: "pd.Series[Any]") -> Column:
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if isinstance(column.dtype, pd.SparseDtype):
        column = pd.Series(column.to_numpy())
    if _holds_uuids(column):
        return pa.array([getattr(cell, "bytes", None) for cell in column], pa.binary(16))
    if column.dtype == np.float64:
        return pa.array(column.to_numpy())  # NaN stays NaN, which saves a pass
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # objects of several types
        return pa.array(column.astype("string"))


def _holds_uuids(column: "pd.Series[Any]") -> bool:
    first = column.iloc[0] if len(column) and column.dtype == object else None
    return isinstance(first, uuid.UUID)


@contextmanager
def converting(*names: str) -> Iterator[None]:
    """For a typed column that Arrow or pandas rejects: invalid UTF-8, say, or an unknown zone."""
    try:
        yield
    except (pa.ArrowInvalid, NotImplementedError, UnicodeError, OutOfBoundsDatetime) as error:
        raise InputError(f"column {format_names(names)} cannot be read: {error}") from error


def decoded(column: Column) -> Column:
    """A categorical column's plain values."""
    if not pa.types.is_dictionary(kind := column.type):
        return column
    if pa.types.is_string(kind.value_type):  # whose values together may be too long for that type
        column = column.cast(pa.dictionary(kind.index_type, pa.large_string()))
        column = column.cast(pa.large_string())
        return column if column.nbytes > MAX_TEXT else column.cast(pa.string())
    return column.cast(kind.value_type)


def is_binary(column: Column) -> bool:
    tests = (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary)
    return any(test(column.type) for test in tests)


def is_text(column: Column) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def is_numeric(column: Column) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(column.type) for test in tests)


def take_rising(column: Column, rows: Ints) -> Column:
    """`column.take(rows)` for sorted rows, without Arrow's copy of all the chunks into one."""
    if len(column) <= _SHORT_CHUNK * column.num_chunks:
        return column.take(rows)
    edges = np.cumsum([0, *map(len, column.chunks)])
    cuts = np.searchsorted(rows, edges)
    parts = zip(column.chunks, edges, cuts, cuts[1:], strict=False)
    return pa.chunked_array([chunk.take(rows[a:b] - first) for chunk, first, a, b in parts])


def stacked(columns: Iterable[Column]) -> Column:
    """Chunked columns of text, end to end in one array. One call on it costs less than many."""
    chunks = [chunk for column in columns for chunk in column.chunks]
    return pa.concat_arrays(chunks) if chunks else pa.array([], pa.string())


def null_where(column: Column, mask: Column) -> Column:
    """`pc.if_else(mask, None, column)`, which corrupts sliced strings before pyarrow 24."""
    if not mask.null_count and not pc.any(mask).as_py():
        return column
    return column.filter(pc.if_else(mask, None, True), null_selection_behavior="emit_null")
