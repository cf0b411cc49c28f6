import numpy as np
import pandas as pd
import pytest

import tsengine as te
from tests.data.tables import panel_of

DAYS = pd.date_range("2023-01-01", periods=400)
SOLD = DAYS[np.random.default_rng(0).random(400) < 0.2]


@pytest.mark.parametrize("freq", [None, "D"])
def test_a_log_of_sales_needs_to_say_what_an_absent_row_is(freq):
    with pytest.raises(te.InputError, match=r'80% of the steps .*gaps="zero".*gaps="missing"'):
        panel_of(SOLD, freq=freq)
    assert panel_of(SOLD, freq=freq, gaps="zero").missing == 0
    assert panel_of(SOLD, freq=freq, gaps="missing").missing > 300


def test_several_sales_on_one_day_do_not_make_up_for_absent_days():
    with pytest.raises(te.InputError, match="80% of the steps"):
        panel_of(SOLD.repeat(5), duplicates="sum")


def test_slow_movers_among_complete_series_need_it_too():
    ids = [*np.repeat(list("abc"), 400), *["slow"] * len(SOLD)]
    with pytest.raises(te.InputError, match=r"in 25% of the series.*gaps="):
        panel_of(DAYS.append([DAYS, DAYS, SOLD]), ids=ids)


def test_a_job_refuses_a_log_of_sales(tmp_path):
    days = [DAYS[::7].union(SOLD[n::4]) for n in range(4)]  # those that all share are weekly
    frames = [pd.DataFrame({"unique_id": n, "ds": own, "y": 1}) for n, own in enumerate(days)]
    pd.concat(frames).to_parquet(path := tmp_path / "log.parquet")
    with pytest.raises(te.InputError, match='gaps="zero"'):
        te.jobs.rollout(path, model="naive", h=1, out=tmp_path / "out")


def test_a_few_absent_rows_or_one_outage_are_missing():
    for times in DAYS.difference(SOLD[::2]), DAYS.delete(range(100, 300)):
        panel = panel_of(times)
        assert panel.missing == panel.lengths - len(times)
    assert panel_of(DAYS[:100].union(SOLD), as_of=DAYS[99]).missing == 0


def test_each_sensor_may_have_an_outage_of_its_own():
    times = [DAYS.delete(range(start, start + 130)) for start in (2, 135, 268)]
    panel = panel_of(times[0].append(times[1:]), ids=np.repeat(list("abc"), 270))
    assert panel.missing.tolist() == [130] * 3


def test_a_shop_that_closes_when_another_opens_needs_to_say_so():
    open_days = DAYS[DAYS.day_of_week < 6]
    times, ids = DAYS.append(open_days), ["a"] * len(DAYS) + ["b"] * len(open_days)
    with pytest.raises(te.InputError, match=r'Sundays have few .* 50% of the series.*gaps="zero"'):
        panel_of(times, ids=ids)
    frame = pd.DataFrame({"unique_id": ids, "ds": times, "y": 5})
    result = te.Forecaster(7, model="seasonal_naive", gaps="zero").fit(frame).predict()
    assert result["forecast"][result["ds"].dt.day_of_week == 6].tolist() == [5, 0]


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_one_late_day_does_not_open_that_hour_in_every_week(zone):
    hours = pd.date_range("2024-03-04", periods=5 * 168, freq="h", tz=zone)
    late = hours.strftime("%m-%d %H") == "03-08 17"
    with pytest.raises(te.InputError, match="Fridays at 17:00 have few rows or none, and"):
        panel_of(hours[late | ((hours.day_of_week < 5) & hours.hour.isin(range(9, 17)))])


@pytest.mark.parametrize(("freq", "steps"), [("D", 35), ("B", 60), ("h", 700)])
def test_rows_that_are_absent_by_chance_are_missing(freq, steps):
    rng, times = np.random.default_rng(0), pd.date_range("2024", periods=steps, freq=freq)
    ids, rows = np.nonzero(rng.random((100, steps)) > 0.12)
    assert panel_of(times[rows], ids=ids).missing.sum() > 0.1 * len(rows)


def test_the_options_for_misaligned_series_serve_their_newer_history_too():
    times, ids = DAYS[:70:7].append(DAYS[1:70:7]), np.repeat(list("ab"), 10)
    with pytest.raises(te.InputError, match='freq="D" and gaps="missing"'):
        panel_of(times, ids=ids)
    frame = pd.DataFrame({"unique_id": ids, "ds": times, "y": 5})
    forecaster = te.Forecaster(1, model="naive", freq="D", gaps="missing").fit(frame)
    assert forecaster.predict(frame).equals(forecaster.predict())


def test_a_forecaster_with_a_frequency_refuses_a_longer_step():
    frame = pd.DataFrame({"ds": DAYS, "y": 5})
    with pytest.raises(te.InputError, match="7 steps apart on the fitted time grid"):
        te.Forecaster(1, model="naive", freq="D").fit(frame).predict(frame[::7])


@pytest.mark.parametrize(
    ("fitted", "newer"),
    [("D", "W"), ("D", "MS"), ("D", "2D"), ("B", "W-FRI"), ("h", "D"), ("MS", "QS")],
)
@pytest.mark.parametrize("options", [{}, {"gaps": "zero"}])
def test_newer_history_at_a_longer_step_is_refused(fitted, newer, options):
    grid = panel_of(pd.date_range("2024", periods=30, freq=fitted)).grid
    times = pd.date_range("2024", periods=12, freq=newer).delete(5)
    with pytest.raises(te.InputError, match="steps apart on the fitted time grid"):
        panel_of(times, grid=grid, **options)
    assert panel_of(times, grid=grid, freq=fitted, gaps="zero").grid == grid


def test_newer_history_may_be_sparse():
    assert panel_of(SOLD[::2], grid=panel_of(DAYS).grid).filled > 300
