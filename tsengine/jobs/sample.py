"""The sample of series on which all that is pooled is settled, starting with the time grid."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tsengine.data import Grid, Panel, Table
from tsengine.data.arrays import Bools, Indices, Ints
from tsengine.data.contents import cell_contents
from tsengine.data.extents import LONGEST_GAP, last_position
from tsengine.data.frames import decoded, is_text
from tsengine.data.ids import labels_of, seeds_of
from tsengine.data.inference import infer_grid
from tsengine.jobs.dataset import Dataset, Span
from tsengine.jobs.reading import Columns, Reading
from tsengine.jobs.runs import ranges, runs
from tsengine.jobs.series import Series
from tsengine.jobs.survey import SAMPLE_ROWS, Survey
from tsengine.jobs.timeline import distinct_times, stamps_of, zoned
from tsengine.jobs.workshop import Workshop


def read_sample(dataset: Dataset, found: Survey, columns: Columns, shop: Workshop) -> pa.Table:
    starts, lengths = found.sample["row"].to_numpy(), found.sample["length"].to_numpy()
    parts = [slice(*pair) for pair in pairwise(np.searchsorted(starts, found.cuts))]
    tasks = [
        (dataset.span(int(firsts[0]), int(firsts[-1] + counts[-1])), firsts - firsts[0], counts)
        for firsts, counts in ((starts[part], lengths[part]) for part in parts)
        if len(firsts)
    ]
    advance, pieces = shop.stage("Sampling", "rows", int(lengths.sum())), []
    for piece in shop.pool.map(partial(_picked, columns), tasks):
        pieces.append(piece)
        advance(len(piece))
    return pa.concat_tables(pieces)


def _picked(columns: Columns, task: tuple[Span, Ints, Ints]) -> pa.Table:
    span, starts, lengths = task
    rows, pieces, first = ranges(starts, lengths), [], 0
    for batch in span.batches(columns.names, columns.coded):
        own = rows[slice(*np.searchsorted(rows, [first, first + len(batch)]))]
        pieces.append(_compact(batch.take(own - first)))
        first += len(batch)
    return pa.concat_tables(piece for piece in pieces if len(piece))


def _compact(rows: pa.Table) -> pa.Table:
    """Without the ids of other series in its dictionaries."""
    columns = [
        decoded(column).dictionary_encode() if pa.types.is_dictionary(column.type) else column
        for column in rows.columns
    ]
    return pa.table(columns, schema=rows.schema)


def settle_reading(rows: pa.Table, columns: Columns, grid: Grid | None) -> Reading:
    """With the date format and the grid that most rows follow, unless a saved model has a grid."""
    table, bounds = columns.table, runs(rows, columns.table.id_cols)[0]
    if not table.time_cols:
        grid, longest = grid or Grid("integer"), LONGEST_GAP
    else:
        given, codes, cells = distinct_times(rows.select(table.time_cols))
        series = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))[given]
        if not len(given):
            raise ValueError(f"column {table.time_cols[0]!r} holds no time: check time_col=")
        table, grid, positions = _likeliest(cells, codes, series, table, grid)
        usual = np.quantile(np.diff(positions), 0.5, method="lower") if len(positions) > 1 else 1
        longest = max(LONGEST_GAP, 10 * int(usual) * len(positions))
    end = None if table.as_of is None else last_position(table, grid) + 1
    return Reading(table, columns.decimal, columns.numeric_static, grid, longest, end)


def _likeliest(
    cells: pa.Table, codes: Indices, series: Ints, table: Table, grid: Grid | None
) -> tuple[Table, Grid, Ints]:
    """Goes by all times as a forecaster does. If that fails, by those that bad series lack."""
    counts, every = np.bincount(codes), np.ones(len(cells), bool)
    choices = [every, 2 * counts > counts.max(), 20 * counts > counts.max()]
    if cells.num_columns == 1 and is_text(cells[0]):
        kinds = cell_contents(cells[0])
        choices.insert(
            1, kinds == max(("dates", "numbers"), key=lambda k: counts[kinds == k].sum())
        )
    errors = []
    for chosen in choices:
        try:
            if chosen.any():
                return _fitted(cells, chosen, codes, series, table, grid)
        except ValueError as error:
            errors.append(error)
    raise errors[0]


def _fitted(
    cells: pa.Table, chosen: Bools, codes: Indices, series: Ints, table: Table, grid: Grid | None
) -> tuple[Table, Grid, Ints]:
    stamps, date_format = stamps_of(cells.filter(chosen), table)
    if not chosen.all():
        codes, series = (np.cumsum(chosen) - 1)[codes[chosen[codes]]], series[chosen[codes]]
    codes, stamps, _ = zoned(codes, stamps, table.timezone, series)
    inferred = grid is None and table.freq is None
    grid = grid or infer_grid(stamps.unique().sort_values(), table.freq)
    positions, exact = grid.locate(stamps)
    if inferred:
        _check_spacing(positions[codes], series, grid)
    return replace(table, date_format=date_format), grid, np.unique(positions[exact])


def _check_spacing(positions: Ints, series: Ints, grid: Grid) -> None:
    """Refuses a grid that is finer than any series, which would be nearly all gaps."""
    within = series[1:] == series[:-1]
    if (np.diff(positions)[within] == 1).any() or not within.any():
        return
    steps = np.diff(positions[np.lexsort((positions, series))])[within]
    if steps.any() and not (steps == 1).any():
        raise ValueError(
            f"the series do not share their times: they need a grid that is {grid.description}, "
            f'on which none has two rows in a row. Move them to common times, or pass freq="'
            f'{grid.name}" to count the steps between as gaps'
        )


def with_common_end(
    reading: Reading, spans: list[Span], sample: pa.Table, h: int, shop: Workshop
) -> Reading:
    """With `gaps="zero"`, every series is filled up to the last time of any sound one."""
    if reading.table.gaps != "zero" or reading.end is not None:
        return reading
    sampled = Series(sample, reading, h)
    usual = sampled.ends[sampled.faults.sound()]
    if not len(usual):
        return reading
    limit = int(np.quantile(usual, 0.9, method="lower")) + reading.longest_gap
    advance, ends = shop.stage("Finding the last time", "shards", len(spans)), []
    for end in shop.pool.map(partial(_last_end, reading, h, limit), spans):
        ends += end
        advance(1)
    return replace(reading, end=max(ends))


def _last_end(reading: Reading, h: int, limit: int, span: Span) -> list[int]:
    series = Series(span.read(reading.names, reading.coded), reading, h)
    ends = series.ends[series.faults.sound() & (series.ends <= limit)]
    return [int(end) for end in np.sort(ends)[-1:]]


def sample_panel(rows: pa.Table, reading: Reading, h: int) -> Panel:
    """In the order of its ids, as a forecaster would have it, whatever the order of the rows."""
    series = Series(rows, reading, h)
    sound = np.flatnonzero(series.faults.sound())
    if not len(sound):
        first = labels_of(series.keys)[0].as_py()
        raise ValueError(
            f"none of the {len(series):,} series that were sampled can be read. "
            f"Series {first!r}, for one: {series.faults.reasons[0]}"
        )
    by_seed = sound[np.argsort(seeds_of(labels_of(series.keys.take(sound))), kind="stable")]
    steps = np.cumsum((series.ends - series.starts)[by_seed])
    if steps[0] > 2 * SAMPLE_ROWS:
        raise MemoryError(f"a series spans {steps[0]:,} steps: check the times, freq= and as_of=")
    if not steps[-1]:
        raise ValueError(f'as_of="{reading.table.as_of}" is before the first time')
    panel = series.panel(np.sort(by_seed[: max(1, np.searchsorted(steps, SAMPLE_ROWS, "right"))]))
    order = pc.sort_indices(panel.keys, [(name, "ascending") for name in panel.keys.column_names])
    return panel.take(order.to_numpy())
