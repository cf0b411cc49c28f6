import numpy as np
import pytest

import tsengine as te
from tests.forecast.tables import long, quick, weekly_pattern


def test_scores_equal_the_metrics_for_the_forecast_and_seasonal_naive():
    series = {"a": weekly_pattern(60), "b": weekly_pattern(60, 1, 500, 9), "zeros": np.zeros(60)}
    series["b"][[20, 57]] = np.nan
    backtest = quick(model="linear").backtest(long(series), level=80)
    frame, values = backtest.frame(), np.stack(list(series.values()))
    actual, training = values[:, -7:], values[:, :-7]
    forecasts = {
        "forecast": frame["forecast"].to_numpy().reshape(3, 7),
        "seasonal_naive": training[:, -7:],
    }

    for model, forecast in forecasts.items():
        overall, by_series, by_horizon = (
            backtest.scores(by).set_index("model").loc[[model]]
            for by in (None, "series", "horizon")
        )
        for name in ("mae", "rmse", "mape", "smape", "rmspe", "wape"):
            score = getattr(te.metrics, name)
            for table, axis in ((overall, None), (by_series, 1), (by_horizon, 0)):
                np.testing.assert_allclose(table[name], score(actual, forecast, axis))
        for name in ("mase", "rmsse"):
            np.testing.assert_allclose(
                by_series[name], getattr(te.metrics, name)(actual, forecast, training, 7)
            )
        assert overall["mase_undefined"].tolist() == [1]
        assert by_horizon["horizon"].tolist() == list(range(1, 8))
    covered = te.metrics.coverage(frame["y"], frame["forecast-lo-80"], frame["forecast-hi-80"])
    assert backtest.scores()["coverage-80"][0] == pytest.approx(covered)
