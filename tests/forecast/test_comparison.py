import numpy as np
import polars as pl
import pytest

import tsengine as te
from tests.forecast.tables import promotions, quick, shops

pytestmark = pytest.mark.filterwarnings("ignore:.*too few past errors")


def test_each_model_scores_as_it_does_alone():
    table, asked = promotions()[0], {"n_windows": 2, "level": 80, "quantiles": 0.7}
    options = {"linear": {"inputs": "promo"}, "theta": {}}
    result = te.compare(table, list(options), h=7, inputs="promo", steps=20, **asked)
    frame, scores = result.frame(), result.scores().set_index("model")
    assert list(scores.index) == ["linear", "theta", "seasonal_naive"]
    assert result.report()["model"].tolist() == ["linear", "theta"] * 8
    assert len(result.scores("series")) == 3 * 8
    for name, own in options.items():
        alone = quick(model=name, **own).backtest(table, **asked)
        assert scores.loc[name].tolist() == alone.scores().iloc[0, 1:].tolist()
        assert frame[f"{name}-q-70"].equals(alone.frame()["forecast-q-70"])

    y, theta = frame["y"], scores.loc["theta"]
    columns = {"theta-lo-80": 0.1, "theta-hi-80": 0.9, "theta-q-70": 0.7}
    losses = [te.metrics.pinball(y, frame[name], q) for name, q in columns.items()]
    assert theta["bias"] == pytest.approx(te.metrics.bias(y, frame["theta"]))
    assert [theta["pinball"], theta["pinball-70"]] == pytest.approx([np.mean(losses), losses[-1]])


def test_forecasters_keep_their_own_options():
    models = {"blind": quick(model="linear"), "informed": quick(model="linear", inputs="promo")}
    table = pl.from_pandas(promotions()[0])
    scores = te.compare(table, models | {"seasonal_naive": "seasonal_naive"}, h=5).scores()
    assert scores["model"].to_list() == ["blind", "informed", "seasonal_naive"]
    assert scores["mae"][1] < scores["mae"][0]


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        (["ses", "ses"], {}, "each only once"),
        (["ses", "theta"], {"steps": 5}, "ses: steps= does not apply"),
        (["ses", "arima"], {}, "arima: model= must be one of"),
        ({"y": "ses"}, {}, "'y' is reserved"),
        ({"a": quick(3)}, {}, "cannot forecast 7 steps"),
        ({"a": quick()}, {"seed": 1}, "seed= cannot apply"),
        ({"a": "ses", "b": quick(as_of="2023-03-01")}, {}, "read different series"),
    ],
)
def test_bad_comparisons(models, options, message):
    with pytest.raises(te.InputError, match=message):
        te.compare(shops(2), models, h=7, **options)
