import numpy as np
import pytest

from tests.forecast.tables import forecast_one


def test_one_spike_is_not_repeated_but_a_seasonal_one_is():
    y = 20 + np.random.default_rng(0).standard_normal(100)
    assert forecast_one(np.where(np.arange(100) == 93, 2000, y)) == pytest.approx([20] * 7, abs=1.5)
    assert forecast_one(np.where(np.arange(100) % 7 == 2, 2000, y))[0] == pytest.approx(
        2000, rel=0.05
    )


def test_zeros_before_a_launch_do_not_make_a_series_intermittent():
    days = np.arange(207)
    y = (20 + 15 * (days % 7)) * (days >= 165)
    assert forecast_one(y[:200] + (y[:200] > 0) * np.sin(days[:200])) == pytest.approx(
        y[200:], abs=3
    )
