import numpy as np
import pandas as pd
import pytest

import tsengine as te
from tests.forecast.tables import default_forecast, long, noise, promotions, quick

pytestmark = pytest.mark.filterwarnings("ignore:.*too few past errors")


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


@pytest.mark.parametrize(
    ("length", "promotions"), [(300, [20, 60, 100, 140, 180, 303]), (30, [3, 11, 12, 25, 31])]
)
def test_a_rare_promotion_is_forecast(length, promotions):
    x = np.isin(np.arange(length + 7), promotions)
    table = long({"a": 50 + 200 * x + np.random.default_rng(0).standard_normal(len(x))}).assign(x=x)
    forecaster = quick(inputs="x", steps=60).fit(table[:length])
    result = forecaster.predict(future=table[length:])
    assert te.metrics.mae(table["y"][length:], result["forecast"]) < 3


def priced(count=12, length=110, elasticity=-2.6):
    """Weekly sales of very different sizes."""
    generator = np.random.default_rng(0)
    price = np.where(generator.random((count, length)) < 0.3, 2.0, 3.0) + 0.1 * noise(count, length)
    sizes = np.geomspace(100, 1e5, count)[:, None]
    y = sizes * (price / 3) ** elasticity * np.exp(0.15 * noise(count, length, seed=1))
    return long(dict(enumerate(y)), "W").assign(price=price.ravel())


@pytest.fixture(scope="module")
def prices():
    table = priced()
    return default_forecast(table, 8, inputs="price")[1], table.groupby("unique_id").tail(8)


def test_a_price_acts_as_an_elasticity_and_widens_the_interval_with_the_sales(prices):
    forecaster, ahead = prices
    low, usual, high = (
        forecaster.predict(future=ahead.assign(price=price), level=80) for price in (2, 3, 3.6)
    )
    assert (high["forecast"] / usual["forecast"]).to_numpy() == pytest.approx(1.2**-2.6, abs=0.06)
    widths = [one["forecast-hi-80"] - one["forecast-lo-80"] for one in (low, usual)]
    assert (widths[0] > 2 * widths[1]).all()


def test_a_new_series_borrows_its_neighbours_response(prices):
    forecaster, ahead = prices
    new = long({0: 70 + noise(10)}, "W", ahead["ds"].min() - pd.Timedelta(weeks=10)).assign(price=3)
    forecast = forecaster.predict(new, future=ahead.assign(price=2))
    assert forecast["forecast"].to_numpy() == pytest.approx(70 * 1.5**2.6, rel=0.15)


def test_effects_add_up_to_the_forecast(prices):
    forecaster, ahead = prices
    effects = forecaster.effects(future=ahead)
    assert list(effects) == ["unique_id", "ds", "forecast", "baseline", "price"]
    assert effects["forecast"].equals(forecaster.predict(future=ahead)["forecast"])
    assert (effects["baseline"] + effects["price"]).to_numpy() == pytest.approx(effects["forecast"])
    assert (effects["price"] > effects["baseline"] / 2).tolist() == (ahead["price"] < 2.5).tolist()


def test_each_series_departs_from_the_shared_effect():
    promo, lifts = np.random.default_rng(0).random((6, 157)) < 0.3, np.linspace(0, 1, 6)[:, None]
    expected = 100 * (1 + lifts * promo)
    table = long(dict(enumerate(expected + 2 * noise(6, 157)))).assign(promo=promo.ravel())
    forecast, _ = default_forecast(table, inputs="promo")
    assert forecast["forecast"].to_numpy() == pytest.approx(expected[:, -7:].ravel(), abs=4)


def test_inputs_that_move_together_share_their_effect():
    promo = np.random.default_rng(0).random(189) < 0.3
    expected = 100 + 5 * (np.arange(189) % 7) + 30 * promo
    table = long({"a": expected + 3 * noise(189)}).assign(promo=promo, price=5.0 - promo)
    forecast, forecaster = default_forecast(table, inputs=["promo", "price"])
    assert forecast["forecast"].to_numpy() == pytest.approx(expected[-7:], abs=3.5)
    effects = forecaster.effects(future=table[-7:])
    assert (effects["promo"] + effects["price"]).to_numpy() == pytest.approx(30 * promo[-7:], abs=3)


@pytest.mark.parametrize("seen", [19.8, 19.9])
def test_a_price_that_was_never_seen_has_no_known_effect(seen):
    price = np.where(np.isin(np.arange(189), [40, 41, 90]), seen, 19.9)
    y = 100 + 3 * noise(189) - 3 * (price < 19.9)
    price[-7:] = 25.9
    forecast, forecaster = default_forecast(long({"a": y}).assign(price=price), inputs="price")
    assert forecast["forecast"].to_numpy() == pytest.approx(100, abs=3)
    assert forecaster.report()["status"].tolist() == ["extrapolated"]


def test_a_rare_discount_acts_in_proportion():
    x = np.zeros(1007)
    x[[100, 300, 520, 700, 900, 1002, 1005]] = 40, 20, 50, 40, 30, 30, 50
    forecast, _ = default_forecast(long({"a": 100 + 10 * x + noise(1007)}).assign(x=x), inputs="x")
    assert forecast["forecast"].to_numpy() == pytest.approx(100 + 10 * x[-7:], rel=0.03)


def test_a_large_series_does_not_hide_a_small_ones_input():
    x = (50 + 10 * noise(2, 207)) * [[1], [1000]]
    y = 2 * x + noise(2, 207, seed=1) * [[1], [1000]]
    forecast, _ = default_forecast(long(dict(enumerate(y))).assign(x=x.ravel()), inputs="x")
    assert forecast["forecast"][:7].to_numpy() == pytest.approx(2 * x[0, -7:], abs=1)


def test_a_series_of_both_signs_has_an_additive_effect_beside_multiplicative_ones():
    promo = np.random.default_rng(0).random((4, 157)) < 0.3
    expected = np.geomspace(10, 1e4, 4)[:, None] * (1 + promo)
    expected[1] = 80 * promo[1] - 50
    y = expected * (1 + 0.02 * noise(4, 157))
    table = long(dict(enumerate(y))).assign(promo=promo.ravel())
    forecast, forecaster = default_forecast(table, inputs="promo", steps=20)
    assert forecast["forecast"].to_numpy() == pytest.approx(expected[:, -7:].ravel(), rel=0.05)
    assert "multiplicative" in repr(forecaster)


def test_slow_movers_sell_more_in_a_promotion():
    generator = np.random.default_rng(0)
    promo = generator.random((30, 207)) < 0.1
    table = long(dict(enumerate(generator.poisson(0.5 + 2.5 * promo)))).assign(promo=promo.ravel())
    by_promo = default_forecast(table, inputs="promo")[0].groupby("promo")
    assert by_promo["forecast"].mean().tolist() == pytest.approx([0.5, 3], rel=0.15)
    assert by_promo["forecast-hi-80"].mean().tolist() == pytest.approx([1.4, 5.3], abs=1)


def test_each_category_of_an_input_has_its_effect():
    weather = np.random.default_rng(0).choice(["sun", "rain", "snow"], 207)
    expected = pd.Series(weather).map({"sun": 130, "rain": 100, "snow": 60}).to_numpy()
    table = long({"a": expected + 2 * noise(207)}).assign(weather=weather)
    forecast, forecaster = default_forecast(table, inputs="weather")
    assert forecast["forecast"].to_numpy() == pytest.approx(expected[-7:], abs=3)
    assert forecaster.effects(future=table[-7:])["baseline"].std() < 3


def test_a_past_input_leads_the_forecast_and_its_future_is_never_read():
    visits = 10 * noise(4, 410)
    y = 100 + 3 * visits[:, :-3] + noise(4, 407, seed=1)
    table = long(dict(enumerate(y))).assign(visits=visits[:, 3:].ravel())
    forecaster = te.Forecaster(7, past_inputs="visits", progress=False)
    backtest = forecaster.backtest(table, 8)
    errors = backtest.scores(by="horizon").query("model == 'forecast'")["mae"].to_numpy()
    assert errors[:3].mean() < 8  # without the input, 24
    assert errors[3:].mean() == pytest.approx(24, rel=0.25)


def test_too_many_inputs_are_refused():
    inputs = pd.DataFrame(noise(600, 500)).add_prefix("x")
    with pytest.raises(ValueError, match="limited to 128 columns, got 500"):
        quick(inputs=list(inputs)).fit(long({"a": noise(600)}).join(inputs))


@pytest.mark.parametrize(
    ("history", "new"),
    [([0], 1), (["sun", "rain", "rain"], "snow"), ([0, 0, 0, 0, 0, 1, 0], 1)],
    ids=["a flag that was never on", "a new category", "an offer that never left its weekday"],
)
def test_an_effect_that_the_history_cannot_show_has_a_status_and_a_wide_interval(history, new):
    x = [*history * 140][:140]
    x[-5] = new
    table = long({"a": 100 + 3 * noise(140)}).assign(x=x)
    forecast, forecaster = default_forecast(table, inputs="x", steps=20)
    assert forecaster.report()["status"].tolist() == ["extrapolated"]
    assert (forecast["width"] > 40).tolist() == [False, False, True, False, False, False, False]
