import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.forecast.tables import default_forecast, long, noise
from tsengine.forecast.decomposition.cycles import Cycle, local_level

pytestmark = pytest.mark.filterwarnings("ignore:.*too few past errors")


def dated(start, end, freq, values):
    times = pd.date_range(start, end, freq=freq)
    return long({"a": values(times) + 3 * noise(len(times))}, freq, times[0])


@pytest.mark.parametrize(
    ("start", "end", "freq", "h", "is_peak"),
    [
        ("2023-06-13", "2024-01-04", "D", 7, lambda t: t.day == 1),
        ("2023-06-13", "2024-03-04", "D", 7, lambda t: t.is_month_end),
        ("2023-01-02", "2023-10-06", "B", 7, lambda t: t.month != np.roll(t.month, 1)),
        ("2024-01-01", "2024-02-12 11:00", "h", 24, lambda t: (t.day_of_week == 0) & (t.hour == 2)),
        ("2022-02-06", "2024-01-14", "W", 8, lambda t: (t.month == 12) & (abs(t.day - 22) < 4)),
        ("2021-01-31", "2024-01-14", "W", 8, lambda t: np.arange(len(t)) % 52 == 47),
        ("2023-06-01", "2023-12-17", "D", 7, lambda t: np.arange(len(t)) % 10 == 7),
    ],
    ids=["the 1st", "month end", "first weekday", "Monday 02:00", "one Christmas", "52", "10 days"],
)
def test_a_peak_that_repeats_is_forecast(start, end, freq, h, is_peak):
    table = dated(start, end, freq, lambda times: 100 + 150 * is_peak(times))
    forecast, _ = default_forecast(table, h)
    expected = np.where(forecast["y"] > 175, 250, 100)
    assert expected.max() == 250
    assert forecast["forecast"].to_numpy() == pytest.approx(expected, rel=0.08)


def test_december_comes_again_and_a_one_off_does_not():
    def sales(t):
        rush = np.where((t.month == 12) & (t.day < 25), t.day / 24, 0)
        return (100 + 10 * t.day_of_week) * (1 + rush) + 900 * (t == "2022-12-29")

    forecast, forecaster = default_forecast(dated("2020-01-01", "2023-12-31", "D", sales), 28)
    expected = sales(pd.DatetimeIndex(forecast["ds"]))
    assert forecast["forecast"].to_numpy() == pytest.approx(expected, rel=0.1)
    assert "calendar: year" in repr(forecaster)


@pytest.mark.parametrize("end", ["2023-12-14", "2024-01-14"])
def test_a_product_that_sells_only_in_december(end):
    days = pd.date_range("2020-01-01", end)
    sold = np.random.default_rng(0).poisson(50, len(days)) * (days.month == 12)
    forecast, forecaster = default_forecast(long({"a": sold}, start=days[0]), 28)
    december = forecast[forecast["y"] > 0]
    assert december["forecast"].mean() == pytest.approx(50, rel=0.12)
    assert december["width"].min() > 5
    assert forecast.loc[forecast["y"] == 0, "forecast"].max() < 2.5
    assert forecaster.report()["status"].tolist() == ["ok"]


@pytest.mark.parametrize(("freq", "h", "young"), [("D", 28, 100), ("W", 8, 20)])
def test_a_young_series_has_its_peers_december(freq, h, young):
    times = pd.date_range("2021-01-03", "2023-12-31", freq=freq)
    rush = 1 + (times.month == 12) * np.minimum(times.day / 10, 1) * (times.day < 28)
    table = long({n: 100 * rush + 3 * noise(len(times), seed=n) for n in range(4)}, freq, times[0])
    table = table[(table["unique_id"] > 0) | (table["ds"] >= times[-young - h])]
    forecast = default_forecast(table, h, model="linear")[0].query("unique_id == 0")
    assert abs(forecast["forecast"] - 100 * rush[-h:]).mean() < 8  # without them, over 30


def test_a_random_walk_gets_no_calendar():
    table = long({n: 500 + noise(800, seed=n).cumsum() for n in range(3)})
    assert not default_forecast(table, 14, steps=20)[1].fitted.decomposition.cycles


def test_a_second_season_that_is_given_is_forecast_without_dates():
    y = 100 + np.resize(20 * noise(5), 410) + np.resize(20 * noise(33, seed=1), 410) + noise(410)
    table = pd.DataFrame({"unique_id": 0, "ds": range(410), "y": y})
    forecast, _ = default_forecast(table, 10, season_length=[33, 5], model="linear")
    assert abs(forecast["forecast"] - forecast["y"]).mean() < 5  # the second season alone gives 16


def test_each_holiday_has_its_own_effect_on_its_own_day():
    def sales(t):
        memorial = (t.month == 5) & (t.day > 24) & (t.day_of_week == 0)
        return 100 + 80 * memorial - 70 * ((t.month == 7) & (t.day == 4))

    table = dated("2021-01-01", "2024-07-07", "D", sales)
    forecast, forecaster = default_forecast(table, 49, holidays="US")
    expected = sales(pd.DatetimeIndex(forecast["ds"]))
    assert forecast["forecast"].to_numpy() == pytest.approx(expected, abs=12)
    assert forecaster.effects()["holidays"].to_numpy() == pytest.approx(expected - 100, abs=15)


def test_an_event_of_the_users_is_forecast():
    days = pd.date_range("2024-01-01", periods=200)
    fairs = days[[20, 57, 58, 130, 196]]
    table = long({"a": 100 + 60 * days.isin(fairs) + 2 * noise(200)}, start=days[0])
    forecast, _ = default_forecast(table, events={"fair": list(fairs)})
    assert forecast["forecast"].to_numpy() == pytest.approx([100] * 3 + [160] + [100] * 3, abs=5)


@given(st.integers(2, 40), st.integers(1, 30), st.integers(0, 2**31))
def test_a_profile_is_finite_and_depends_on_its_own_row_alone(period, wide, seed):
    generator = np.random.default_rng(seed)
    lengths = generator.integers(1, 61, 4)
    exposure = 1.0 * (generator.random((4, 60)) < 0.9) * (np.arange(60) >= 60 - lengths[:, None])
    values = generator.poisson(generator.choice([0.1, 5], (4, 1)), (4, 60)) * exposure
    phases = generator.integers(-1, period, (4, 65))
    cycle = Cycle("", "steps", period, wide)
    together = cycle.profile(values, exposure, lengths, phases)
    alone = cycle.profile(values[:1], exposure[:1], lengths[:1], phases[:1])
    for whole, first in zip(together, alone, strict=True):
        assert (np.isfinite(whole) & (whole >= 0)).all()
        assert np.array_equal(whole[:1], first)


def test_a_local_level_follows_a_trend_to_both_ends():
    line = np.linspace(100, 120, 80)[None]
    level = local_level(line, np.ones_like(line), np.array([80]), 21, extrapolate=True)
    assert level == pytest.approx(line, rel=0.002)


def test_one_december_of_monthly_sales_comes_again():
    table = dated("2022-06-01", "2024-03-01", "MS", lambda t: 100 + 150 * (t.month == 12))
    forecast, _ = default_forecast(table, 6)
    assert forecast["forecast"].to_numpy() == pytest.approx([100, 100, 250, 100, 100, 100], rel=0.1)


def test_rare_sales_get_no_calendar():
    sold = np.random.default_rng(1).random((100, 314)) < 1 / 150
    forecast, forecaster = default_forecast(long(dict(enumerate(sold))), 14, model="linear")
    assert not forecaster.fitted.decomposition.cycles
    assert forecast["forecast"].max() < 0.2


@pytest.mark.parametrize(
    ("end", "clock", "night"),
    [
        ("2024-03-31", "Europe/Berlin", 0),
        ("2024-10-29", "Europe/Berlin", 20),
        ("2024-04-03", "UTC", 20),
    ],
    ids=["a shop, before a change", "people, after one", "the sun"],
)
def test_a_day_keeps_to_its_own_clock_when_the_zones_changes(end, clock, night):
    hours = pd.date_range(end=f"{end} 23:00", periods=700, freq="h", tz="Europe/Berlin")
    expected = np.where(hours.tz_convert(clock).hour // 8 == 1, 100, night)
    y = expected + 2 * noise(700) * (expected > 0)
    table = pd.DataFrame({"unique_id": 0, "ds": hours, "y": y})
    forecast, _ = default_forecast(table, 24, steps=60, window=24)
    assert forecast["forecast"].to_numpy() == pytest.approx(expected[-24:], abs=8)
