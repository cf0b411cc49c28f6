"""One assembly raises for a whole table, and reports by series for a job's shard."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.tables import series_of
from tsengine import InputError, memory
from tsengine.data import Grid, Table, to_panel
from tsengine.data.infer.schema import TableSchema
from tsengine.data.panel_builder import PanelBuilder
from tsengine.data.time.frequency import DAY

H = 3
DAYS = ["2024-01-01", "2024-01-02", "2024-01-03", "2024-01-05", "2024-01-08", "2024-01-09"]
BAD_DAYS = [None, "soon", "2024-02-30", "2024-01-02 12:30", "2024-01-04T00:00Z", "9000-01-01"]
FIRST_ROWS = [(f"2023-12-{day}", "1", None) for day in range(20, 32)]
ROW = st.tuples(
    st.sampled_from(DAYS * 8 + BAD_DAYS),
    st.sampled_from(["1", "$3", "-", None] * 8 + ["inf", "n/k", "1,234"]),
    st.sampled_from(["north"] * 20 + [None, "south"]),
)
SERIES = st.lists(st.lists(ROW, max_size=4), min_size=1, max_size=4)


@settings(max_examples=60)
@given(
    rows=st.lists(st.tuples(st.integers(0, 3), st.integers(0, 6), st.integers(1, 9)), min_size=1),
    gaps=st.sampled_from(["missing", "zero"]),
    duplicates=st.sampled_from(["sum", "mean", "last"]),
    as_of=st.none() | st.integers(6, 12),
)
def test_runs_of_rows_make_the_panel_that_single_rows_make(rows, gaps, duplicates, as_of):
    """Each drawn row is a run of steps, so runs overlap, leave gaps, and come in any order."""
    cells = [
        (i, t) for i, start, n in sorted(rows, key=lambda r: r[0]) for t in range(start, start + n)
    ]
    frame = pa.table({"i": [i for i, _ in cells], "t": [t for _, t in cells]})
    frame = frame.append_column("y", pa.array(np.sin(np.arange(len(cells)))))
    table = Table("i", "t", "y", gaps=gaps, duplicates=duplicates, as_of=as_of)
    expected = to_panel(frame, table, Grid("integer"))
    end = int(expected.ends[0]) if as_of or gaps == "zero" else None
    actual = PanelBuilder.of_grouped(
        frame, TableSchema(table, Grid("integer"), 5000, end), H
    ).build()
    for name in ("values", "offsets", "starts", "present", "merged"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))


@settings(max_examples=150)
@given(SERIES, st.sampled_from(["error", "sum"]))
def test_a_series_is_invalid_in_a_shard_just_if_it_raises_alone(series, duplicates):
    table = Table("id", "day", "y", static="region", duplicates=duplicates)
    grid, types = Grid("wall", DAY), dict.fromkeys(["id", "day", "y", "region"], pa.string())
    frames = [
        pa.table(
            list(zip(*((str(n), *row) for row in [*FIRST_ROWS, *rows]), strict=True)),
            schema=pa.schema(types),
        )
        for n, rows in enumerate(series)
    ]
    schema = TableSchema(table, grid, 5000, decimal=None, zoned=False)
    builder = PanelBuilder.of_grouped(pa.concat_tables(frames), schema, H)
    for n, frame in enumerate(frames):
        if n in builder.index.invalid:
            with pytest.raises(InputError):
                to_panel(frame, table, grid)
        else:
            alone, among = to_panel(frame, table, grid), builder.build(np.array([n]))
            assert (series_of(among), among.static) == (series_of(alone), alone.static)


def test_a_run_inside_another_opens_no_gap():
    times = [*range(200), 3, 200]
    frame = pa.table({"i": [0] * len(times), "t": times, "y": [1] * len(times)})
    schema = TableSchema(Table("i", "t", "y", duplicates="sum"), Grid("integer"), longest_gap=100)
    assert not PanelBuilder.of_grouped(frame, schema, H).index.invalid


def test_a_schema_that_does_not_say_if_text_is_zoned_goes_by_its_grid():
    frame = pa.table({"i": [0, 1], "t": ["2024-01-01", "2024-01-01T00:00Z"], "y": [1, 1]})
    schema = TableSchema(Table("i", "t", "y"), Grid("wall", DAY), 5000)
    assert list(PanelBuilder.of_grouped(frame, schema, H).index.invalid) == [1]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        (
            {"unique_id": [4, 3, 2, 1, 0], "ds": [0] * 5},
            {"as_of": 2**61},
            "steps after the table's last time",
        ),
        ({"unique_id": range(3000), "ds": [0] * 3000}, {"as_of": 4000}, "would spread over"),
        ({"ds": [2**63 - 2, 2**63 - 1]}, {}, "ends at the largest integer"),
        ({"ds": [1, 2], "s": [[1], [1]]}, {"static": "s"}, "column 's' cannot be read"),
        ({"ds": ["May 1, 2024", "soon"]}, {"date_format": "%b %d, %Y"}, "row 2 has the time"),
    ],
)
def test_the_error_names_what_is_wrong(columns, options, message):
    frame = pa.table(columns | {"y": [1.0] * len(columns["ds"])})
    with pytest.raises(InputError, match=message):
        to_panel(frame, Table(**options))


@pytest.mark.parametrize(
    "cuts", [(0, 0, 7, 40_000, 40_000, 120_000, 120_000), (0, 80_001, 120_000)]
)
def test_chunks_of_a_table_change_no_panel(cuts: tuple[int, ...]) -> None:
    ids, times = np.repeat(["b", "a", "c"], 40_000), np.tile(np.arange(40_000), 3)
    whole = pa.table({"unique_id": ids, "ds": times, "y": np.arange(120_000.0)})
    rows = pa.concat_tables(whole[start:stop] for start, stop in pairwise(cuts))
    expected = to_panel(whole)
    shard = PanelBuilder.of_grouped(rows, TableSchema(expected.table, expected.grid, None), H)
    for panel in (to_panel(rows), shard.build().take([1, 0, 2])):
        assert panel.keys.equals(expected.keys)
        np.testing.assert_array_equal(panel.starts, expected.starts)
        np.testing.assert_array_equal(panel.values, expected.values)


def test_a_panel_that_memory_cannot_hold_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 2**26)
    frame = pa.table({"unique_id": range(4000), "ds": [0] * 4000, "y": [1] * 4000})
    with pytest.raises(MemoryError, match=r"4,000 rows over 4,000,000 steps .*GiB.*as_of=.*job"):
        to_panel(frame, Table(as_of=999))
