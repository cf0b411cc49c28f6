import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import tsengine as te
from tests.forecast.tables import (
    as_if_trained,
    long,
    of,
    own_network,
    promotions,
    quick,
    shops,
    statuses,
    weekly_pattern,
)
from tsengine.forecast.fitted_model import FittedModel

EDGE_CASES = {
    "T1": [1] * 60,
    "T2": [2] * 60,
    "T11": [11] * 60,
    "tenth": [0.1] * 60,
    "zeros": [0] * 60,
    "huge": 1e9 + np.resize([0, 1, 2, 3, 2, 1, -9], 63) / 64,
    "two": [3, 4],
    "blank": [np.nan] * 9,
    "unfinished": [*weekly_pattern(59), np.nan],
    "falling": np.arange(60)[::-1],
    "usual": weekly_pattern(60),
}


@pytest.mark.parametrize("options", [{}, {"model": "gru"}, {"per_series": True}], ids=str)
def test_edge_cases(options):
    forecaster = quick(**options).fit(long(EDGE_CASES))
    with pytest.warns(UserWarning, match="1 forecast.* too few past errors"):
        forecast = forecaster.predict(level=80)
    for name in ("T1", "T2", "T11", "tenth"):
        assert (forecast[forecast["unique_id"] == name].iloc[:, 2:] == EDGE_CASES[name][0]).all(
            axis=None
        )
    assert of(forecast, "huge") - 1e9 == pytest.approx(EDGE_CASES["huge"][:7] - 1e9, abs=0.02)
    assert not of(forecast, "zeros").any()
    assert of(forecast, "two").tolist() == [4] * 7
    assert np.isnan(of(forecast, "blank")).all()
    assert of(forecast, "unfinished", "ds")[0] == np.datetime64("2023-03-02")
    assert of(forecast, "falling", "forecast-lo-80").min() == 0
    expected = dict.fromkeys(["T1", "T2", "T11", "tenth", "zeros"], "constant")
    expected |= {"two": "short", "blank": "empty", "falling": "floored"}
    assert statuses(forecaster) == dict.fromkeys(EDGE_CASES, "ok") | expected


def test_negative_forecasts_need_a_negative_history_or_allow_negative():
    table = long({"a": np.arange(60)[::-1], "b": np.arange(-1, 59)[::-1]})
    forecast = quick(steps=100).fit(table).predict()
    assert of(forecast, "a").min() == 0 > of(forecast, "b").max()
    assert of(quick(steps=100, allow_negative=True).fit(table).predict(), "a").min() < 0


@pytest.mark.filterwarnings("ignore:.*too few past errors")
@settings(max_examples=40)
@given(
    st.lists(st.integers(1, 70), min_size=1, max_size=4),
    st.sampled_from(["auto", "cnn", "seasonal_naive"]),
    st.sampled_from([1, 3, 30]),
    st.sampled_from([1e-30, 1, 1e30]),
    st.sampled_from(["D", "MS", "YS"]),
    st.integers(0, 2**31),
)
def test_any_table_gets_ordered_finite_forecasts_row_by_row(lengths, model, h, unit, freq, seed):
    generator = np.random.default_rng(seed)
    series = {}
    for name, length in enumerate(lengths):
        y = unit * generator.choice([0, 1, 5, -1 if name else 9], length) ** generator.integers(
            1, 9
        )
        series[name] = np.where(
            (generator.random(length) < 0.2) & (np.arange(length) > 0), np.nan, y
        )
    table = long(series, freq)
    forecaster = quick(h, model=model, freq=freq, **{"steps": 2} if model == "auto" else {}).fit(
        table
    )
    forecast = forecaster.predict(level=[50, 99])
    ordered = forecast.iloc[:, [3, 4, 2, 5, 6]].to_numpy()
    assert ordered.shape == (h * len(lengths), 5)
    assert np.isfinite(ordered).all()
    assert (np.diff(ordered) >= 0).all()
    assert ordered[:h].min() >= 0
    alone = forecaster.predict(table[table["unique_id"] == 0], level=[50, 99])
    assert_frame_equal(alone, forecast[:h], check_exact=True)


@pytest.mark.filterwarnings("ignore:.*too few past errors")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_fast_path_gives_the_bits_and_report_of_the_general_path(dtype, monkeypatch):
    network = as_if_trained(own_network(dtype=dtype))
    table = long(EDGE_CASES | {"overflows": 1e39 * weekly_pattern(60)})
    forecaster = te.Forecaster(7, model=network, trained_until="never").fit(table)
    general, report = forecaster.predict(level=80), forecaster.report()

    seen, forecast = [], FittedModel.forecast

    def watched(model, panel, series, *rest, **options):
        seen.extend(panel.labels[series])
        return forecast(model, panel, series, *rest, **options)

    monkeypatch.setattr(FittedModel, "forecast", watched)
    assert_frame_equal(forecaster.predict(), general.iloc[:, :3], check_exact=True)
    assert_frame_equal(forecaster.report(), report, check_exact=True)
    assert set(seen) == {"two", "blank", "unfinished", *["overflows"] * (dtype == torch.float32)}


def test_quantiles_are_the_bounds_of_the_intervals():
    forecaster = quick(model="theta").fit(shops())
    forecast = forecaster.predict(level=80, quantiles=[0.9, 0.1, 0.5, 0.025])
    names = [f"forecast-q-{percent}" for percent in (2.5, 10, 50, 90)]
    assert list(forecast)[-4:] == names
    assert (np.diff(forecast[names]) > 0).all()
    bounds = forecast[["forecast-lo-80", "forecast-hi-80"]]
    np.testing.assert_allclose(forecast[names[1::2]], bounds)
    with pytest.warns(UserWarning, match="too few past errors"):
        forecaster.predict(quantiles=0.99999)
    with pytest.raises(te.InputError, match="fractions between them"):
        forecaster.predict(quantiles=1)


def test_a_status_is_about_the_steps_that_were_asked_for():
    table = long({"a": 1030 - 10 * np.arange(100)})
    forecaster = quick(model="drift").fit(table)
    assert statuses(forecaster) == {"a": "floored"}
    forecaster.predict(h=3)
    assert statuses(forecaster) == {"a": "ok"}


def test_a_shorter_horizon_needs_only_its_own_inputs():
    past, future = promotions()
    forecaster = quick(model="linear", inputs="promo").fit(past)
    first = future.groupby("unique_id").head(3).drop(columns="y")
    held = future.assign(promo=first["promo"].astype(float).reindex(future.index).ffill())
    whole = forecaster.predict(level=50, quantiles=0.7, future=held.drop(columns="y"))
    short = forecaster.predict(h=3, level=50, quantiles=0.7, future=first)
    assert_frame_equal(short, whole.groupby("unique_id").head(3).reset_index(drop=True))
    assert len(forecaster.simulate(h=3, paths=2, future=first)) == 2 * len(short)
    with pytest.raises(te.InputError, match="must hold finite numbers"):
        forecaster.predict(h=3, future=np.full((8, 3, 1), np.nan))
    with pytest.raises(te.InputError, match="fitted for h=7, and cannot forecast 8"):
        forecaster.predict(h=8, future=first)
