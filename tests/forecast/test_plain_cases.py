"""Series whose future is obvious, under the default model."""

import numpy as np
import pytest

import tsengine as te
from tests.forecast.tables import long, quick


def forecast(y, h=7, freq="D", **options):
    return quick(h, steps=60, **options).fit(long({"a": y}, freq)).predict()["forecast"].to_numpy()


STEPS = np.arange(60)


@pytest.mark.parametrize(
    ("y", "freq"),
    [
        (10.0 + 2 * STEPS[:48], "MS"),
        (100.0 + 5 * (STEPS % 12) + 3 * STEPS, "MS"),
        ((100.0 + 5 * (STEPS % 12)) * 1.02**STEPS, "MS"),
        (100 * 1.1 ** STEPS[:42], "YS"),
    ],
    ids=["line", "season on a line", "growing season", "growth"],
)
def test_a_short_exact_trend_goes_on(y, freq):
    assert forecast(y[:-12], 12, freq) == pytest.approx(y[-12:], rel=0.01)


def test_a_forecast_after_a_gap_makes_up_for_it():
    y = 10.0 + np.arange(207)
    assert forecast(np.where(y < 205, y, np.nan)[:200]) == pytest.approx(y[200:], abs=0.1)


def test_one_spike_is_not_repeated_but_a_seasonal_one_is():
    y = 20 + np.random.default_rng(0).standard_normal(100)
    assert forecast(np.where(np.arange(100) == 93, 2000, y)) == pytest.approx([20] * 7, abs=1.5)
    assert forecast(np.where(np.arange(100) % 7 == 2, 2000, y))[0] == pytest.approx(2000, rel=0.05)


def test_zeros_before_a_launch_do_not_make_a_series_intermittent():
    days = np.arange(207)
    y = (20 + 15 * (days % 7)) * (days >= 165)
    assert forecast(y[:200] + (y[:200] > 0) * np.sin(days[:200])) == pytest.approx(y[200:], abs=3)


@pytest.mark.parametrize(
    ("length", "promotions"), [(300, [20, 60, 100, 140, 180, 303]), (30, [3, 11, 12, 25, 31])]
)
def test_a_rare_promotion_is_forecast(length, promotions):
    x = np.isin(np.arange(length + 7), promotions)
    table = long({"a": 50 + 200 * x + np.random.default_rng(0).standard_normal(len(x))}).assign(x=x)
    forecaster = quick(inputs="x", steps=60).fit(table[:length])
    result = forecaster.predict(future=table[length:])
    assert te.metrics.mae(table["y"][length:], result["forecast"]) < 3
