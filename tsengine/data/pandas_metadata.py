"""What pandas keeps in the metadata of an Arrow table or a Parquet file, and not in its cells."""

import json
import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tsengine.data.time.frequency import are_years
from tsengine.errors import InputError


def restored(rows: pa.Table, file_schema: pa.Schema, first: int, total: int) -> pa.Table:
    """Rows of a file from `first` on, as `plain` columns and with their `range_index`."""
    for number, field in enumerate(rows.schema):
        if (column := plain(rows[number], field)).type != field.type:
            rows = rows.set_column(number, field.name, column)
    for name, index in range_index(file_schema, total).items():
        own = index[first : first + len(rows)]
        rows = rows.append_column(name, pa.array(np.arange(own.start, own.stop, own.step)))
    return rows


def plain(column: Any, field: pa.Field) -> Any:
    """Without an extension type: periods as their first moments, and others as they are stored.

    Whether Arrow knows such a type, or leaves it in the field, depends on what has been imported.
    """
    name, details = (
        (field.metadata or {}).get(b"ARROW:extension:" + key, b"").decode(errors="replace")
        for key in (b"name", b"metadata")
    )
    if isinstance(kind := column.type, pa.BaseExtensionType):
        column = pa.chunked_array([chunk.storage for chunk in column.chunks], kind.storage_type)
        if (name := kind.extension_name) == "pandas.period":
            details = kind.__arrow_ext_serialize__()
    if name != "pandas.period":
        return column
    try:
        ordinals = np.asarray(column.fill_null(-(2**63)), np.int64)  # which is NaT
        periods = pd.PeriodIndex.from_ordinals(ordinals, freq=json.loads(details)["freq"])
        return pa.chunked_array([pa.array(periods.to_timestamp())])
    except (ValueError, KeyError, TypeError, OverflowError) as error:
        raise InputError(f"the periods in column {field.name!r} cannot be read: {error}") from error


def index_name(stored: str) -> str:
    """A column's name. A level of the index that had none is called as in a CSV file."""
    return re.sub(r"__index_level_(\d+)__", r"Unnamed: \1", stored)


def range_index(schema: pa.Schema, rows: int) -> dict[str, range]:
    """The index of a table of so many rows, if it has a name or holds years."""
    try:
        [index] = json.loads((schema.metadata or {})[b"pandas"])["index_columns"]
        values = range(index["start"], index["stop"], index["step"])
        name = "Unnamed: 0" if index["name"] is None else str(index["name"])
    except (ValueError, KeyError, TypeError):  # there is none, or it is stored as columns
        return {}
    if not rows or len(values) != rows or name in schema.names:
        return {}
    return {name: values} if index["name"] is not None or are_years(values[0], values[-1]) else {}
