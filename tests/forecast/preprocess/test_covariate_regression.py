import numpy as np
import pytest

import tsengine as te
from tests.forecast.tables import long, promotions, quick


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
