"""Tables as statistical offices and data services publish them."""

import io

import pandas as pd
import pyarrow as pa
import pytest

import tsengine as te
from tests.data.tables import next_times, series_of
from tsengine.data import Dialect, Table, read, to_panel

MONTHS = "month,rate\n2024-01,1\n2024-02,{}\n2024-03,3\n2024-04,4\n"


def test_years_under_titles_of_several_cells_are_the_header(saved):
    path = saved(
        '"Source","A bank",\n\n"Updated","2025-07-01",\n\n'
        '"Name","Code","Measure","2020","2021","2022","2023","2024",\n'
        '"Isle, The","ISL","People","","2","3","4","5",\n'
        '"Cape","CAP","People","6","7","8","9","",\n'
    )
    for options in {}, {"skip_rows": 4}:
        panel = to_panel(read(path, **options))
        assert series_of(panel) == {"Cape": [6, 7, 8, 9], "Isle, The": [2, 3, 4, 5]}
        assert panel.ends.tolist() == [2024, 2025]
    with pytest.raises(te.InputError, match="row 1 has 'x' in column '2021'"):
        read(
            saved(path.read_text().replace('"2"', '"x"') + '"Bay","BAY","People",1,1,1,1,1,\n' * 5),
            id_col=1,
        )


@pytest.mark.parametrize(
    ("tickers", "name"), [(["A"], "Close"), (["A", "B"], "Close B"), (["A", "B", "C"], "Close C")]
)
def test_a_header_of_several_rows(tickers, name, saved):
    columns = pd.MultiIndex.from_product([["Close", "Open"], tickers], names=["Price", "Ticker"])
    frame = pd.DataFrame(1.5, pd.date_range("2024", periods=9, name="Date"), columns)
    frame["Close", tickers[-1]] = range(9)
    found = read(saved(frame.to_csv()), time_col="Date", target_col=name)
    assert (found.y.tolist(), found.ds.tolist()) == ([*range(9)], frame.index.tolist())


@pytest.mark.parametrize("mark", [":", "..", "...", "\N{HORIZONTAL ELLIPSIS}", "[x]", "(NA)"])
def test_publishers_marks_are_missing_and_their_legend_is_no_data(mark, saved):
    for legend in "", f"\nSpecial value,\n{mark},not available\n", f"{mark},not available\n":
        frame = read(saved(MONTHS.format(mark) + legend))
        assert series_of(to_panel(frame)) == {"rate": [1, None, 3, 4]}


@pytest.mark.parametrize(
    ("cell", "mark"), [("<1", "<1"), ("-999.0", -999), ("-999", ["x", "-999"])]
)
def test_other_marks_are_named(cell, mark, saved):
    path = saved(MONTHS.format(cell))
    raw = pd.read_csv(path)
    for panel in to_panel(read(path, na_values=mark)), to_panel(raw, Table(na_values=mark)):
        assert series_of(panel) == {"rate": [1, None, 3, 4]}


@pytest.mark.parametrize(
    ("mark", "cell"), [(-99.9, "-99.90"), (-99.9, '"-99,9"'), (1e20, "1.00E+20"), ("inf", "Inf")]
)
def test_a_number_as_a_mark_may_be_written_in_any_way(mark, cell, saved):
    assert read(saved(MONTHS.format(cell)), na_values=mark).y.isna().tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize("last", ["Total", "Average", "YTD"])
def test_a_summary_after_the_periods_is_no_period(last, saved):
    path = saved(f"shop,Jan,Feb,Mar,{last}\na,1,2,6,3\nb,4,5,9,6\n")
    assert series_of(to_panel(read(path, layout="rows"))) == {"a": [1, 2, 6], "b": [4, 5, 9]}


def test_an_unknown_mark_names_the_option_which_leaves_ids_alone(saved):
    with pytest.raises(te.InputError, match=r'row 2 .*na_values="<1"'):
        read(saved(MONTHS.format("<1")))
    frame = read(saved("sku,t,kg\nx,1,x\nx,2,x\nx,3,5\nz,1,x\n"), na_values="x")
    assert series_of(to_panel(frame)) == {"x": [None, None, 5], "z": [None]}


@pytest.mark.parametrize(
    "top", ['A "long title\n\n', "Station,17\nHeight,5\nOpened,1\nRooms,2\n", "2023-01,7\n"]
)
def test_skip_rows_counts_lines(top, saved):
    text = MONTHS.format(2).replace("month,rate", "month,2024")
    frame = read(saved(top + text), skip_rows=top.count("\n"), header=True)
    assert series_of(to_panel(frame)) == {"2024": [1, 2, 3, 4]}


def test_errors_name_the_options_for_rows_that_are_no_data(saved):
    with pytest.raises(te.InputError, match="skip_rows="):
        read(
            saved("Site,Isle\nHeight,5\nOpened,1\nRooms,2\n" + "t,rate\n1,5\n2,6\n"),
            target_col="rate",
        )
    path = saved(MONTHS.format(2) + "Total,10\n\n")
    with pytest.raises(te.InputError, match=r"'Total'.*skip_footer="):
        read(path)
    assert read(path, skip_footer=1).y.tolist() == [1, 2, 3, 4]
    with pytest.raises(te.InputError, match="empty after skip_rows=99"):
        read(path, skip_rows=99)


@pytest.mark.parametrize("size", [1, 20, 1000])
def test_batches_skip_the_same_rows_at_any_size(size):
    contents = ("Title\n\n" + MONTHS.format(2)).encode()
    dialect = Dialect.sniff(io.BytesIO(contents), skip_rows=2, skip_footer=2)
    batches = Dialect.from_json(dialect.to_json()).batches(io.BytesIO(contents), size)
    assert pa.concat_tables(batches)["rate"].to_pylist() == ["1", "2"]


def test_a_column_of_totals_is_no_period(saved):
    path = saved("shop,Jan,Feb,Mar,Total\na,1,2,3,6\nb,4,5,6,15\n")
    assert series_of(to_panel(read(path, layout="rows"))) == {"a": [1, 2, 3], "b": [4, 5, 6]}


def test_local_midnights_across_a_clock_change_are_days(saved, tmp_path):
    days = pd.date_range("2024-10-07", "2024-12-20", freq="B", tz="America/New_York")
    text = pd.DataFrame({"unique_id": "a", "ds": days.astype(str), "y": range(len(days))})
    path = saved(text.to_csv(index=False))
    panel = to_panel(read(path))
    assert next_times(panel, 1) == ["2024-12-23"]
    te.jobs.rollout(path, model="naive", h=1, out=tmp_path / "out")
    assert pd.read_parquet(tmp_path / "out").ds.tolist() == [pd.Timestamp("2024-12-23")]
    summer = to_panel(text[:15])
    for fitted, newer in (panel, text[-15:]), (summer, text), (summer, text[-15:]):
        assert to_panel(newer, fitted.table, fitted.grid).ends == panel.ends
    assert next_times(to_panel(text, Table(timezone="America/New_York")), 1) == [
        "2024-12-23 00:00:00-05:00"
    ]


def test_opening_hours_across_a_clock_change_keep_to_the_local_clock():
    hours = pd.date_range("2024-10-14 09:30", "2024-11-16", freq="h", tz="America/New_York")
    hours = hours[(hours.day_of_week < 5) & hours.hour.isin(range(9, 16))]
    panel = to_panel(pd.DataFrame({"ds": hours.astype(str), "y": 1}))
    assert (next_times(panel, 1), panel.filled) == (["2024-11-18 09:30:00"], 0)
