import numpy as np
import pandas as pd
import pytest
import torch

import tsengine as te
from tests.forecast.tables import (
    as_if_trained,
    error_on_last_week,
    long,
    of,
    own_network,
    promotions,
    quick,
    shops,
    statuses,
    weekly_pattern,
)
from tsengine.layers import Add, Concatenate, Denormalize, Dense, Flatten, Normalize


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


@pytest.mark.parametrize("per_series", [False, True])
def test_a_graph_is_trained_around_its_frozen_layer(per_series):
    body = [Flatten(), Dense(7, "relu", frozen=True), Add(inputs=[0, 1]), Dense(1)]
    network, table = te.Network(7, body), shops()
    forecaster = quick(model=network, per_series=per_series, steps=500)
    assert error_on_last_week(forecaster, table) < 2
    [member] = forecaster.fitted.ensembles[0].members
    assert (member.network.layer_weights(1)["weight"] == network.layer_weights(1)["weight"]).all()


def reading_ahead(outputs, future_steps):
    body = [Flatten(), Flatten(inputs="future"), Concatenate(inputs=[0, 1]), Dense(outputs)]
    return te.Network(7, body, roles=["target", "future"], future_steps=future_steps)


@pytest.mark.parametrize("outputs", [1, 7])
def test_a_trained_network_gets_the_inputs_of_its_future_steps(outputs):
    past, future = promotions()
    history, ahead = (
        torch.tensor(rows[["y", "promo"]].to_numpy(np.float32)).view(8, -1, 2)
        for rows in (past, future)
    )
    network = as_if_trained(reading_ahead(outputs, outputs))
    forecaster = quick(model=network, inputs="promo", steps=None, allow_negative=True).fit(past)
    expected = te.rollout(network, history, 7, future=ahead[..., 1]).flatten().tolist()
    future = future.drop(columns="y")
    assert forecaster.predict(future=future)["forecast"].tolist() == expected
    ending_in_a_gap = past.assign(y=past["y"].mask(past["ds"] == past["ds"].max()))
    assert forecaster.predict(ending_in_a_gap, future=future)["forecast"].notna().all()


@pytest.mark.parametrize(("outputs", "future_steps", "read"), [(1, 3, 9), (4, 4, 8)])
def test_a_network_that_reads_inputs_past_the_horizon_is_refused(outputs, future_steps, read):
    with pytest.raises(ValueError, match=f"h=7 needs them for {read} steps"):
        quick(model=reading_ahead(outputs, future_steps), inputs="promo")


def test_an_untrained_network_is_trained_after_it_was_saved(tmp_path):
    own_network().save(tmp_path / "network")
    assert error_on_last_week(quick(model=te.load(tmp_path / "network"), steps=500), shops()) < 2


@pytest.mark.parametrize("options", [{}, {"retrain": True, "steps": 2}, {"trained_until": "never"}])
def test_an_untrained_import_is_refused_with_a_way_to_train_it(options):
    torch.manual_seed(0)
    network = te.from_torch(torch.nn.Linear(7, 1), torch.zeros(2, 7))
    table = long({"a": weekly_pattern(200, level=500)})
    with pytest.raises(te.InputError, match=r"times those of a naive .* network.repeat\(1\)"):
        te.Forecaster(7, model=network, **options).fit(table)
    assert error_on_last_week(quick(model=network.repeat(1), steps=500), table) < 2


def test_a_float32_network_keeps_the_pattern_of_values_near_a_billion():
    network = te.Network(7, [Normalize(), Flatten(), Dense(1), Denormalize()])
    network.weights.data.zero_()
    network.layer_weights(2)["weight"][..., 0] = 1  # seasonal naive
    pattern = weekly_pattern(70, noise=0)
    forecaster = te.Forecaster(7, model=network).fit(long({"a": 1e9 + pattern, "b": pattern}))
    forecast = forecaster.predict()
    assert of(forecast, "a") - 1e9 == pytest.approx(pattern[:7], abs=1e-4)
    assert np.array_equal(of(forecast, "b"), of(forecaster.predict(long({"b": pattern})), "b"))


def test_past_inputs_are_refused():
    with pytest.raises(te.InputError, match="'visits', which is among past_inputs="):
        quick(model=own_network(), past_inputs="visits")
