import pytest
import torch

import tsengine as te
from tests.graphs import features
from tests.graphs.forecasters import random_network
from tests.oracle.network import Oracle
from tests.oracle.rollout import rollout as rollout_by_torch
from tests.parity import assert_parity, by_reference, for_draws, largest, summed_terms
from tests.strategies import DTYPES, fleet_of, random_rollout, some_passes, values
from tsengine.backends.passes import PASSES

pytestmark = pytest.mark.usefixtures("poisoned")
OPTIONS = {"offsets", "origins", "model_index", "ensemble", "future", "bounds", "feedback"}
OPTIONS |= {"paths", "quantiles", "carry", "window"}


@for_draws(150, triton=6, covering={*PASSES, *OPTIONS} | features.OF_FUSING)
def test_every_mix_of_options_end_to_end_in_float64(kernels, rng):
    network, history, steps, options = random_rollout(rng, kernels.size(4, 2), kernels.size(35, 7))
    exact = rollout_by_torch(network, history, steps, **options)
    for build in kernels.variants(some_passes(rng)):
        with build:
            got = te.rollout(network, history, steps, **options)
            assert_parity(got, exact, largest(history) + largest(exact))
    slides = options["state"] == "window" and not options.keys() & {"feedback", "model_index"}
    given = {name for name, value in options.items() if value is not None} | {options["state"]}
    return given | (features.of_passes(network, steps) if slides else set())


@for_draws(30, triton=1)
def test_every_mix_of_options_over_many_tiles(kernels, rng):
    network, history, steps, options = random_rollout(rng, kernels.size(40, 3), kernels.size(7, 3))
    exact = by_reference(te.rollout, network, history, steps, **options)
    for build in kernels.each():
        with build:
            got = te.rollout(network, history, steps, **options)
            assert_parity(got, exact, largest(history) + largest(exact))


@for_draws(50, triton=2, covering={"fold", "stream"})
def test_each_step_on_the_engines_own_earlier_outputs(kernels, rng):
    network, dtype, models = random_network(rng), rng.choice(DTYPES), rng.choice([1, 1, 3])
    fleet, oracle = fleet_of(network, models), Oracle(network)
    count, window, span = kernels.size(40, 2), network.window, network.window + network.future_steps
    advance = fleet.architecture.outputs // len(oracle.targets)
    steps, model_index = kernels.size(20, 2 * advance), torch.arange(count) % models
    of_window = model_index.repeat_interleave(steps // advance)

    timeline = values(rng.getrandbits(31), count, span + steps, network.channels)
    past = list(fleet.architecture.channels_in("past"))
    timeline[:, window:, past] = timeline[:, window - 1 : window, past]
    history = timeline[:, :window].to(dtype)
    options = {"state": "window", "model_index": model_index if models > 1 else None}
    if oracle.known:
        options["future"] = timeline[:, window:, oracle.known].to(dtype)

    def one_pass(windows):
        y = oracle(windows, fleet.weights.to(windows), of_window)
        return (y if y.dim() == 2 else y[:, -1]).reshape(count, steps, -1)

    for build in kernels.variants(some_passes(rng)):
        with build:
            got = te.rollout(fleet.with_weights(fleet.weights.to(dtype)), history, steps, **options)
        timeline[:, window : window + steps, oracle.targets] = got.detach().double()
        windows = timeline[:, :-1].unfold(1, span, advance).mT.flatten(0, 1)
        terms = summed_terms(fleet, windows, of_window if models > 1 else None)
        assert_parity(got, one_pass(windows), terms, one_pass(windows.float()))
    return features.of_passes(fleet, steps)


def test_float32_noise_is_the_references(compiled):
    network = te.Network(1, [te.layers.Last(), te.layers.Dense(1, bias=False)])
    network.layer_weights(1)["weight"].zero_()
    options = {"paths": compiled.size(2000, 20), "noise": 1.0, "seed": 5}
    got = te.rollout(network, torch.zeros(3, 1), 20, **options)
    exact = by_reference(te.rollout, network.double(), torch.zeros(3, 1).double(), 20, **options)
    assert_parity(got, exact, largest(exact))
