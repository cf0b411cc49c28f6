import numpy as np
import pandas as pd
import torch

import tsengine as te
from tests.forecast.tables import error_on_last_week, long, own_network, quick, shops, statuses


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
