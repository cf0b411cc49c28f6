import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tsengine as te
from tests.data.tables import next_times, panel_of
from tsengine.data import Grid, Table, to_panel


def opening(freq, days, hours=range(24), zone=None, start="2024-03-04", weeks=5):
    end = pd.Timestamp(start) + pd.Timedelta(weeks=weeks)
    stamps = pd.date_range(start, end, freq=freq, tz=zone, inclusive="left")
    return stamps[stamps.day_of_week.isin(days) & stamps.hour.isin(hours)]


@pytest.mark.parametrize("zone", [None, "Europe/Berlin", "America/New_York"])
@pytest.mark.parametrize("start", ["2024-02-12", "2024-03-04", "2024-10-07"])
@pytest.mark.parametrize(
    ("freq", "days", "hours", "season", "week"),
    [
        ("h", range(5), range(9, 17), 8, 40),
        ("30min", range(7), [9, 10, 14, 15], 8, 56),
        ("h", range(6), range(24), 24, 144),
        ("D", range(6), [0], 6, 6),
        ("D", [6, 0, 1, 2, 3], [0], 5, 5),
        ("D", [0, 2, 4], [0], 3, 3),
        ("D", range(4), [0], 4, 4),
    ],
)
def test_closed_times_are_not_on_the_grid(freq, days, hours, season, week, zone, start):
    stamps = opening(freq, days, hours, zone, start, weeks=9)
    panel = panel_of(stamps[: 5 * week].delete(week + 1))
    grid = panel.grid
    assert (grid.season, grid.steps_per_week, panel.filled) == (season, week, 1)
    assert grid.stamps(panel.ends + np.arange(4 * week)).tolist() == stamps[5 * week :].tolist()
    assert Grid.from_json(grid.to_json()) == grid


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York", "Asia/Jerusalem"])
@pytest.mark.parametrize("hours", [range(24), [22, 23, 0, 1], [2, 3, 4]])
def test_the_clocks_may_change_while_it_is_open(zone, hours):
    stamps = opening("30min", [4, 5, 6], hours, zone, "2023-01-02", weeks=104)
    panel = panel_of(stamps[: len(stamps) // 2])
    assert (panel.filled, len(panel.values)) == (0, len(stamps) // 2)
    assert panel.grid.stamps(panel.starts + np.arange(len(stamps))).tolist() == stamps.tolist()


def test_a_short_saturday_makes_the_week_the_season():
    grid = panel_of(opening("h", range(5), range(9, 17)).union(opening("h", [5], [9, 10]))).grid
    assert grid.season == 42
    assert grid.description == "hourly, Monday to Friday 09:00 to 16:00 and Saturday 09:00 to 10:00"


@settings(max_examples=30)
@given(st.sets(st.integers(0, 27), min_size=1), st.integers(-100, 100))
def test_a_time_lies_at_the_last_open_step_before_it(slots, first):
    edges = np.flatnonzero(np.diff(np.isin(range(28), list(slots)), prepend=False, append=False))
    grid = Grid("wall", 6 * 3600 * 10**6, open_slots=edges.reshape(-1, 2).tolist())
    stamps = grid.always_open.stamps(first + np.arange(60))
    positions, exact = grid.locate(stamps)
    assert (exact == np.isin(4 * stamps.day_of_week + stamps.hour // 6, list(slots))).all()
    assert ((grid.stamps(positions) <= stamps) & (stamps < grid.stamps(positions + 1))).all()


def test_nights_show_within_a_week():
    stamps = opening("h", range(4), range(9, 17), weeks=1)
    assert next_times(panel_of(stamps), 1) == ["2024-03-08 09:00:00"]


def test_rows_that_are_absent_by_chance_close_nothing():
    rng, days = np.random.default_rng(0), pd.date_range("2024-01-01", periods=28)
    grids = [panel_of(days[rng.random(28) < 0.6], gaps="missing").grid for _ in range(100)]
    assert sum(bool(grid.open_slots) for grid in grids) <= 2
    assert not panel_of(days[:10].delete(6)).grid.open_slots


@pytest.mark.parametrize("options", [{"freq": "h"}, {"gaps": "zero"}])
def test_an_option_gives_the_full_grid(options):
    panel = panel_of(opening("h", range(5), range(9, 17)), **options)
    assert (next_times(panel, 1), panel.grid.steps_per_week) == (["2024-04-05 17:00:00"], 168)


def test_a_closed_time_is_refused_in_newer_history_and_ignored_in_future_inputs():
    frame = pd.DataFrame({"ds": opening("D", range(6)), "y": 1, "x": 0})
    panel = to_panel(frame, Table(inputs="x"))
    later = pd.DataFrame({"ds": pd.date_range("2024-04-07", periods=9), "y": 1, "x": range(9)})
    assert panel.future_inputs(later, 7).ravel().tolist() == [1, 2, 3, 4, 5, 6, 8]
    with pytest.raises(te.InputError, match=r'row 1 .*Monday to Saturday.*closed.*freq="D"'):
        to_panel(later, panel.table, panel.grid)
    assert next_times(to_panel(frame, Table(as_of="2024-03-31")), 1) == ["2024-04-01"]


@pytest.mark.parametrize(
    ("freq", "steps"), [("h", 168), ("D", 7), ("B", 5), ("W", 1), ("2D", None), ("MS", None)]
)
def test_steps_per_week(freq, steps):
    assert panel_of(pd.date_range("2024", periods=30, freq=freq)).grid.steps_per_week == steps
    assert Grid("integer").steps_per_week is None


def test_a_saved_forecaster_and_a_job_go_on_at_the_next_open_time(tmp_path):
    stamps = opening("h", range(5), range(9, 17), weeks=6)
    frame = pd.DataFrame({"unique_id": "a", "ds": stamps[:200], "y": stamps.hour[:200]})
    te.Forecaster(8, model="seasonal_naive").fit(frame).save(tmp_path / "model")
    frame.to_parquet(tmp_path / "table.parquet")
    te.jobs.rollout(tmp_path / "table.parquet", model="seasonal_naive", h=8, out=tmp_path / "out")
    for result in (
        te.Forecaster.load(tmp_path / "model").predict(frame),
        pd.read_parquet(tmp_path / "out"),
    ):
        assert result["ds"].tolist() == stamps[200:208].tolist()
        assert result["forecast"].tolist() == list(range(9, 17))
