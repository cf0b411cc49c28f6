"""A few recurrent rollouts run their windows side by side, and get the same bits."""

import pytest
import torch

import tsengine as te
from tests.graphs.forecasters import random_network
from tests.parity import assert_same_bits, each_instruction_set, threads
from tests.strategies import DTYPES, draws, random_rollout
from tsengine import layers
from tsengine.backends import cpu

pytestmark = pytest.mark.usefixtures("poisoned")


def window_by_window(monkeypatch, roll):
    with monkeypatch.context() as patch, te.backend("cpu", isa=te.instruction_set()):
        patch.setattr(cpu, "wavefront_step", lambda *_: None)
        return roll()


def test_any_rollout_has_the_bits_of_one_window_at_a_time(monkeypatch):
    for rng in draws("wavefront", 40):
        network = random_network(rng, carry=True)
        network, history, steps, options = random_rollout(rng, most=3, network=network)
        network = network.to(rng.choice(DTYPES))

        def roll(network=network, history=history, steps=steps, options=options):
            return te.rollout(network, history, steps, **options)

        for instruction_set in each_instruction_set():
            with instruction_set, threads(rng.choice([1, 3])):
                assert_same_bits(roll(), window_by_window(monkeypatch, roll))


@pytest.mark.parametrize(
    ("window", "units", "head", "steps"),
    [(24, 8, 1, 96), (40, 5, 3, 50), (70, 3, 1, 33), (16, 200, 1, 16), (500, 2, 1, 450)],
)
def test_long_windows_wide_layers_and_heads_of_several_steps(
    monkeypatch, isa, window, units, head, steps
):
    network = te.Network(window, [layers.GRU(units), layers.Last(), layers.Dense(head)])
    history = torch.randn(2, window)
    history[1, 0] = torch.nan  # it stays in its own series

    def roll():
        return te.rollout(network, history, steps)

    assert_same_bits(roll(), window_by_window(monkeypatch, roll))
    assert roll()[0].isfinite().all()


def test_a_lone_series_does_run_as_a_wavefront(monkeypatch, isa):
    """Given the step of another cell, it gives that cell's forecasts."""
    relu, tanh = (
        te.Network(24, [layers.RNN(4, name), layers.Last(), layers.Dense(1)])
        for name in ("relu", "tanh")
    )
    history = torch.randn(1, 24)
    expected = te.rollout(tanh, history, 48)
    step = cpu.optimize(tanh.architecture.carry_graph, cpu.Passes(cpu.EPILOGUES), stateful=True)
    monkeypatch.setattr(cpu, "wavefront_step", lambda *_: step)
    assert_same_bits(te.rollout(relu.with_weights(tanh.weights), history, 48), expected)
