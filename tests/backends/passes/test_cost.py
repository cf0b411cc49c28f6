"""The passes' own work, counted in Python calls so that a busy machine changes nothing."""

import cProfile

import pytest

import tsengine as te
from tests.graphs.features import rollout_program
from tsengine.layers import Concatenate, Conv1d, Dense, Flatten, LayerNorm, Mean, Transpose


def calls(window, layers):
    network = te.Network(window, layers)
    with cProfile.Profile() as profile:
        rollout_program(network, 3)
    return sum(entry.callcount for entry in profile.getstats())


def many_folds(count):
    return [Dense(4), *[LayerNorm(), Dense(4)] * count, Flatten(), Dense(1)]


def wide_join(count):
    branches = [Dense(2, "tanh", inputs="input"), Transpose()] * count
    return [*branches, Concatenate(inputs=list(range(1, 2 * count, 2))), Mean(), Dense(1)]


@pytest.mark.parametrize("layers", [many_folds, wide_join])
def test_it_grows_as_the_number_of_layers(layers):
    assert calls(8, layers(80)) < 4.5 * calls(8, layers(20))


def test_it_does_not_grow_with_the_window():
    layers = [*[Conv1d(2, 2, "tanh")] * 3, Mean(), Dense(1)]
    assert calls(2048, layers) < 1.5 * calls(64, layers)
