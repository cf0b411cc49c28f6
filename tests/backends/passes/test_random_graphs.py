"""Each pass on and off, on graphs that are drawn so that it has something to do."""

import torch

import tsengine as te
from tests.graphs import blocks, features
from tests.graphs.forecasters import random_network
from tests.oracle.rollout import rollout as rollout_by_torch
from tests.parity import assert_parity, assert_same_bits, for_draws, largest
from tests.strategies import DTYPES, draws, fleet_of, random_input, random_rollout, values
from tsengine.backends.passes import PASSES

EXACT = {*PASSES} - {"fold"}


def alone_and_left_out(passes):
    return [passes, *({one} for one in sorted(passes)), *(passes - {one} for one in sorted(passes))]


def check_family(kernels, rng, family):
    """One series has a NaN, which must spread as in torch."""
    network = fleet_of(random_network(rng, normalize=False, family=family), 1)
    count, steps = kernels.size(rng.choice([2, 5, 19]), 2), kernels.size(rng.choice([9, 40]), 9)
    history, options = values(0, count, network.window, network.channels), {"state": "window"}
    history[0].view(-1)[rng.randrange(history[0].numel())] = torch.nan
    if known := network.roles.count("future"):
        options["future"] = values(1, count, steps + network.future_steps, known)
    exact = rollout_by_torch(network, history, steps, **options)
    for build in kernels.variants({*PASSES} - {rng.choice(PASSES)}):
        with build:
            got = te.rollout(network, history, steps, **options)
        assert torch.equal(got.isnan(), exact.isnan())
        finite = exact.nan_to_num()
        assert_parity(got.nan_to_num(), finite, largest(history[1:]) + largest(finite))
    return features.of_passes(network, steps)


@for_draws(60, triton=2, covering=features.OF_STREAMING)
def test_streaming(kernels, rng):
    return check_family(kernels, rng, blocks.STREAMED)


@for_draws(40, triton=2, covering=features.OF_FOLDING)
def test_folding(kernels, rng):
    return check_family(kernels, rng, blocks.FOLDED)


def assert_passes_keep_the_bits(rng, function, *arguments, **options):
    isa = rng.choice(te.instruction_sets())
    with te.backend("cpu", isa=isa, passes=[]):
        expected = function(*arguments, **options)
    for passes in alone_and_left_out(EXACT):
        with te.backend("cpu", isa=isa, passes=passes):
            assert_same_bits(function(*arguments, **options), expected)


def check_forward_bits(rng):
    count = rng.choice([1, 3, 20])
    fleet = fleet_of(random_network(rng), rng.choice([1, count])).to(rng.choice(DTYPES))
    assert_passes_keep_the_bits(rng, fleet, random_input(rng, fleet, count).to(fleet.weights))


def check_rollout_bits(rng):
    network, history, steps, options = random_rollout(rng, most=5)
    network = network.to(rng.choice(DTYPES))
    assert_passes_keep_the_bits(rng, te.rollout, network, history, steps, **options)


def test_only_folding_changes_the_bits_of_a_forward_pass():
    for rng in draws("forward bits", 40):
        check_forward_bits(rng)


def test_only_folding_changes_the_bits_of_a_rollout():
    for rng in draws("rollout bits", 40):
        check_rollout_bits(rng)
