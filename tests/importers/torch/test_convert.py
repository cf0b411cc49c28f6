import pytest
import torch
from torch import nn

import tsengine as te
from tests.importers import convolutional, stepwise
from tests.importers.agreement import kinds
from tests.importers.forecasters import Case, Custom, cases
from tsengine import layers
from tsengine.importers import UnsupportedModel
from tsengine.models import MarkovMLP, SalesRNN, SunspotCNN, SymbolRNN, TemperatureMLP

with torch.random.fork_rng([]):
    torch.manual_seed(0)
    CASES = cases() | convolutional.cases() | stepwise.cases()
    CASES |= {
        "sunspot": Case(SunspotCNN(), (4, 1, 6), "Conv1d Conv1d Last Dense Dense", found="BCT"),
        "temperature": Case(TemperatureMLP(), (4, 14), "Last Dense Dense", layout="BC"),
        "markov": Case(MarkovMLP(), (4, 4), "Flatten Dense Dense"),
        "symbol": Case(SymbolRNN(), (4, 9, 1), "RNN Dense"),
        "sales": Case(SalesRNN(), (4, 7, 1), "RNN Last Dense"),
    }

AS_MODULE_TAKES = {
    "BTC": lambda x: x,
    "BCT": lambda x: x.mT,
    "TBC": lambda x: x.transpose(0, 1),
    "BT": lambda x: x[..., 0],
    "BC": lambda x: x[:, 0],
}


def run(case, windows):
    """The original on [batch, window, channels], with the batch first in its result."""
    layout = case.layout or case.found or ("BT" if len(case.shape) == 2 else "BTC")
    y = case.module.eval()(AS_MODULE_TAKES[layout](windows).contiguous())
    y = y[0] if isinstance(y, tuple) else y
    return y.transpose(0, 1) if layout == "TBC" and y.dim() == 3 else y


def loop(case, network, history, steps):
    """A rollout in plain torch, in which other channels than the targets keep their last value."""
    targets = [channel for channel, role in enumerate(network.roles) if role == "target"]
    series = history
    while series.shape[1] < history.shape[1] + steps:
        y = run(case, series[:, -network.window :])
        y = y if network.architecture.graph.output.flat else y[:, -1]
        y = y.reshape(len(series), -1, len(targets))
        rows = series[:, -1:].repeat(1, y.shape[1], 1)
        rows[..., targets] = y
        series = torch.cat([series, rows], dim=1)
    return series[:, history.shape[1] :][:, :steps, targets]


@pytest.mark.filterwarnings("ignore:Using padding=.same.")
@pytest.mark.parametrize("name", CASES)
def test_matches_the_original_in_one_step_and_in_rollout(name):
    case = CASES[name]
    dtype = next(case.module.parameters()).dtype
    example = torch.randn(case.shape, dtype=dtype)
    network = te.from_torch(case.module.train(), example, layout=case.layout, roles=case.roles)
    assert case.kinds in (None, kinds(network))
    assert network.weights.dtype == dtype

    with torch.no_grad():
        x = torch.randn(11, network.window, network.channels, dtype=dtype)
        torch.testing.assert_close(network(x).flatten(1), run(case, x).reshape(11, -1))
        if network.roles is not None:
            history = torch.randn(5, network.window + 2, network.channels, dtype=dtype)
            forecasts = te.rollout(network, history, 4, state="window")
            torch.testing.assert_close(forecasts, loop(case, network, history, 4))


@pytest.mark.filterwarnings("ignore:pooling discards", "ignore:Using padding=.same.")
@pytest.mark.parametrize("steps", [9, 10])
@pytest.mark.parametrize(
    "part",
    [
        nn.MaxPool1d(3, 2, 1),
        nn.MaxPool1d(3, ceil_mode=True),
        nn.MaxPool1d(2, 3, 1, ceil_mode=True),
        nn.AvgPool1d(4, 3, 2),
        nn.AvgPool1d(3, 1, count_include_pad=False, ceil_mode=True),
        nn.Sequential(nn.ZeroPad1d((2, 0)), nn.AvgPool1d(3, 1)),
        nn.Conv1d(2, 3, 4, padding="same", dilation=3),
        nn.Conv1d(2, 3, 2, stride=3, padding=4, dilation=2),
        nn.Sequential(nn.Conv1d(2, 3, 3, stride=2, padding=4), convolutional.chomp(2)),
    ],
    ids=repr,
)
def test_sliding_layers_agree_with_torch(part, steps):
    module, x = Custom(lambda m, x: m.part(x).mT, part=part), torch.randn(5, 2, steps)
    network = te.from_torch(module, x, layout="BCT")
    torch.testing.assert_close(network(x.mT), module(x))


def test_lags_as_the_features_of_one_step():
    module = Custom(
        lambda m, x: m.fc(m.rnn(x)[0]), rnn=nn.GRU(5, 3, batch_first=True), fc=nn.Linear(3, 1)
    )
    network, x = te.from_torch(module, torch.randn(4, 1, 5)), torch.randn(4, 1, 5)
    assert (network.window, network.channels, kinds(network)) == (1, 5, "GRU Dense")
    torch.testing.assert_close(network(x), module(x))


def test_sales_rnn_has_one_bias():
    network = te.from_torch(SalesRNN(), torch.randn(2, 7, 1))
    assert network.layers[0] == layers.RNN(8, "relu", biases=1)
    assert network.weights.shape == (1, 89)


def test_symbols_roll_out_on_a_growing_prefix():
    module = SymbolRNN("gru", num_layers=2, units=8).double()
    for parameter in module.parameters():
        nn.init.normal_(parameter)
    symbols = torch.randint(2, (16, 9, 1)).double()
    network = te.from_torch(module, symbols[:, :4])
    forecasts = te.rollout(network, symbols, 5, state="carry", feedback="argmax")
    for _ in range(5):
        symbols = torch.cat([symbols, module(symbols)[:, -1:].argmax(2, keepdim=True)], dim=1)
    assert forecasts.equal(symbols[:, -5:])


@pytest.mark.parametrize(
    "chain",
    [
        [layers.Conv1d(3, 3, "relu", padding=1, pool=2), layers.Flatten(True), layers.Dense(2)],
        [layers.RNN(3, "relu", biases=1), layers.LSTM(4, biases=0), layers.Dense(2, "tanh")],
        [layers.GRU(3), layers.Mean(), layers.Dense(4)],
    ],
)
def test_to_torch_and_from_torch_round_trip(chain):
    network = te.Network(6, chain, channels=2)
    nn.init.normal_(network.weights, std=0.3)
    again = te.from_torch(network.to_torch(), torch.randn(2, 6, 2))
    assert again.spec == network.spec
    assert again.weights.equal(network.weights)


def test_warns_of_inputs_that_pooling_discards():
    with pytest.warns(UserWarning, match="no effect"):
        module = SunspotCNN(8)
    with pytest.warns(UserWarning, match="newest 1 of the 8"):
        te.from_torch(module, torch.randn(2, 1, 8, dtype=torch.float64))


def test_roles_must_match_the_residual():
    module = Custom(lambda m, x: m.fc(x.flatten(1)) + x[:, -1, 1:2].detach(), fc=nn.Linear(15, 3))
    x = torch.randn(4, 5, 3)
    for roles in (None, ["target", "past", "past"]):
        with pytest.raises(UnsupportedModel, match=r"adds channels \[1, 1, 1\].*targets are \[0"):
            te.from_torch(module, x, roles=roles)
    for roles in (["past", "target", "past"], ["target", "future", "past"]):
        torch.testing.assert_close(te.from_torch(module, x, roles=roles)(x), module(x))


def test_a_convolution_along_each_channels_features_does_not_turn_the_layout():
    def forward(m, x):
        return m.conv(m.fc(x.mT).flatten(0, 1)[:, None]).view(len(x), 2, 3).mT

    module, x = Custom(forward, fc=nn.Linear(6, 4), conv=nn.Conv1d(1, 1, 2)), torch.randn(4, 6, 2)
    torch.testing.assert_close(te.from_torch(module, x)(x), module(x).flatten(1))


def test_rejects_a_forecast_with_time_last():
    module = Custom(lambda m, x: m.fc(x.flatten(1)).view(-1, 2, 3), fc=nn.Linear(10, 6))
    with pytest.raises(UnsupportedModel, match=r"must be \[batch, steps, 2 targets\]"):
        te.from_torch(module, torch.randn(4, 2, 5), layout="BCT")


@pytest.mark.parametrize(
    ("module", "example", "layout", "error", "message"),
    [
        (torch.relu, torch.ones(2, 4), None, TypeError, "module must be a torch.nn.Module"),
        (MarkovMLP(), [[1.0]], None, TypeError, "example must be a torch.Tensor"),
        (MarkovMLP(), torch.ones(2, 4).long(), None, TypeError, "example has dtype torch.int64"),
        (MarkovMLP(), torch.ones(4), None, ValueError, "2 or 3 axes"),
        (MarkovMLP(), torch.ones(0, 4), None, ValueError, "must not be empty"),
        (MarkovMLP(), torch.ones(2, 4), "NCL", ValueError, "layout must be one of"),
        (MarkovMLP(), torch.ones(2, 4), "BTC", ValueError, "has 3 axes"),
        (MarkovMLP(), torch.ones(2, 5), None, ValueError, "fails on an input of shape"),
    ],
)
def test_bad_arguments(module, example, layout, error, message):
    with pytest.raises(error, match=message):
        te.from_torch(module, example, layout=layout)
