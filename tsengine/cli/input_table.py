"""A command's file as a panel, under the file's own column names, which results then carry."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from tsengine.cli.options import ColumnOptions, FileOptions, TimeOptions
from tsengine.data import Grid, Panel, Table
from tsengine.data.arrays import Floats
from tsengine.data.infer.column_roles import find_covariates
from tsengine.data.io.reader import read_long
from tsengine.data.panel_builder import assemble
from tsengine.data.parse.ids import factorize
from tsengine.data.parse.row_index import RowIndex
from tsengine.data.parse.time_columns import Times
from tsengine.data.table_options import COLUMN_OPTIONS, COVARIATE_OPTIONS, STANDARD_NAMES
from tsengine.errors import InputError, option, prefixed

# No name at all, or one that results have for a column of their own.
_RESERVED = re.compile(
    r"\d*|Unnamed: \d+|unique_id|ds|y|forecast(-(lo|hi|q)-.*)?|cutoffs?|model|status|point|last"
    r"|calibrated_to|missing|filled|merged|steps|empty_inputs"
)


@dataclass(frozen=True)
class InputTable:
    panel: Panel
    origin: dict[str, Any]  # the file's columns behind each option, as `read` notes them
    unused: list[str]  # the names of the other columns
    file_options: FileOptions

    @classmethod
    def open(
        cls,
        path: Path,
        columns: ColumnOptions,
        file_options: FileOptions,
        time_options: TimeOptions,
        saved: Table | None = None,
        grid: Grid | None = None,
    ) -> "InputTable":
        """A saved forecaster's table stands in for the options that are not given."""
        table = replace((saved or Table()).for_file(), **time_options.given)
        shared = (*COLUMN_OPTIONS, "date_format", "na_values", "timezone")
        options = {key: getattr(table, key) for key in shared}
        long = read_long(path, **options | columns.given | file_options.given)
        origin, names = long.origin, _result_names(long.origin)
        keys = long.keys.rename_columns([names["unique_id"], *long.keys.column_names[1:]])
        others = {new: old for old, new in long.names.items()}
        # Future inputs follow a history without times by the order of their own rows.
        in_order = origin["inputs"] and not origin["time_col"]
        table = replace(
            table,
            id_col=keys.column_names,
            time_col=() if in_order else names["ds"],
            target_col=names["y"],
            date_format=None,
            na_values=long.table.na_values,
            **{key: origin[key] for key in COVARIATE_OPTIONS if key in origin},
        )
        table = find_covariates([*keys.column_names, *others], table)
        table.check_key_order(saved or table)
        values = {names["y"]: pa.array(long.values)}
        for name in (*table.input_cols, *table.static):
            old = others.get(name)  # if there is none, it is an id
            values[name] = keys[name].take(long.index.series) if old is None else long.column(old)
        unused = [name for name in others if name not in values]
        with prefixed(path):
            ranks, keys, _ = factorize({name: keys[name] for name in table.id_cols}, "id")
            series, times = ranks[long.index.series], long.index.times
            if in_order:
                times = Times.in_row_order(series)
            else:
                times = Times(times.codes, times.stamps).localized(table.timezone, series)
            panel = assemble(RowIndex(keys, series, times), values, table, grid)
        return cls(panel, origin, unused, file_options)

    def future(self, path: Path | None, h: int) -> Floats | None:
        """[N, h, F]: the inputs of the steps to forecast."""
        table = self.panel.table
        if path is None and table.inputs:
            names = ", ".join(map(repr, table.inputs))
            raise InputError(
                f"{option('future')} must name a table with the future values of {names}"
            )
        if path is None:
            return None
        if not table.inputs:
            raise InputError(
                f"{option('future')} was given, but no column is named with {option('inputs')}"
            )
        frame = read_long(
            path,
            id_col=self.origin["id_col"],
            time_col=self.origin["time_col"],
            target_col="",
            inputs=table.inputs,
            categorical=[name for name in table.inputs if name in table.categorical],
            date_format=self.file_options.date_format or table.date_format,
            encoding=self.file_options.encoding,
            likely_decimal=self.file_options.decimal,
            na_values=table.na_values,
            timezone=table.timezone,
        ).to_pandas()
        if not self.origin["id_col"]:  # a series in each column, or just one: they share the inputs
            frame = self.panel.keys.to_pandas().merge(frame, how="cross")
        frame = frame.rename(columns=_result_names(self.origin))
        return self.panel.future_inputs(frame, h)


def _result_names(origin: dict[str, Any]) -> dict[str, str]:
    """For `unique_id`, `ds` and `y`: the name of the one column that each came from."""
    names = {}
    for key, standard in STANDARD_NAMES.items():
        own = [origin[key]] if key == "target_col" else origin[key]
        names[standard] = own[0] if len(own) == 1 and not _RESERVED.fullmatch(own[0]) else standard
    return names
