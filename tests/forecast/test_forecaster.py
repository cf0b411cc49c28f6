import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from utilsforecast.evaluation import evaluate
from utilsforecast.losses import mae
from utilsforecast.plotting import plot_series

import tsengine as te
from tests.forecast.tables import long, of, quick, shops, statuses, weekly_pattern
from tests.parity import threads
from tsengine import layers
from tsengine.data import to_panel
from tsengine.forecast import fitting

NETWORKS = ["mlp", "cnn", "rnn", "gru", "lstm", "linear"]


def error_on_last_week(forecaster, table):
    past = table.groupby("unique_id").head(-7)
    both = forecaster.fit(past).predict().merge(table)
    return te.metrics.mae(both["y"], both["forecast"])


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


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
def test_frames_come_back_in_kind_and_suit_utilsforecast(library):
    table = library(shops(3))
    forecaster = quick(model="mlp").fit(table)
    forecast = forecaster.predict(level=[95, 80])
    ends = ["forecast-lo-95", "forecast-lo-80", "forecast-hi-80", "forecast-hi-95"]
    assert list(forecast.columns) == ["unique_id", "ds", "forecast", *ends]
    backtest = forecaster.backtest(table, 2)
    assert list(backtest.frame().columns) == ["unique_id", "ds", "cutoff", "forecast", "y"]
    for frame in (forecast, forecaster.report(), backtest.scores(), backtest.scores("series")):
        assert type(frame) is type(table)
    by_cutoff = evaluate(backtest.frame(), [mae])["forecast"].to_numpy()
    assert by_cutoff.mean() == pytest.approx(backtest.scores()["mae"][0])
    plt.close(figure := plot_series(table, forecast, level=[80, 95]))
    assert len(figure.axes) >= 3


@pytest.mark.parametrize("per_series", [False, True])
def test_row_order_and_threads_change_nothing(per_series):
    table = shops()
    shuffled = table.sample(frac=1, random_state=0)
    with threads(1):
        expected = quick(per_series=per_series).fit(table).predict(level=80)
    with threads(3):
        got = quick(per_series=per_series).fit(shuffled).predict(level=80)
    assert_frame_equal(got, expected, check_exact=True)
    assert not quick(per_series=per_series, seed=1).fit(table).predict(level=80).equals(expected)


AWKWARD = {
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
def test_awkward_series(options):
    forecaster = quick(**options).fit(long(AWKWARD))
    with pytest.warns(UserWarning, match="1 forecast.* too few past errors"):
        forecast = forecaster.predict(level=80)
    for name in ("T1", "T2", "T11", "tenth", "zeros"):
        assert (forecast[forecast["unique_id"] == name].iloc[:, 2:] == AWKWARD[name][0]).all(
            axis=None
        )
    assert of(forecast, "huge") - 1e9 == pytest.approx(AWKWARD["huge"][:7] - 1e9, abs=0.02)
    assert of(forecast, "two").tolist() == [4] * 7
    assert np.isnan(of(forecast, "blank")).all()
    assert of(forecast, "unfinished", "ds")[0] == np.datetime64("2023-03-02")
    assert of(forecast, "falling", "forecast-lo-80").min() == 0
    expected = dict.fromkeys(["T1", "T2", "T11", "tenth", "zeros"], "constant")
    expected |= {"two": "short", "blank": "empty"}
    assert statuses(forecaster) == dict.fromkeys(AWKWARD, "ok") | expected


def test_negative_forecasts_need_a_negative_past_or_asking():
    table = long({"a": np.arange(60)[::-1], "b": np.arange(-1, 59)[::-1]})
    forecast = quick(steps=100).fit(table).predict()
    assert of(forecast, "a").min() == 0 > of(forecast, "b").max()
    assert of(quick(steps=100, allow_negative=True).fit(table).predict(), "a").min() < 0


def test_a_missing_day_shifts_no_lag():
    table = long({"a": np.resize(np.arange(7), 35)}).drop([10, 30, 31])
    forecaster = quick(model="seasonal_naive").fit(table)
    assert forecaster.predict()["forecast"].tolist() == list(range(7))
    assert forecaster.report()[["missing", "filled", "steps"]].iloc[0].tolist() == [3, 3, 35]


def test_intermittent_series_get_their_mean():
    generator = np.random.default_rng(0)
    table = long({n: generator.poisson(0.3, 100) for n in range(60)})
    forecaster = quick(steps=100).fit(table)
    assert forecaster.predict()["forecast"].mean() == pytest.approx(0.3, rel=0.15)
    assert set(forecaster.report()["point"]) == {"mean"}
    assert quick(steps=100, point="median").fit(table).predict()["forecast"].mean() < 0.1


@pytest.mark.parametrize(("pattern", "season"), [(12, 12), (5, 5), (None, 1)])
def test_a_season_is_found_in_series_without_dates(pattern, season):
    generator = np.random.default_rng(0)
    y = generator.standard_normal(300).cumsum()
    y += np.resize(generator.uniform(-5, 5, pattern), 300) if pattern else 0
    assert quick(model="naive").fit(pd.DataFrame({"y": y})).fitted.periods.season == season


def test_a_season_that_the_series_do_not_follow_is_not_leant_on():
    walks = np.random.default_rng(0).standard_normal((9, 200)).cumsum(axis=1)
    periods = quick(model="naive").fit(long(dict(enumerate(walks)), "W")).fitted.periods
    assert (periods.season, periods.lag) == (52, 1)


def promotions():
    table, generator = shops(8, 127), np.random.default_rng(0)
    table["promo"] = generator.random(len(table)) < 0.2
    table["y"] += 20 * table["promo"]
    table["region"] = np.where(table["unique_id"] < "s3", "north", "south")
    return table.groupby("unique_id").head(-7), table.groupby("unique_id").tail(7)


@pytest.mark.parametrize("model", ["auto", "linear"])
def test_known_inputs_act_on_their_own_day(model):
    past, future = promotions()
    options = {"inputs": "promo", "static": "region", "calendar": True, "steps": 300}
    forecaster = quick(model=model, **options).fit(past)
    forecast = forecaster.predict(future=future.drop(columns="y").sample(frac=1, random_state=0))
    assert te.metrics.mae(future["y"], forecast["forecast"]) < 2.5  # over 6 without them
    with pytest.raises(ValueError, match="s7"):
        forecaster.predict(future=future.iloc[:-1])
    with pytest.raises(ValueError, match=r"future= must give the inputs \(promo\)"):
        forecaster.predict()


def test_a_ready_panel_stands_in_for_its_frame():
    past, future = promotions()
    options = {"model": "linear", "inputs": "promo"}
    by_frame, by_panel = quick(**options).fit(past), quick(**options)
    panel = to_panel(past, by_panel.table)
    known = panel.future_inputs(future, 7)
    got = by_panel.fit(panel).predict(panel, future=known)
    assert_frame_equal(got, by_frame.predict(future=future), check_exact=True)
    assert_frame_equal(by_panel.simulate(panel, future=known), by_frame.simulate(future=future))
    assert_frame_equal(by_panel.cross_validation(panel), by_frame.cross_validation(past))
    with pytest.raises(ValueError, match=r"future= must have the shape \(8, 7, 1\)"):
        by_panel.predict(panel, future=known[1:])
    with pytest.raises(ValueError, match="needs the fitted inputs="):
        by_panel.predict(to_panel(shops(1)), future=known)
    with pytest.raises(ValueError, match="another time grid"):
        by_panel.predict(to_panel(long({"a": range(9)}, "W")))
    with pytest.raises(ValueError, match="as_of= cuts a frame"):
        by_panel.predict(panel, as_of="2023-03-01")


def test_series_join_their_own_networks_by_id():
    table = shops(4)
    forecaster = quick(model="rnn", per_series=True, members=2).fit(table)
    newer = pd.concat([table[table["unique_id"] >= "s2"], long({"a new one": weekly_pattern(30)})])
    before, after = forecaster.predict(), forecaster.predict(newer)
    assert all(np.array_equal(of(before, name), of(after, name)) for name in ("s2", "s3"))
    assert statuses(forecaster) == {"a new one": "unseen", "s2": "ok", "s3": "ok"}
    assert np.array_equal(of(after, "a new one"), weekly_pattern(30)[-7:])


def test_a_series_gets_the_same_networks_whenever_it_is_added():
    table = shops(4)
    whole = quick(model="mlp", per_series=True).fit(table)
    model = quick(model="mlp", per_series=True).fit(table[table["unique_id"] == "s2"]).fitted
    panel = to_panel(table, whole.table)
    forecasts = fitting.fit_new_series(model, panel).forecast(panel, np.arange(4), panel.ends)
    assert np.array_equal(forecasts.point.ravel(), whole.predict()["forecast"])


def explosive():
    network = te.Network(7, [layers.Flatten(), layers.Dense(1)])
    network.weights.data.fill_(1e6)
    return network


def test_a_member_that_runs_away_gives_way_to_the_baseline():
    table = shops(2)
    forecaster = quick(model="linear").fit(table)
    forecaster.fitted.ensembles[0].members[0].network.weights.data.fill_(1e3)
    assert_frame_equal(forecaster.predict(), quick(model="seasonal_naive").fit(table).predict())
    assert set(statuses(forecaster).values()) == {"guarded"}
    assert set(statuses(quick(9, model=explosive(), steps=None).fit(table)).values()) == {"guarded"}


def own_network(**options):
    return te.Network(7, [layers.Flatten(), layers.Dense(8, "relu"), layers.Dense(1)], **options)


def test_a_trained_network_is_neither_rescaled_nor_refitted_unless_asked():
    table = pd.concat([shops(3), long({"too short": [1, 2, 3, 4, 5]})])
    history = torch.tensor(shops(3)["y"].to_numpy(np.float32)).view(3, -1)
    network = te.train(own_network(), history, steps=200, lr=0.01).network
    forecaster = te.Forecaster(7, model=network).fit(table)
    expected = te.rollout(network, history, 7).detach().flatten().numpy()
    assert np.array_equal(forecaster.predict()["forecast"][:21], expected)
    assert statuses(forecaster)["too short"] == "short"
    retrained = quick(model=network, retrain=True).fit(table).predict()["forecast"][:21]
    assert 0 < abs(retrained - expected).max() < 20


def test_an_untrained_network_is_trained():
    network, table = own_network(), shops(20)
    assert error_on_last_week(quick(model=network, steps=500), table) < 1.5
    assert network.untrained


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


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"h": 0}, ValueError, "h= must be at least 1"),
        ({"h": 10**9}, ValueError, "h= is limited to 10,000"),
        ({"h": 7.0}, TypeError, "must be an integer"),
        ({"model": "arima"}, ValueError, "model= must be one of"),
        ({"model": torch.nn.Linear(3, 1)}, TypeError, "from_torch"),
        ({"model": "naive", "members": 3}, ValueError, 'members= does not apply to model="naive"'),
        ({"model": "naive", "inputs": "x"}, ValueError, "do not apply"),
        ({"retrain": True}, ValueError, "retrain= does not apply"),
        ({"point": "mode"}, ValueError, "point= must be one of"),
        ({"model": own_network(), "inputs": "x"}, ValueError, "must have the roles"),
        ({"model": te.stack([explosive()] * 2)}, ValueError, "no ids to join series by"),
        ({"model": explosive(), "per_series": True}, ValueError, "only with retrain=True"),
    ],
)
def test_refused_settings(options, error, message):
    with pytest.raises(error, match=message):
        te.Forecaster(**{"h": 7} | options)


def test_refused_calls():
    forecaster = quick(model="naive")
    with pytest.raises(RuntimeError, match="not fitted yet"):
        forecaster.predict()
    forecaster.fit(shops(1))
    with pytest.raises(ValueError, match=r"level= takes percentages .* got 0\.95"):
        forecaster.predict(level=[0.95])
    with pytest.raises(ValueError, match="has no inputs="):
        forecaster.predict(future=shops(1))
    with pytest.raises(MemoryError):
        forecaster.simulate(paths=10**12)
    with pytest.raises(ValueError, match="past the last possible date"):
        quick(9000, model="naive").fit(long({"a": [1, 2, 3]}, "YS"))
