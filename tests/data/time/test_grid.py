import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.tables import next_times, panel_of, series_of
from tsengine.data import Grid

SEASONS = {"s": 3600, "5min": 288, "15min": 96, "h": 24, "6h": 4, "D": 7, "B": 5, "W-FRI": 52}
SEASONS |= {"2W-MON": 26, "MS": 12, "ME": 12, "BME": 12, "BMS": 12, "QS": 4, "QE": 4, "QS-FEB": 4}
SEASONS |= {"YS": 1, "YE": 1, "YE-JUN": 1, "SMS": 24, "SME": 24}


@pytest.mark.parametrize("freq", SEASONS)
@settings(max_examples=4)
@given(
    start=st.dates(pd.Timestamp("1950").date(), pd.Timestamp("2030").date()),
    zone=st.sampled_from([None, "Europe/Berlin", "America/New_York"]),
    absent=st.sets(st.integers(3, 36), max_size=3),
)
def test_a_grid_goes_on_as_pandas_does(freq, start, zone, absent):
    stamps = pd.date_range(start, periods=45, freq=freq, tz=zone)
    kept = [step for step in range(40) if step not in absent]
    panel = panel_of(stamps[kept], kept)
    grid = panel.grid
    assert (grid.name, grid.season) == (freq, SEASONS[freq])
    assert series_of(panel) == {"a": [step if step in kept else None for step in range(40)]}
    assert grid.stamps(panel.ends[0] + np.arange(5)).tolist() == stamps[40:].tolist()
    assert Grid.from_json(grid.to_json()) == grid == panel_of(stamps[kept], freq=freq).grid


@pytest.mark.parametrize(
    ("times", "following"),
    [
        (["2022-12-31", "2023-01-31", "2023-02-28"], ["2023-03-31", "2023-04-30"]),
        (["2023-02-01", "2023-03-01"], ["2023-04-01", "2023-05-01"]),
        (["2022-12-30", "2023-01-30", "2023-02-28"], ["2023-03-30", "2023-04-30"]),
        (["2023-01-15", "2023-02-15", "2023-03-15"], ["2023-04-15", "2023-05-15"]),
        (["2024-01-03", "2024-01-05", "2024-01-08", "2024-01-09"], ["2024-01-10", "2024-01-11"]),
        (["2024-01-05", "2024-01-08", "2024-01-11", "2024-01-12"], ["2024-01-15", "2024-01-16"]),
        (["2024-01-01", "2024-01-02", "2024-01-04", "2024-01-05"], ["2024-01-06", "2024-01-07"]),
        (
            ["2024-01-01 17:34", "2024-01-01 17:39", "2024-01-01 17:44"],
            ["2024-01-01 17:49:00", "2024-01-01 17:54:00"],
        ),
        (["2024-01-05", "2024-01-20", "2024-02-05", "2024-02-20"], ["2024-03-05", "2024-03-20"]),
        ([-1, 0, 2], ["3", "4"]),
        ([2000, 2005, 2010], ["2015", "2020"]),
        ([1.0, 2.0], ["3.0", "4.0"]),
        ([20240130, 20240131, 20240201], ["2024-02-02", "2024-02-03"]),
        ([202311, 202312, 202401], ["2024-02-01", "2024-03-01"]),
        ([202351, 202352, 202401], ["2024-01-08", "2024-01-15"]),
    ],
)
def test_what_comes_next(times, following):
    assert next_times(panel_of(times)) == following


@pytest.mark.parametrize("start", ["2024-03-30 22:00", "2024-10-26 22:00"])
def test_a_clock_change_is_no_gap_and_no_duplicate(start):
    stamps = pd.date_range(start, periods=9, freq="h", tz="Europe/Berlin")
    panel = panel_of(stamps[:8])
    assert series_of(panel) == {"a": list(range(8))}
    assert panel.frame([0], panel.ends, {})["ds"].tolist() == [stamps[8]]
    assert panel.frame([0], panel.ends, {})["ds"].dtype == stamps.dtype


@pytest.mark.parametrize(
    ("freq", "start", "zone"),
    [
        ("D", "2024-03-28", "Europe/Berlin"),
        ("6h", "2024-03-30", "Europe/Berlin"),
        ("D", "2017-10-12", "America/Sao_Paulo"),  # 15 October had no midnight
    ],
)
def test_coarse_data_follow_the_wall_clock(freq, start, zone):
    wall = pd.date_range(start, periods=9, freq=freq)
    stamps = wall.tz_localize(zone, nonexistent="shift_forward")
    for panel in panel_of(stamps[:8]), panel_of(wall[:8], timezone=zone):
        assert series_of(panel) == {"a": list(range(8))}
        assert panel.grid.stamps(panel.ends)[0] == stamps[8]


@pytest.mark.parametrize("order", [1, -1])
def test_a_zone_resolves_the_hour_that_comes_twice(order):
    stamps = pd.date_range("2024-10-27", periods=12, freq="30min", tz="Europe/Berlin")
    times, values = stamps.tz_localize(None).repeat(2)[::order], np.arange(24)[::order]
    ids = ["a", "b"][::order] * 12
    with pytest.raises(ValueError, match=r"several rows for 2024-10-27 02:.*timezone="):
        panel_of(times, values, ids)
    panel = panel_of(times, values, ids, timezone="Europe/Berlin")
    assert series_of(panel) == {"a": list(range(0, 24, 2)), "b": list(range(1, 24, 2))}


def test_a_time_that_the_zone_skipped_is_refused():
    with pytest.raises(ValueError, match=r"row 3 .*skipped"):
        panel_of(pd.date_range("2024-03-31", periods=5, freq="h"), timezone="Europe/Berlin")


@pytest.mark.parametrize("freq", ["min", "h", "D", "MS", "YS"])
@pytest.mark.parametrize("odd", ["9999-01-01", "9999-12-31 23:59:59"])
@pytest.mark.parametrize("zone", [None, "America/New_York"])
def test_a_stamp_in_year_9999_is_refused(freq, odd, zone):
    times = [*pd.date_range("2024", periods=9, freq=freq).astype(str), odd]
    with pytest.raises(ValueError, match=r"row 10 .*9999"):
        panel_of(times, timezone=zone)


def test_a_distant_series_is_refused_only_where_others_would_be_filled_up_to_it():
    times, ids = ["2024-01-01", "2024-01-02", "2024-01-03", "9999-01-01"], list("aaab")
    assert len(panel_of(times, ids=ids).values) == 4
    with pytest.raises(ValueError, match="row 4"):
        panel_of(times, ids=ids, gaps="zero")
    with pytest.raises(ValueError, match="as_of="):
        panel_of(pd.date_range("2024", periods=3, freq="min"), as_of="9000-01-01")


def test_a_horizon_past_the_last_date_is_refused():
    panel = panel_of(["2022-01-01", "2023-01-01"])
    panel.grid.check_horizon(panel.ends, 7976)
    for h in 7977, 10**30:
        with pytest.raises(ValueError, match=r"h=.* last possible date"):
            panel.grid.check_horizon(panel.ends, h)


@pytest.mark.parametrize(
    ("freq", "stray"), [("h", "2024-01-01 03:17"), ("W", "2024-01-16"), ("MS", "2024-03-02")]
)
def test_a_stray_stamp_does_not_make_the_grid_finer(freq, stray):
    with pytest.raises(ValueError, match=r"row 10 .*not on the time grid.*freq="):
        panel_of([*pd.date_range("2024", periods=9, freq=freq), pd.Timestamp(stray)])


@pytest.mark.parametrize(
    ("freq", "shift"), [("W", "1D"), ("W", "3D"), ("h", "30min"), ("MS", "9D")]
)
def test_series_out_of_phase_are_refused(freq, shift):
    stamps = pd.date_range("2024", periods=9, freq=freq)
    with pytest.raises(ValueError, match=r"do not share their times.*freq="):
        panel_of(stamps.append(stamps + pd.Timedelta(shift)), ids=["a"] * 9 + ["b"] * 9)


def test_irregular_times_and_a_single_one_ask_for_a_frequency():
    seconds = np.random.default_rng(0).choice(10**5, 300, replace=False)
    for times in pd.to_datetime(seconds, unit="s"), ["2024-01-01"]:
        with pytest.raises(ValueError, match="freq="):
            panel_of(times)
    assert next_times(panel_of(["2024-01-01"], freq="W")) == ["2024-01-08", "2024-01-15"]


def test_a_given_grid_lines_frames_up_and_refuses_other_stamps():
    old = panel_of(["2024-01-01", "2024-01-02"])
    new = panel_of(["2024-01-03", "2024-01-05"], grid=old.grid)
    assert (new.starts, series_of(new)) == (old.ends, {"a": [0, None, 1]})
    assert old.grid.positions(["2024-01-03"]) == new.starts
    for times, message in [
        (["2024-01-03 12:00"], r"row 1 .*not on the time grid \(daily\)"),
        ([1, 2], "numbers"),
        (["2024-01-03T00:00Z"], "zone"),
    ]:
        with pytest.raises(ValueError, match=message):
            panel_of(times, grid=old.grid)


@pytest.mark.parametrize(
    ("freq", "cycles"), [("h", [24, 168]), ("D", [7]), ("B", [5]), ("MS", [12]), ("QE", [4])]
)
def test_calendar_waves_repeat_with_their_cycle(freq, cycles):
    panel = panel_of(pd.date_range("2024", periods=20, freq=freq))
    waves = panel.grid.calendar(panel.starts + np.arange(400).reshape(2, 200))[0]
    for number, cycle in enumerate(cycles):
        pair = waves[:, 2 * number : 2 * number + 2]
        np.testing.assert_allclose(pair[cycle:], pair[:-cycle], atol=1e-12)
        assert len(np.unique(pair.round(9), axis=0)) == cycle


def test_years_and_numbers_have_no_calendar():
    for times in [1, 2], ["2023-01-01", "2024-01-01"]:
        assert panel_of(times).grid.calendar([[1, 2, 3]]).shape == (1, 3, 0)
    assert panel_of([1, 2]).grid.season is None


def test_a_step_or_an_end_that_would_make_a_vast_panel_is_refused():
    with pytest.raises(ValueError, match=r"94,694,400 steps after .*freq="):
        panel_of(["2020-01-01", "2023-01-01"], freq="s")
    with pytest.raises(ValueError, match=r"as_of=.* steps after the table's last time"):
        panel_of(pd.date_range("2023", periods=200, freq="h"), as_of="2203-01-10")
