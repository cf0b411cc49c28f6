"""A series gets the same bits for any thread count, row order and set of neighbours."""

import pytest
import torch

import tsengine as te
from tests.graphs.forecasters import random_network
from tests.parity import assert_same_bits, each_instruction_set, threads
from tests.strategies import DTYPES, draws, fleet_of, random_fleet, random_input, values
from tsengine import layers

pytestmark = pytest.mark.usefixtures("poisoned")


def test_rollouts():
    for rng in draws("determinism", 60):
        check_rollouts(rng, rng.random() < 0.25, rng.choice(DTYPES), rng.getrandbits(31))


def check_rollouts(rng, carry, dtype, seed):
    count, steps = 120, 19
    network = random_network(rng, carry=carry)
    fleet, model_index = random_fleet(rng, network, count)
    fleet = fleet.to(dtype)
    model_index = torch.arange(count) % len(fleet) if model_index is None else model_index
    history = values(seed, count, network.window + 3, network.channels).to(dtype)
    future = values(seed, count, steps + network.future_steps, network.roles.count("future")).to(
        dtype
    )
    sampling = rng.choice([{}, {"paths": 3, "noise": 0.1, "quantiles": [0.3]}])

    def roll(rows):
        return te.rollout(
            fleet,
            history[rows],
            steps,
            state="carry" if carry else "window",
            model_index=model_index[rows] if len(fleet) > 1 else None,
            future=future[rows] if future.numel() else None,
            seed=rows,
            **sampling,
        )

    shuffled = torch.randperm(count, generator=torch.Generator().manual_seed(seed))
    for instruction_set in each_instruction_set():
        with instruction_set:
            with threads(1):
                whole = roll(torch.arange(count))
            for rows in (shuffled[:1], shuffled[:3], shuffled[:30]):
                assert_same_bits(roll(rows), whole[rows])
            with threads(3):
                assert_same_bits(roll(shuffled), whole[shuffled])


MODELS = {
    # Of sizes such that models lie in lanes, or run one by one.
    **{f"{units} units": [layers.LSTM(units), layers.Last()] for units in (5, 40, 200)},
    "foldable": [layers.Conv1d(8, 2), layers.Flatten(), layers.Dense(20)],
    "streamable": [layers.Conv1d(8, 2, "relu"), layers.Conv1d(8, 2, "relu"), layers.Flatten()],
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_the_same_alone_in_a_fleet_and_in_an_ensemble(isa, name):
    network = te.Network(5, [*MODELS[name], layers.Dense(1)])
    fleet, history = fleet_of(network, 20), torch.randn(20, 5)
    each = te.rollout(fleet, history, 6)
    ensemble = te.rollout(fleet, history, 6, ensemble=True)
    for model in (0, 11, 19):
        alone = te.rollout(fleet[model], history, 6)
        assert_same_bits(ensemble[:, model], alone)
        assert_same_bits(each[model], alone[model])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("window", "units"), [(1, 40), (3, 17), (37, 35), (64, 5), (300, 33)])
def test_one_pass_of_one_series_reads_the_weights_in_place_for_the_same_bits(
    isa, dtype, window, units
):
    chain = [
        layers.Flatten(),
        layers.Dense(units, "relu"),
        layers.Dense(70, "tanh"),
        layers.Dense(1),
    ]
    network, x = te.Network(window, chain, dtype=dtype), torch.randn(40, window, dtype=dtype)
    x.requires_grad_()
    together, alone = network(x), network(x[:1])
    assert_same_bits(alone, together[:1])
    assert_same_bits(*(torch.autograd.grad(y[0], x)[0][0] for y in (alone, together)))


def test_gradients_do_not_depend_on_the_threads():
    for rng in draws("gradients and threads", 25):
        check_gradients(rng, random_network(rng), rng.choice(DTYPES))


def check_gradients(rng, network, dtype):
    fleet, model_index = random_fleet(rng, network, 700)
    x = random_input(rng, network, 700).to(dtype)
    dy = values(0, *fleet.architecture.graph.output_size(700)).to(dtype)
    results = []
    for count in (1, 2, 5):
        with threads(count):
            weights = fleet.weights.to(dtype)
            results.append(torch.ops.tsengine.backward(dy, x, weights, fleet.spec, model_index))
    for dx, dweights in results[1:]:
        assert_same_bits(dx, results[0][0])
        assert_same_bits(dweights, results[0][1])


@pytest.mark.parametrize("own", [1, 3, 100])
def test_a_models_gradient_does_not_depend_on_other_models(isa, own):
    fleet = fleet_of(te.Network(7, [layers.GRU(20), layers.Last(), layers.Dense(1)]), 2)
    x, dy, index = torch.randn(1000, 7, 1), torch.randn(1000, 1), (torch.arange(1000) >= own).long()
    beside, alone = (
        torch.ops.tsengine.backward(dy[rows], x[rows], fleet.weights, fleet.spec, index[rows])[1]
        for rows in (slice(None), slice(own))
    )
    assert_same_bits(beside[0], alone[0])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_single_sequence_has_the_bits_of_a_batch_at_every_width(isa, dtype):
    """Its lanes are units, in blocks of up to eight vectors of which the last overlaps."""
    history = torch.randn(17, 3, dtype=dtype)
    for units in [*range(1, 42), 63, 65, 73, 127, 129, 145]:
        stack = [te.layers.RNN(units), te.layers.Last(), te.layers.Dense(units, "relu")]
        network = te.Network(3, [*stack, te.layers.Dense(1)], dtype=dtype).requires_grad_(False)
        alone, among = te.rollout(network, history[:1], 2), te.rollout(network, history, 2)
        assert torch.equal(alone[0], among[0]), units
