import pytest
import torch
from hypothesis import strategies as st

import tsengine as te
from tests.parity import assert_parity, by_reference, for_all, largest, summed_terms
from tests.strategies import fleets, networks, rollouts, seeds, values

pytestmark = pytest.mark.usefixtures("poisoned")
dtypes = st.sampled_from([torch.float32, torch.float64])


@for_all(st.data(), examples=200, triton=12)
def test_every_mix_of_options_end_to_end_in_float64(kernels, data):
    network, history, steps, options = data.draw(rollouts(False, kernels.size(40, 3)))
    exact = by_reference(te.rollout, network, history, steps, **options)
    for build in kernels.each():
        with build:
            got = te.rollout(network, history, steps, **options)
            assert_parity(got, exact, largest(history) + largest(exact))


@for_all(networks(), dtypes, seeds, st.data(), examples=80, triton=6)
def test_each_step_on_the_engines_own_earlier_outputs(kernels, network, dtype, seed, data):
    count, window = kernels.size(40, 2), network.window
    fleet, model_index = data.draw(fleets(network, count))
    model_index = torch.arange(count) % len(fleet) if model_index is None else model_index
    roles = fleet.architecture.channels_in
    targets, known = list(roles("target")), list(roles("future"))
    advance = fleet.architecture.outputs // len(targets)
    steps = kernels.size(20, 2 * advance)

    timeline = values(seed, count, window + steps, network.channels)
    past = list(roles("past"))
    timeline[:, window:, past] = timeline[:, window - 1 : window, past]
    options = {"state": "window", "model_index": model_index}
    if known:
        options["future"] = timeline[:, window:, known].to(dtype)

    def one_pass(network, windows):
        y = by_reference(network, windows, model_index.repeat_interleave(steps // advance))
        return (y if y.dim() == 2 else y[:, -1]).reshape(count, steps, -1)

    for build in kernels.each():
        with build:
            got = te.rollout(fleet[:].to(dtype), timeline[:, :window].to(dtype), steps, **options)
        timeline[:, window:, targets] = got.detach().double()
        windows = timeline[:, :-1].unfold(1, window, advance).mT.flatten(0, 1)
        terms = summed_terms(fleet, windows, model_index.repeat_interleave(steps // advance))
        by_torch = one_pass(fleet[:].float(), windows.float())
        assert_parity(got, one_pass(fleet, windows), terms, by_torch)


def test_float32_noise_is_the_references(compiled):
    network = te.Network(1, [te.layers.Last(), te.layers.Dense(1, bias=False)])
    network.layer_weights(1)["weight"].zero_()
    options = {"paths": compiled.size(2000, 20), "noise": 1.0, "seed": 5}
    got = te.rollout(network, torch.zeros(3, 1), 20, **options)
    exact = by_reference(te.rollout, network.double(), torch.zeros(3, 1).double(), 20, **options)
    assert_parity(got, exact, largest(exact))
