"""What the tests of each pass share."""

import torch

import tsengine as te
from tests.graphs.features import rollout_program
from tests.oracle.rollout import rollout as rollout_by_torch
from tests.parity import assert_parity, largest
from tests.strategies import fleet_of, values
from tsengine.layers import Add, Conv1d, Dense, Last

STEPS = 20


def network_of(window, layers, **options):
    return fleet_of(te.Network(window, layers, dtype=torch.float64, **options), 1)


def after(network, *passes, steps=STEPS):
    """The program of a rollout with only these passes."""
    return rollout_program(network, steps, enabled=frozenset(passes))


def kinds(program):
    """Of the stages that compute or copy something."""
    return [stage.layer.kind for stage in program.graph.stages[1:] if not stage.is_view]


def tcn(dilations, kernel=3, width=8):
    blocks = [Conv1d(width, 1)]
    for dilation in dilations:
        blocks += [Conv1d(width, kernel, "relu", "causal", dilation=dilation), Add(inputs=[-2, -1])]
    return [*blocks, Last(), Dense(1)]


def assert_rolls_out_as_torch(network, steps=STEPS):
    history = values(0, 3, network.window, network.channels)
    known, options = network.roles.count("future"), {"state": "window"}
    if known:
        options["future"] = values(1, 3, steps + network.future_steps, known)
    exact = rollout_by_torch(network, history, steps, **options)
    got = te.rollout(network, history, steps, **options)
    assert_parity(got, exact, largest(history) + largest(exact))
