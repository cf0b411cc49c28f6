"""A file's rows in the long format, parsed once: for a pandas frame, or straight for a panel."""

import contextlib
import dataclasses
from collections.abc import Container
from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow as pa

from tsengine.data.arrays import Floats
from tsengine.data.frames import ATTRS, Column, InputFrame, is_binary, is_text
from tsengine.data.infer.column_roles import is_row_number
from tsengine.data.infer.column_types import SAMPLE_CELLS, holds_quantities
from tsengine.data.infer.decimal_marks import DecimalMarks
from tsengine.data.infer.input_kinds import holds_categories
from tsengine.data.parse.ids import labels_of
from tsengine.data.parse.inputs import booleans_as_digits, may_hold_booleans
from tsengine.data.parse.missing import without_marks
from tsengine.data.parse.row_index import RowIndex
from tsengine.data.table_options import COVARIATE_OPTIONS, STANDARD_NAMES, Table
from tsengine.errors import InputError


@dataclasses.dataclass(frozen=True)
class LongTable:
    """A row for each series and time."""

    index: RowIndex
    values: Floats | None  # [rows]; None in a file of future inputs
    others: dict[str, Column]
    table: Table  # in the file's own names
    layout: str = "long"
    marks: DecimalMarks | None = None  # if the file has no types, and its text may be numbers

    @cached_property
    def keys(self) -> pa.Table:
        """`unique_id`, and after it the parts of a key of several columns."""
        keys = self.index.keys
        for number, name in enumerate(keys.column_names):
            if is_binary(keys[name]):  # such as UUIDs
                keys = keys.set_column(number, name, labels_of(keys.select([name])))
        if keys.num_columns == 1:
            return keys.rename_columns(["unique_id"])
        names = list(STANDARD_NAMES.values())
        for name in keys.column_names:
            names.append(_unused_name(name, names))
        return pa.table([labels_of(keys), *keys.columns], ["unique_id", *names[3:]])

    @cached_property
    def names(self) -> dict[str, str]:
        """Each other column's name in the frame, by its name in the file."""
        taken, names = {*STANDARD_NAMES.values(), *self.keys.column_names}, {}
        for name, column in self.others.items():
            if not is_row_number(name, column):
                names[name] = _unused_name(name, taken)
                taken.add(names[name])
        return names

    @property
    def origin(self) -> dict[str, Any]:
        """The layout, and the file's columns behind each option."""
        covariates = {key: getattr(self.table, key) for key in COVARIATE_OPTIONS}
        return {
            "layout": self.layout,
            "id_col": self.keys.column_names[1:] or list(self.table.id_cols),
            "time_col": list(self.table.time_cols),
            "target_col": self.table.target_col,
        } | {
            key: [self.names.get(name, name) for name in names]
            for key, names in covariates.items()
            if names is not None
        }

    def column(self, name: str) -> Column:
        """One of the `others`: numbers where every cell is one, and text otherwise."""
        column = without_marks(self.others[name], self.table.marks)
        if name in self.table.categorical:
            return column
        if self.marks and is_text(column) and holds_quantities(column):
            with contextlib.suppress(pa.ArrowInvalid):
                column[:SAMPLE_CELLS].cast(pa.int64())  # a cast that fails is slow on every cell
                return column.cast(pa.int64())
            with contextlib.suppress(InputError):
                return pa.array(self.marks.parse(column, name))
        return column

    def to_pandas(self) -> pd.DataFrame:
        times, keys = self.index.times, {}
        for name, ids in zip(self.keys.column_names, self.keys.columns, strict=True):
            ids = ids.cast(pa.large_string()) if is_text(ids) else ids  # the rows' may pass 2 GiB
            keys[name] = ids.take(self.index.series).to_pandas()
        columns = {
            "unique_id": keys["unique_id"],
            "ds": times.stamps[times.codes],
        }
        if self.values is not None:
            columns["y"] = self.values
        columns |= keys
        columns |= {name: self.column(own).to_pandas() for own, name in self.names.items()}
        if self.values is None and not self.table.id_cols:  # future inputs, for any series
            del columns["unique_id"]
        frame = pd.DataFrame(columns)
        frame.attrs[ATTRS] = self.origin
        return frame


def read_inputs(
    source: InputFrame, table: Table, index: RowIndex, marks: DecimalMarks
) -> dict[str, Column]:
    """Each input as numbers, unless it holds categories."""
    inputs = {name: without_marks(source[name], table.marks) for name in table.input_cols}
    for name, column in inputs.items():
        if name not in table.categorical and not holds_categories(column, name):
            if may_hold_booleans(column):
                column = booleans_as_digits(column, name, index.series)
            inputs[name] = pa.array(marks.parse(column, name, index.name_row, categories=True))
    return inputs


def _unused_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name
