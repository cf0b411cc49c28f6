"""Known inputs for the steps ahead, joined by id and time."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow.compute as pc

from tsengine.data import duplicates, messages
from tsengine.data.arrays import Floats
from tsengine.data.frames import InputFrame
from tsengine.data.infer.columns import find_column, normalize_name
from tsengine.data.parse.ids import labels_of
from tsengine.data.parse.numbers import to_numbers
from tsengine.data.parse.rows import Rows
from tsengine.errors import InputError

if TYPE_CHECKING:
    from tsengine.data.panel import Panel


def future_inputs(panel: "Panel", frame: Any, h: int) -> Floats:
    table = panel.table
    if not table.inputs:
        return np.empty((len(panel), h, 0))
    source = InputFrame(frame)
    if not source.rows:
        raise InputError("the future inputs have no rows")
    # A lone series needs no id.
    lone = len(panel) == 1 and not {*map(normalize_name, table.id_cols)} & {
        *map(normalize_name, source.names)
    }
    ids = () if lone else table.id_cols
    try:
        table = dataclasses.replace(
            table,
            id_col=[find_column(source.names, name, "id_col") for name in ids],
            time_col=[find_column(source.names, name, "time_col") for name in table.time_cols],
            inputs=[find_column(source.names, name, "inputs") for name in table.inputs],
        )
        rows = Rows.of(source, table)
        positions = rows.positions(panel.grid)[rows.times.codes]
        columns = {name: to_numbers(source[name], name, rows.where) for name in table.inputs}
    except ValueError as error:
        raise InputError(f"in the future inputs, {error}") from None

    known = pc.index_in(labels_of(rows.keys), labels_of(panel.keys)).fill_null(-1).to_numpy()
    series = (rows.series if lone else known[rows.series]).astype(np.int64)
    steps = positions - panel.ends[series] if table.time_cols else positions
    used = np.flatnonzero((series >= 0) & (steps >= 0) & (steps < h))
    slots = series[used] * h + steps[used]
    placement = duplicates.Placement.of(slots, h * np.arange(len(panel) + 1))
    if len(repeated := placement.repeated) and table.duplicates == "error":
        first, second = used[slots == slots[repeated[0]]][:2]
        refusal = duplicates.refusal(rows, int(first), int(second))
        raise InputError(f"in the future inputs, {refusal}")

    future = placement.inputs(table, lambda name: columns[name][used])
    if (lacking := np.isnan(future)).any():
        slot, channel = divmod(int(lacking.argmax()), len(columns))
        stamp = messages.format_time(panel.grid.stamps(panel.ends[slot // h] + slot % h)[0])
        what = f"value of {table.inputs[channel]!r}" if slot in slots else "row"
        raise InputError(
            f"the future inputs have no {what} for series {panel.labels[slot // h]!r} at {stamp}: "
            f"each series needs the {h} steps after its end"
        )
    return future.reshape(len(panel), h, len(columns))
