import numpy as np
import pandas as pd
import pytest

from tests.forecast.tables import default_forecast, long, noise
from tsengine.forecast.decomposition.structural_zeros import closed_steps

pytestmark = pytest.mark.filterwarnings("ignore:.*too few past errors")
MONDAY = "2024-01-01"


@pytest.mark.parametrize("options", [{}, {"model": "mlp"}, {"per_series": True}], ids=str)
def test_a_closed_day_is_zero_and_leaves_the_other_days_intervals_alone(options):
    week = np.array([50, 40, 45, 60, 90, 140, 0])
    y = np.resize(week, 189) + 3 * noise(189) * (np.resize(week, 189) > 0)
    forecast, _ = default_forecast(long({"a": y}, start=MONDAY), **options)
    assert forecast["forecast"].to_numpy() == pytest.approx(week, abs=4)
    assert forecast["width"][:6].between(5, 13).all()  # the noise alone gives 7.7
    assert not forecast.filter(like="forecast").iloc[6].any()


def test_a_closed_weekend_does_not_make_a_series_intermittent():
    promo = np.append(np.random.default_rng(0).random(182) < 0.25, [0, 1, 0, 0, 1, 1, 0])
    week = np.resize([100, 90, 95, 110, 140, 0, 0], 189)
    y = (week + 40 * promo + 3 * noise(189)) * (week > 0)
    table = long({"a": y}, start=MONDAY).assign(promo=promo)
    forecast, forecaster = default_forecast(table, inputs="promo")
    assert forecast["forecast"].to_numpy() == pytest.approx([100, 130, 95, 110, 180, 0, 0], abs=4)
    assert forecaster.report()["point"].tolist() == ["median"]


def test_nights_and_weekends_of_hourly_counts_are_zero():
    hours = pd.date_range(MONDAY, periods=40 * 24, freq="h")  # to a Friday night
    rates = 20 * (hours.hour // 8 == 1) * (hours.day_of_week < 5)
    calls = np.random.default_rng(0).poisson(np.append(rates, rates[-168:][:48]))
    forecast, _ = default_forecast(long({"a": calls}, "h", MONDAY), 72, steps=200)
    is_open = forecast["y"] > 0
    assert forecast["forecast"][is_open].to_numpy() == pytest.approx([20] * 8, abs=4)
    assert not forecast["forecast-hi-80"][~is_open].any()


def test_a_flag_closes_a_shop_and_opens_it_on_a_sunday():
    is_open = (np.arange(189) % 7 < 6) & ~np.isin(np.arange(189), [30, 100, 184])
    is_open[-1] = True
    table = long({"a": (500 + 20 * noise(189)) * is_open}, start=MONDAY).assign(open=is_open)
    forecast, _ = default_forecast(table, inputs="open")
    assert forecast["forecast"].to_numpy() == pytest.approx(500 * is_open[-7:], rel=0.06, abs=0)


def test_a_flag_closes_the_shops_and_not_the_web_shop():
    is_open = np.arange(150) % 11 != 3
    expected = np.array([500 * is_open, 50 * is_open, np.full(150, 200)])
    table = long(dict(enumerate(expected * (1 + 0.02 * noise(3, 150)))))
    forecast, _ = default_forecast(table.assign(open=np.tile(is_open, 3)), inputs="open", steps=20)
    assert forecast["forecast"].to_numpy() == pytest.approx(expected[:, -7:].ravel(), rel=0.05)


def test_a_shop_that_was_closed_for_longer_than_its_context_sells_again():
    is_open = np.tile(np.arange(560) % 11 != 3, (3, 1))
    is_open[1:, 100:] = False
    is_open[1, -4:] = True
    table = long(dict(enumerate(500 * is_open * (1 + 0.02 * noise(3, 560)))))
    table["open"] = is_open.ravel()
    forecast, _ = default_forecast(table, inputs="open", model="linear", steps=20)
    expected = 500 * is_open[:, -7:].ravel()
    assert forecast["forecast"].to_numpy() == pytest.approx(expected, rel=0.2, abs=0)


@pytest.mark.parametrize("period", [7, 24, 168])
def test_zeros_by_chance_are_not_structural(period):
    generator = np.random.default_rng(0)
    values = generator.poisson(np.geomspace(0.01, 2, 500)[:, None], (500, 4 * period)) * 1.0
    phases = np.tile(np.arange(period), (500, 5))
    assert closed_steps(values, values >= 0, phases, period).any(axis=1).mean() < 0.005


def test_a_day_that_closed_a_month_ago_is_closed():
    days = np.arange(210)
    y = (50 + 3 * noise(210)) * ((days % 7 < 6) | (days < 175))
    forecast, _ = default_forecast(long({"a": y}), steps=60)
    assert forecast["forecast"].to_numpy() == pytest.approx([50] * 6 + [0], rel=0.1)


def test_a_series_that_is_constant_while_open_is_forecast_exactly():
    forecast, forecaster = default_forecast(long({"a": np.resize([0.1] * 5 + [0, 0], 140)}))
    assert forecast["forecast"].tolist() == forecast["y"].tolist()
    assert not forecast["width"].any()
    assert forecaster.report()["status"].tolist() == ["constant"]
