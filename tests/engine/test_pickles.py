"""Whole modules that version 0.1.0 saved with `torch.save` must still load.

That version ran this file as a script to write them. Never write them again to make a test pass.
"""

from pathlib import Path

import pytest
import torch

import tsengine as te
from tsengine import layers

SAVED = Path(__file__).with_name("pickled_by_0.1.0.pt")


def network():
    """It has every kind of layer but Flatten and Mean, whose module is that of Last."""
    scalings = [layers.Scale(1, 2), layers.Normalize()]
    convolution = [layers.Conv1d(2, 3), layers.MaxPool(2), layers.AvgPool(1)]
    recurrent = [layers.Activate("tanh"), layers.RNN(2), layers.GRU(2), layers.LSTM(2)]
    head = [layers.Last(), layers.Dense(1), layers.Skip(), layers.LinearSkip()]
    inverses = [layers.Denormalize(), layers.Unscale()]
    return te.Network(6, [*scalings, *convolution, *recurrent, *head, *inverses])


def cases():
    yield te.models.MarkovMLP(), torch.rand(3, 4)
    yield te.models.TemperatureMLP(units=2), torch.rand(3, 14).double()
    yield te.models.SunspotCNN(), torch.rand(3, 1, 6).double()
    yield te.models.SalesRNN(), torch.rand(3, 7, 1)
    yield te.models.SymbolRNN("gru", units=2), torch.rand(3, 7, 1)
    yield network(), torch.rand(3, 6)


@pytest.fixture(scope="module")
def saved():
    return torch.load(SAVED, weights_only=False)


@pytest.mark.parametrize("name", [*te.models.__all__, "Network"])
def test_a_module_gives_its_output(saved, name):
    module, x, y = saved[name]
    torch.testing.assert_close(module(x), y)


def test_a_network_keeps_its_initialisation(saved):
    """A renamed field would load, but with its default value."""
    loaded, new = saved["Network"][0], network()
    assert loaded.untrained
    assert loaded.architecture.chain.stages == new.architecture.chain.stages
    assert loaded.repeat(2).weights.equal(new.repeat(2).weights)


if __name__ == "__main__":
    torch.save({type(m).__name__: (m, x, m(x).detach()) for m, x in cases()}, SAVED)
