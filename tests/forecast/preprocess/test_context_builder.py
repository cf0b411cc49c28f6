import numpy as np
import pytest

from tests.forecast.tables import forecast_one, long, quick


def test_a_missing_day_shifts_no_lag():
    table = long({"a": np.resize(np.arange(7), 35)}).drop([10, 30, 31])
    forecaster = quick(model="seasonal_naive").fit(table)
    assert forecaster.predict()["forecast"].tolist() == list(range(7))
    assert forecaster.report()[["missing", "filled", "steps"]].iloc[0].tolist() == [3, 3, 35]


def test_a_forecast_after_a_trailing_gap_starts_at_the_right_step():
    y = 10.0 + np.arange(207)
    assert forecast_one(np.where(y < 205, y, np.nan)[:200]) == pytest.approx(y[200:], abs=0.1)
