import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tsengine as te
from tests.forecast.tables import default_forecast, long, noise, quick, statuses
from tsengine.forecast.intervals.spread import KNOT_LEVELS, Spread

pytestmark = pytest.mark.filterwarnings("ignore:.*too few past errors")


def coverage(forecast, level):
    bounds = (forecast[f"forecast-{side}-{level}"] for side in ("lo", "hi"))
    return te.metrics.coverage(forecast["y"], *bounds)


@given(st.booleans(), st.integers(0, 2**31))
def test_any_quantiles_give_a_rising_map_with_an_inverse(counts, seed):
    generator = np.random.default_rng(seed)
    quantiles = generator.integers(-3, 4, (3, 4, len(KNOT_LEVELS))).astype(np.float32)
    spread = Spread.of_quantiles(generator.lognormal(size=(3, 4)), quantiles, counts)
    scores = np.sort(3 * generator.standard_normal((9, 3, 4)), axis=0)
    errors = spread.errors(scores)
    assert (np.diff(errors, axis=0) > 0).all()
    assert spread.scores(errors[0]) == pytest.approx(scores[0], abs=1e-3)


@pytest.mark.parametrize("options", [{"steps": 400}, {"per_series": True}], ids=str)
def test_intervals_are_narrow_at_night_and_cover_by_day_too(options):
    hours = pd.date_range("2024-01-01", periods=24 * 30, freq="h")
    level = np.where(hours.hour < 8, 10, 200)
    table = long({n: level * (1 + 0.1 * noise(len(hours), seed=n)) for n in range(12)}, "h")
    forecast, _ = default_forecast(table, 24, window=24, **options)
    night, day = (part for _, part in forecast.groupby(forecast["ds"].dt.hour >= 8))
    assert night["width"].mean() < day["width"].mean() / 8
    assert [coverage(night, 80), coverage(day, 80)] == pytest.approx([80, 80], abs=10)


def test_intervals_cover_with_many_inputs_that_do_nothing():
    inputs = pd.DataFrame(noise(340, 30, seed=1)).add_prefix("x")
    table = long({"a": 100 + noise(340)}).join(inputs)
    forecaster = te.Forecaster(7, inputs=list(inputs), progress=False)
    assert coverage(forecaster.cross_validation(table, 20, level=80), 80) == pytest.approx(
        80, abs=8
    )


def test_quantiles_of_counts_are_skewed_and_their_median_is_not_their_mean():
    table = long(dict(enumerate(np.random.default_rng(0).poisson(0.4, (60, 127)))))
    forecast, _ = default_forecast(table, level=None, quantiles=[0.1, 0.5, 0.85])
    means = forecast.filter(like="forecast").mean().tolist()
    assert means == pytest.approx([0.4, 0, 0, 1], abs=0.3)


def test_rare_sales_lie_within_their_intervals():
    sold = np.random.default_rng(0).random((300, 314)) < 1 / 150
    forecast, _ = default_forecast(long(dict(enumerate(sold))), 14, level=[80, 99.5])
    assert coverage(forecast, 99.5) > 99.3
    assert (forecast["forecast-hi-99.5"] > 0.5).mean() > 0.9
    assert (forecast["forecast-hi-80"] > 0).all()


def test_only_a_series_that_never_changed_has_intervals_of_no_width():
    table = long({"always": [5] * 150, "of late": [4] * 20 + [5] * 130})
    forecast = quick().fit(table).predict(level=80)
    assert (forecast["forecast-hi-80"] > 5).tolist() == [False] * 7 + [True] * 7


def test_a_series_that_never_sold_may_sell_as_its_peers_do(tmp_path):
    table = long({"peer": [0, 0, 6] * 20, "new": [0] * 8, "old": [0] * 60})
    quick(model="ses").fit(table).save(tmp_path / "model")
    forecast = te.Forecaster.load(tmp_path / "model").predict(table, level=95)
    first = forecast.groupby("unique_id").first()
    assert 6 > first.at["new", "forecast-hi-95"] > first.at["old", "forecast-hi-95"] > 0
    assert not first.loc[["new", "old"], ["forecast", "forecast-lo-95"]].any(axis=None)


def test_a_status_says_when_the_floor_acts():
    table = long({"balance": 1030 - 10 * np.arange(100) + noise(100), "low": abs(noise(100))})
    assert statuses(quick().fit(table)) == {"balance": "floored", "low": "ok"}
