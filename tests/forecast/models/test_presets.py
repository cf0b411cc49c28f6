import numpy as np
import pytest

from tests.forecast.tables import error_on_last_week, forecast_one, long, quick, shops

NETWORKS = ["mlp", "cnn", "rnn", "gru", "lstm", "linear", "dlinear", "tcn", "nbeats"]


@pytest.mark.parametrize("model", ["auto", *NETWORKS])
def test_each_model_beats_seasonal_naive_on_a_noisy_season(model):
    table = shops(20)
    baseline = error_on_last_week(quick(model="seasonal_naive"), table)
    assert error_on_last_week(quick(model=model, steps=100), table) < 0.95 * baseline


def test_the_baselines():
    table = long({"a": np.arange(20), "b": [5, 6]})
    assert quick(9, model="naive").fit(table).predict()["forecast"].tolist() == [19] * 9 + [6] * 9
    seasonal = quick(9, model="seasonal_naive").fit(table).predict()["forecast"]
    assert seasonal.tolist() == [*range(13, 20), 13, 14] + [6] * 9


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
def test_a_short_exact_trend_is_extrapolated(y, freq):
    assert forecast_one(y[:-12], 12, freq) == pytest.approx(y[-12:], rel=0.01)


def test_intermittent_series_get_their_mean():
    generator = np.random.default_rng(0)
    table = long({n: generator.poisson(0.3, 100) for n in range(60)})
    forecaster = quick(steps=100).fit(table)
    assert forecaster.predict()["forecast"].mean() == pytest.approx(0.3, rel=0.15)
    assert set(forecaster.report()["point"]) == {"mean"}
    assert quick(steps=100, point="median").fit(table).predict()["forecast"].mean() < 0.1
