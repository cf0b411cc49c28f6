"""A small batch runs the overlapping windows of a recurrent rollout side by side."""

import pytest
import torch
from torch.testing import assert_close

import tsengine as te
from tests.parity import assert_same_bits, by_reference
from tests.strategies import fleet_of, values
from tsengine import layers
from tsengine.backends.triton.rollout import wavefront

pytestmark = pytest.mark.usefixtures("on_triton")


@pytest.fixture
def choose(monkeypatch):
    return lambda wanted: monkeypatch.setattr(wavefront, "is_faster", lambda *_: wanted)


@pytest.mark.parametrize(("window", "steps"), [(17, 2), (3, 11), (4, 4), (2, 35)])
def test_any_window_and_horizon_with_every_option(window, steps, choose, force_tiles, launches):
    force_tiles("plain")
    choose(True)
    listed, roles = (
        [layers.LSTM(2), layers.Last(), layers.Dense(2)],
        ["target", "future", "past", "target"],
    )
    network = fleet_of(te.Network(window, listed, roles=roles, dtype=torch.float64), 1)
    history = values(0, 2 * window + 9, 4)
    options = {"offsets": [0, window + 3, len(history)], "origins": [window, -1], "state": "window"}
    options |= {"future": values(1, 2, steps), "paths": 2, "noise": 0.2, "bounds": (-0.4, 0.6)}
    expected = by_reference(te.rollout, network, history, steps, **options)
    assert_close(te.rollout(network, history, steps, **options), expected, rtol=1e-12, atol=1e-12)
    assert [plan.wavefront.window for plan in launches.plans] == [window]


@pytest.mark.parametrize("cell", [layers.RNN(3), layers.GRU(20), layers.LSTM(33)], ids=str)
def test_it_gives_the_bits_of_a_large_batch(cell, choose, launches):
    network = fleet_of(te.Network(17, [cell, layers.Last(), layers.Dense(1)]), 1)
    history, results = values(0, 3, 17).float(), []
    for wanted in (True, False):
        choose(wanted)
        results.append(te.rollout(network, history, 2, state="window"))
    assert_same_bits(*results)
    assert [bool(plan.wavefront) for plan in launches.plans] == [True, False]


def test_it_is_not_chosen_if_an_unused_layer_would_leave_its_tile_fewer_lanes(choose, launches):
    choose(True)
    listed = [layers.GRU(20), layers.RNN(2, inputs="input"), layers.Last(), layers.Dense(1)]
    te.rollout(fleet_of(te.Network(17, listed), 1), values(0, 1, 17).float(), 2, state="window")
    assert [plan.wavefront for plan in launches.plans] == [None]


def test_it_is_chosen_only_where_it_saves_turns():
    def is_faster(window, steps, sequences):
        return wavefront.is_faster(window, steps, sequences, lanes=64, processors=132)

    assert is_faster(24, 24, 1)
    assert is_faster(24, 24, 2048)
    assert not is_faster(24, 24, 100_000)
    assert not is_faster(24, 1, 1)
    assert not is_faster(96, 96, 1)  # its windows would not fit a tile
