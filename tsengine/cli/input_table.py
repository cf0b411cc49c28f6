"""A file as a frame under the file's own column names, which results then carry."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from tsengine.cli.options import ColumnOptions, FileOptions, TimeOptions
from tsengine.data import Grid, Panel, Table, read, to_panel
from tsengine.data.frames import ATTRS
from tsengine.data.table import STANDARD_NAMES
from tsengine.errors import InputError, option

# No name at all, or one that results have for a column of their own.
_UNUSABLE = re.compile(
    r"\d*|Unnamed: \d+|unique_id|ds|y|forecast(-(lo|hi)-.*)?|cutoffs?|model|status|point|last"
    r"|calibrated_to|missing|filled|merged|steps"
)


@dataclass(frozen=True)
class InputTable:
    frame: pd.DataFrame
    panel: Panel
    origin: dict[str, Any]  # the file's columns behind each key, as `read` notes them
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
        table = replace(saved or Table(), **time_options.given)
        frame = read(path, **_remembered(table) | columns.given | file_options.given)
        origin = frame.attrs[ATTRS]
        names = _own_names(origin)
        key = origin["id_col"] if len(origin["id_col"]) > 1 else []
        # Future inputs follow a history without times by the order of their own rows.
        in_order = origin["inputs"] and not origin["time_col"]
        table = replace(
            table,
            id_col=[names["unique_id"], *key],
            time_col=() if in_order else names["ds"],
            target_col=names["y"],
            inputs=origin["inputs"],
            static=origin["static"],
            date_format=None,
        )
        table.check_key_order(saved or table)
        frame = frame.rename(columns=names)
        try:
            return cls(frame, to_panel(frame, table, grid), origin, file_options)
        except ValueError as error:
            raise InputError(f"{path}: {error}") from None

    def future(self, path: Path | None, h: int) -> pd.DataFrame | None:
        """The inputs of the steps to forecast, checked so that a fit is not spent in vain."""
        table = self.panel.table
        if path is None and table.inputs:
            names = ", ".join(map(repr, table.inputs))
            raise InputError(
                f"{option('future')} must name a table with the inputs ({names}) to come"
            )
        if path is None:
            return None
        if not table.inputs:
            raise InputError(
                f"{option('future')} was given, but no column is named with {option('inputs')}"
            )
        frame = read(
            path,
            id_col=self.origin["id_col"],
            time_col=self.origin["time_col"],
            target_col="",
            inputs=table.inputs,
            date_format=self.file_options.date_format,
            encoding=self.file_options.encoding,
            decimal=self.file_options.decimal,
        )
        if not self.origin["id_col"]:  # a series in each column, or just one: they share the inputs
            frame = self.panel.keys.to_pandas().merge(frame, how="cross")
        frame = frame.rename(columns=_own_names(self.origin))
        self.panel.future_inputs(frame, h)
        return frame


def _own_names(origin: dict[str, Any]) -> dict[str, str]:
    """For `unique_id`, `ds` and `y`: the name of the one column that each came from."""
    names = {}
    for key, standard in STANDARD_NAMES.items():
        own = [origin[key]] if key == "target_col" else origin[key]
        names[standard] = own[0] if len(own) == 1 and not _UNUSABLE.fullmatch(own[0]) else standard
    return names


def _remembered(table: Table) -> dict[str, Any]:
    """The table as options of `read`, less the standard names: those may be in no file."""
    options: dict[str, Any] = {"inputs": table.inputs, "static": table.static}
    for key, standard in STANDARD_NAMES.items():
        names = getattr(table, key)
        if isinstance(names, tuple):
            options[key] = [name for name in names if name != standard]
        elif names != standard:
            options[key] = names
    return options | {"date_format": table.date_format}
