import copy
import warnings

import pytest
import torch

from tsengine.models import (
    NBEATS,
    TCN,
    DLinear,
    MarkovMLP,
    SalesRNN,
    SunspotCNN,
    SymbolRNN,
    TemperatureMLP,
)


def flat(module):
    return torch.cat([parameter.detach().flatten() for parameter in module.parameters()])


@pytest.mark.parametrize("batch", [1, 5])
@pytest.mark.parametrize(
    ("build", "parameters", "dtype", "takes", "gives"),
    [
        (SunspotCNN, 6401, torch.float64, (1, 6), (1,)),
        (TemperatureMLP, 2049, torch.float64, (14,), (1,)),
        (lambda: TemperatureMLP("sigmoid"), 2049, torch.float32, (14,), (1,)),
        (MarkovMLP, 61, torch.float32, (4,), (1,)),
        (SymbolRNN, 4418, torch.float32, (9, 1), (9, 2)),
        (lambda: SymbolRNN("gru"), 12994, torch.float32, (9, 1), (9, 2)),
        (lambda: SymbolRNN("lstm", num_layers=2), 50562, torch.float32, (9, 1), (9, 2)),
        (SalesRNN, 89, torch.float32, (7, 1), (1,)),
        (DLinear, 194, torch.float32, (96, 7), (1, 7)),
        (lambda: DLinear(3, 2, kernel=4), 16, torch.float32, (3, 1), (2, 1)),
        (TCN, 5601, torch.float32, (96, 1), (1,)),
        (lambda: TCN(4, 2, filters=4, blocks=1), 114, torch.float32, (9, 4), (2,)),
        (NBEATS, 28323, torch.float32, (48,), (1,)),
    ],
)
def test_sizes_and_independent_rows(build, parameters, dtype, takes, gives, batch):
    module = build()
    assert (len(flat(module)), flat(module).dtype) == (parameters, dtype)
    x = torch.randn(batch, *takes, dtype=dtype)
    assert module(x).shape == (batch, *gives)
    torch.testing.assert_close(module(x)[-1:], module(x[-1:]))


def test_the_tcn_sees_its_last_61_steps():
    torch.manual_seed(0)
    x = torch.randn(64, 96, 1, requires_grad=True)
    TCN()(x).sum().backward()
    assert x.grad.any(0)[:, 0].tolist() == [False] * 35 + [True] * 61


def test_dlinear_averages_with_the_edge_values_repeated():
    module = DLinear(3, 3, kernel=3).requires_grad_(False)
    for parameter in module.parameters():
        parameter.zero_()
    module.trend.weight.copy_(torch.eye(3))
    assert module(torch.tensor([[[3.0], [6.0], [12.0]]])).flatten().tolist() == [4, 7, 10]


def test_initialisation():
    torch.manual_seed(0)
    assert flat(SunspotCNN()).std() == pytest.approx(0.01, rel=0.05)
    assert flat(TemperatureMLP("relu")).std() == pytest.approx(1, rel=0.05)
    assert 0.5 < MarkovMLP().hidden.weight.abs().max() <= (6 / 14) ** 0.5
    sales = SalesRNN()
    torch.testing.assert_close(sales.rnn.weight_hh_l0 @ sales.rnn.weight_hh_l0.T, torch.eye(8))
    assert not sales.rnn.bias_ih_l0.any()
    assert not sales.head.bias.any()


@pytest.mark.parametrize("window", range(6, 20))
def test_sunspot_warns_just_when_the_newest_input_has_no_effect(window):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        module = SunspotCNN(window)
    x = torch.randn(8, 1, window, dtype=torch.float64, requires_grad=True)
    module(x).sum().backward()
    assert bool(caught) == (not x.grad[..., -1].any())


def test_sales_keeps_one_bias_through_copying_and_training():
    torch.manual_seed(0)
    module = copy.deepcopy(SalesRNN()).double()
    optimiser = torch.optim.SGD(module.parameters(), lr=0.1)
    module(torch.randn(16, 7, 1, dtype=torch.float64)).sum().backward()
    optimiser.step()
    assert module.rnn.bias_ih_l0.any()
    assert not module.rnn.bias_hh_l0.any()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: SunspotCNN(5), "window must be at least 6, got 5"),
        (lambda: TemperatureMLP("tanh"), "activation must be one of"),
        (lambda: NBEATS(blocks=0), "blocks must be at least 1, got 0"),
        (lambda: SymbolRNN("elman"), "cell must be one of"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(ValueError, match=message):
        build()
