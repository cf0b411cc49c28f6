"""The known inputs of the steps to forecast. A series that lacks some is bad."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from tsengine.data.arrays import Floats, Ints
from tsengine.errors import option
from tsengine.jobs.cells import Faults, halving, numbers
from tsengine.jobs.input import joins
from tsengine.jobs.series import Series


def future_of(
    series: Series, chosen: Ints, starts: Ints, path: Path, h: int
) -> tuple[Ints, Floats]:
    """Those of `chosen` that have them, and their inputs [N, h, F]."""
    reading, starts, panel = series.reading, starts[chosen], series.panel(chosen)
    rows = joins.read_joined(path, starts[0], starts[-1])
    rows = rows.filter(np.isin(rows[joins.ROW].to_numpy(), starts))
    faults = Faults(np.append(np.searchsorted(rows[joins.ROW].to_numpy(), starts), len(rows)))
    few = np.flatnonzero(np.diff(faults.bounds) < h)
    faults.note(few, lambda _: f"it has fewer than {h} rows in {option('future')}")
    for name in reading.table.inputs:
        values = pa.array(numbers(rows[name], name, reading.decimal, faults))
        rows = rows.set_column(rows.column_names.index(name), name, values)

    def read(places: Ints) -> Floats:
        return panel.take(places).future_inputs(joins.rows_of_series(rows, starts[places]), h)

    future = np.empty((len(chosen), h, len(reading.table.inputs)))
    for places, outcome in halving(read, np.flatnonzero(faults.sound())):
        if isinstance(outcome, ValueError):
            faults.reasons[int(places[0])] = str(outcome)
        else:
            future[places] = outcome
    series.faults.reasons.update({int(chosen[n]): why for n, why in faults.reasons.items()})
    return chosen[faults.sound()], future[faults.sound()]
