"""The series in some grouped rows: which are bad, and panels of the others.

It gives what `to_panel` gives. But no series can fail another, and tidy values are not copied.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tsengine.data import Panel, messages
from tsengine.data.arrays import Bools, Floats, Ints
from tsengine.data.duplicates import Placement
from tsengine.data.frames import decoded
from tsengine.errors import option
from tsengine.jobs.cells import Faults, halving, numbers, static_values
from tsengine.jobs.reading import Reading
from tsengine.jobs.runs import ranges, runs
from tsengine.jobs.timeline import Stretches, stretches


class Series:
    def __init__(self, rows: pa.Table, reading: Reading, h: int) -> None:
        table = reading.table
        self.reading = reading
        self.bounds, self.keys = runs(rows, table.id_cols)
        self.faults = faults = Faults(self.bounds)
        for column in self.keys.columns:
            absent = np.flatnonzero(pc.is_null(column, nan_is_null=True))
            faults.note(absent, lambda _: "its rows have no id")

        self._stretches = stretches(rows, reading, faults)
        self._in_order = self._check_order()
        self.starts, self.ends = self._extents()
        self._check_horizon(h)
        self._numbers = {
            name: numbers(rows[name], name, reading.decimal, faults)
            for name in (str(table.target_col), *table.inputs)
        }
        self._static = self.keys.select([])
        for name in table.static:
            column = decoded(rows[name])
            if name in reading.numeric_static:
                column = pa.array(numbers(column, name, reading.decimal, faults))
            self._static = self._static.append_column(name, static_values(column, name, faults))

    def __len__(self) -> int:
        return len(self.keys)

    def chunks(self, costs: Floats, most: int) -> Iterator[Ints]:
        """The sound series, in groups that cost about `most`."""
        sound = np.flatnonzero(self.faults.sound())
        groups = np.cumsum(costs[sound]) // most
        return filter(len, np.split(sound, np.flatnonzero(np.diff(groups)) + 1))

    def panel(self, chosen: Ints) -> Panel:
        """Of sound series, given in rising order."""
        starts, lengths = self.starts[chosen], (self.ends - self.starts)[chosen]
        offsets = np.append(0, np.cumsum(lengths))
        first, last = (self.bounds[chosen[0]], self.bounds[chosen[-1] + 1])
        table, counts = self.reading.table, np.diff(self.bounds)[chosen]
        tidy = self._in_order[chosen].all() and (counts == lengths).all()
        if tidy and last - first == offsets[-1] and not table.inputs:
            values = self._numbers[str(table.target_col)][first:last]
            inputs = np.empty((offsets[-1], 0))
            present, merged = np.broadcast_to(True, values.shape), np.zeros(len(chosen), np.int64)
        else:
            rows, slots = self._slots(chosen, offsets)
            placement = Placement.of(slots, offsets)
            values, inputs = placement.spread(table, lambda name: self._numbers[name][rows])
            present, merged = placement.present, placement.merged
        static = self._static.take(chosen) if self._static.num_columns else None
        keys = self.keys.take(chosen)
        return Panel(
            values=values,
            offsets=offsets,
            starts=starts,
            inputs=inputs,
            present=present,
            merged=merged,
            keys=keys,
            static=keys.select([]) if static is None else static,
            grid=self.reading.grid,
            table=table,
        )

    def _check_order(self) -> Bools:
        """Notes repeated and far-off times, and gives whether each series runs step by step."""
        parts, longest = self._stretches, self.reading.longest_gap
        in_order = np.ones(len(self), bool)
        later, gaps = _gaps(parts)
        in_order[parts.series[later[gaps != 0]]] = False
        if (gaps < 0).any():
            parts = parts.take(np.lexsort((parts.positions, parts.series)))
            later, gaps = _gaps(parts)

        def time(stretch: int) -> str:
            return messages.format_time(self.reading.grid.stamps(parts.positions[stretch])[0])

        if self.reading.table.duplicates == "error":
            again = later[gaps < 0]
            self.faults.note(
                parts.series[again],
                lambda n: f"it has several rows for {time(again[n])}: pass duplicates=",
            )
        far, sizes = later[gaps > longest], gaps[gaps > longest]
        self.faults.note(
            parts.series[far],
            lambda n: f"its time {time(far[n])} follows a gap of {sizes[n]:,} steps",
        )
        return in_order

    def _extents(self) -> tuple[Ints, Ints]:
        parts, end = self._stretches, self.reading.end
        firsts = np.searchsorted(parts.rows, self.bounds[:-1])
        starts = np.minimum.reduceat(parts.positions, firsts)
        ends = np.maximum.reduceat(parts.positions + parts.lengths, firsts)
        if end is None:
            return starts, ends
        early = np.flatnonzero(end - ends > self.reading.longest_gap)
        self.faults.note(early, lambda n: f"it ends {end - ends[early[n]]:,} steps before the rest")
        if self.reading.table.as_of is None:
            self.faults.note(np.flatnonzero(ends > end), lambda _: "it ends far after the rest")
        self._in_order &= ends == end
        return np.minimum(starts, end), np.full_like(ends, end)

    def _check_horizon(self, h: int) -> None:
        grid, ends = self.reading.grid, np.unique(self.ends[self.faults.sound()])
        checked = halving(lambda some: grid.check_horizon(some, h), ends)
        late = np.isin(self.ends, [some[0] for some, error in checked if error])
        self.faults.note(
            np.flatnonzero(late), lambda _: f"{option('h', h)} runs past the last possible time"
        )

    def _slots(self, chosen: Ints, offsets: Ints) -> tuple[Ints, Ints]:
        """The rows that lie before their series' end, and the place of each in the panel."""
        edges = np.searchsorted(self._stretches.rows, self.bounds)
        counts = np.diff(edges)[chosen]
        parts = self._stretches.take(ranges(edges[chosen], counts))
        lengths = (self.ends[parts.series] - parts.positions).clip(0, parts.lengths)
        shifts = np.repeat(offsets[:-1] - self.starts[chosen], counts)
        return ranges(parts.rows, lengths), ranges(parts.positions + shifts, lengths)


def _gaps(parts: Stretches) -> tuple[Ints, Ints]:
    """The stretches that follow another of their series, and the steps that lie between."""
    later = np.flatnonzero(parts.series[1:] == parts.series[:-1]) + 1
    return later, parts.positions[later] - (parts.positions + parts.lengths)[later - 1]
