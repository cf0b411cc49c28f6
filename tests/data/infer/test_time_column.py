import numpy as np
import pandas as pd
import pytest

import tsengine as te
from tests.data.tables import next_times, panel_of, series_of
from tsengine.data import Table, read, to_panel


@pytest.mark.parametrize(("form", "freq"), [("%Y%m%d%H", "h"), ("%Y%m%d", "D"), ("%Y%m", "MS")])
def test_compact_dates_are_the_time_under_any_name(form, freq, saved):
    stamps = pd.date_range("2025-03-01", periods=31, freq=freq)
    frame = pd.DataFrame(
        {"channel": "web", "code": stamps[:30].strftime(form), "visits": range(30)}
    )
    panel = to_panel(read(saved(frame[::-1].to_csv(index=False)), target_col="visits"))
    assert (panel.values.tolist(), panel.grid.stamps(panel.ends)[0]) == ([*range(30)], stamps[30])


@pytest.mark.parametrize(
    "cells",
    [
        [2021, None, 2022, None, 2023, None],
        ["2021", "2022", None, "2023", "Total", None],
        ["Spring 2021", None, "Autumn 2021", None, "Total", None],
        ["2018/19", "2019/20", "2020/21", "2021/22", "2022/23", "All"],
        ["FY21", "FY22", "FY23", "FY24", "FY25", "FY26"],
        ["March", "January", "May", "April", "June", "February"],
        [1749.042, 1749.123, 1749.204, 1749.288, 1749.371, 1749.455],
        1_700_000_000 - 60 * np.arange(6),
        [45301, 45294, 45308, 45315, 45322, 45329],
        [6, 5, 4, 3, 2, 1],
    ],
)
def test_rows_are_not_taken_in_order_if_a_column_could_be_the_time(cells):
    frame = pd.DataFrame({"label": cells, "y": [3, 1, 4, 1, 5, 9]})
    with pytest.raises(te.InputError, match=r"'label' may hold times.*time_col=\"\""):
        to_panel(frame)
    assert to_panel(frame, Table(time_col="", id_col="")).values.tolist() == [3, 1, 4, 1, 5, 9]


def test_a_name_may_show_it_too():
    with pytest.raises(te.InputError, match="'FiscalWeek' may hold times"):
        to_panel(pd.DataFrame({"FiscalWeek": ["b", "a"], "y": 1}))


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
def test_a_period_that_is_written_once_for_a_block_is_filled_down(suffix, tmp_path):
    years = ["2021", None, "2022", None, "Total", None]
    frame = pd.DataFrame({"year": years, "shop": [*"ababab"], "kg": [1, 2, 3, 4, 4, 6]})
    write = {".csv": frame.to_csv, ".parquet": frame.to_parquet, ".xlsx": frame.to_excel}[suffix]
    write(path := tmp_path / f"table{suffix}", index=False)
    with pytest.raises(te.InputError, match=r'row 2 has no time .*fill_down="year"'):
        read(path)
    panel = to_panel(read(path, fill_down=1, skip_footer=2))
    assert (series_of(panel), next_times(panel, 1)) == ({"a": [1, 3], "b": [2, 4]}, ["2023"])
    te.jobs.rollout(path, model="naive", h=1, fill_down="year", skip_footer=2, out=tmp_path / "out")
    result = pd.read_parquet(tmp_path / "out").sort_values("shop")
    assert result.to_numpy().tolist() == [["a", 2023, 3], ["b", 2023, 4]]


def test_a_total_is_not_the_newest_step(saved):
    path = saved("round,shop,kg\nfirst,a,1\n,b,2\nsecond,a,3\n,b,4\nTotal,a,4\n,b,6\n")
    with pytest.raises(te.InputError, match=r"'round' ends with 'Total'.*skip_footer="):
        read(path, id_col="shop")
    assert series_of(to_panel(read(path, id_col="shop", skip_footer=2))) == {
        "a": [1, 3],
        "b": [2, 4],
    }


@pytest.mark.parametrize(
    "columns",
    [
        {"kg": [201001, 201002, 201003, 201004, 201005, 201006]},
        {"y": 1, "nr": range(6)},
        {"y": 1, "note": list("abcdef"), "price": [1999, 1850, 2100, 1799, 2000, 1710]},
    ],
)
def test_otherwise_they_are(columns):
    assert to_panel(pd.DataFrame(columns)).table.time_cols == ()


def test_steps_that_look_like_months_stay_steps():
    frame = pd.DataFrame({"ds": range(199_990, 200_001), "y": 1, "x": 1})
    panel = to_panel(frame, Table(inputs="x"))
    later = pd.DataFrame({"ds": [200_001, 200_002], "y": 1, "x": [5, 6]})
    assert panel.future_inputs(later, 2).ravel().tolist() == [5, 6]
    assert to_panel(later, Table(), panel.grid).starts == panel.ends
    assert next_times(panel_of(later.ds, date_format="integer"), 1) == ["200003"]
