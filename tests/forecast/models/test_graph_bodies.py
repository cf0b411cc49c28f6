import pytest
import torch
from torch import nn

import tsengine as te
from tests.forecast.tables import promotions, quick
from tsengine.forecast.models import graph_bodies
from tsengine.layers import Dense

HORIZON = 3


def assert_same_function(module, x, body, hidden, heads):
    """`hidden` and `heads` are the module's layers, in the order in which the body has them."""
    channels = x.shape[2] if x.dim() == 3 else 1
    network = te.Network(x.shape[1], [*body, Dense(HORIZON)], channels=channels).double()
    weights = [(one.weight.movedim(1, -1), one.bias) for one in hidden]
    weights.append((torch.cat([one.weight for one in heads], 1), sum(one.bias for one in heads)))
    own = filter(None, map(network.layer_weights, range(len(network.layers))))
    with torch.no_grad():
        for views, (weight, bias) in zip(own, weights, strict=True):
            views["weight"][0], views["bias"][0] = weight, bias
        torch.testing.assert_close(network(x), module(x).flatten(1), rtol=1e-12, atol=1e-12)


def normal(*size):
    torch.manual_seed(0)
    return torch.randn(size, dtype=torch.float64)


def weighted(module):
    return [one for one in module.modules() if isinstance(one, nn.Linear | nn.Conv1d)]


@pytest.mark.parametrize("window", [1, 4, 96])
def test_dlinear_is_the_module(window):
    x, module = normal(5, window, 1), te.models.DLinear(window, HORIZON).double()
    assert_same_function(module, x, graph_bodies.dlinear(), [], weighted(module))


@pytest.mark.parametrize(
    ("window", "channels", "blocks"), [(1, 1, 1), (5, 16, 1), (6, 2, 2), (61, 1, 4), (768, 1, 8)]
)
def test_the_tcn_is_the_module_whose_depth_covers_the_window(window, channels, blocks):
    x, module = (
        normal(5, window, channels),
        te.models.TCN(channels, HORIZON, blocks=blocks).double(),
    )
    body = graph_bodies.tcn(window, channels, 16)
    assert_same_function(module, x, body, weighted(module.blocks), [module.head])


@pytest.mark.parametrize(("window", "depth"), [(1, 1), (48, 2)])
def test_nbeats_is_the_module(window, depth):
    x, module = normal(5, window), te.models.NBEATS(window, HORIZON, depth=depth).double()
    hidden = weighted(module.blocks[0])
    for backcast, block in zip(module.backcasts, module.blocks[1:], strict=True):
        hidden += [backcast, *weighted(block)]
    body = graph_bodies.nbeats(window, 0, 64, depth)
    assert_same_function(module, x, body, hidden, module.forecasts)


@pytest.mark.parametrize("per_series", [False, True])
@pytest.mark.parametrize("model", ["dlinear", "tcn", "nbeats"])
def test_each_follows_known_inputs(model, per_series):
    past, future = promotions()
    forecaster = quick(model=model, inputs="promo", per_series=per_series, steps=50).fit(past)
    forecast = forecaster.predict(future=future.drop(columns="y"))["forecast"]
    assert te.metrics.mae(future["y"], forecast) < 2  # a promotion adds 20


def test_nbeats_refuses_a_window_that_is_too_wide_for_a_backcast():
    with pytest.raises(ValueError, match=r"window.*4,?096"):
        quick(model="nbeats", window=5000)
