"""What each option of `train` means."""

import signal
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import tsengine as te
from tests.parity import threads
from tests.strategies import seeds, values
from tsengine import layers
from tsengine.backends.reference.shuffle import epoch_key, shuffled


@pytest.fixture(params=["reference", "cpu"])
def trainer(request, poisoned):
    with te.backend(request.param):
        yield


def linear(outputs=1, **options):
    return te.Network(3, [layers.Flatten(), layers.Dense(outputs)], dtype=torch.float64, **options)


def assert_same_fit(got, expected):
    assert_close(got.network.weights, expected.network.weights)
    assert_close(got.losses, expected.losses, equal_nan=True)


QUICK = {"epochs": 3, "batch_size": 4, "lr": 0.05}


def test_series_are_their_windows_and_the_network_is_unchanged(trainer):
    network, series = linear(2), values(0, 2, 12)
    before, (x, y) = network.weights.clone(), te.ops.windows(series, 3, horizon=2)
    fit = te.train(network, series, **QUICK)
    assert_same_fit(fit, te.train(network, (x.flatten(0, 1), y.flatten(0, 1)), **QUICK))
    assert torch.equal(network.weights, before)
    assert (fit.losses.shape, fit.validation_losses, repr(fit)) == ((1, 3), None, "Fit(1 trained)")


def test_covariates_are_inputs_and_not_targets(trainer):
    network, series = linear(roles=["past", "target", "future"]), values(0, 1, 12, 3)
    rows = series[0, :-1].unfold(0, 3, 1).mT, series[0, 3:, 1]
    assert_same_fit(te.train(network, series, **QUICK), te.train(network, rows, **QUICK))


@pytest.mark.parametrize("one_hot", [False, True])
def test_a_head_on_every_step_learns_each_next_symbol(trainer, one_hot):
    symbols = torch.randint(3, (10, 6))
    series = (torch.eye(3)[symbols] if one_hot else symbols[..., None]).float()
    network = te.Network(5, [layers.RNN(4), layers.Dense(3)], roles=["target"] * series.shape[2])
    options = QUICK | {"loss": "cross_entropy"}
    expected = te.train(network, (series[:, :-1], symbols[:, 1:]), **options)
    assert_same_fit(te.train(network, series, **options), expected)


def test_a_head_that_sees_later_steps_learns_only_from_the_newest(trainer):
    network, series = te.Network(3, [layers.Conv1d(1, 3, padding=1)]), torch.randn(1, 12)
    x, y = te.ops.windows(series[0], 3)
    assert_same_fit(te.train(network, series, **QUICK), te.train(network, (x, y), **QUICK))


def test_nan_targets_are_skipped_and_nan_inputs_forward_filled(trainer):
    nan = torch.nan
    series = torch.tensor([[1, 2, 3, nan, 5, 6], [nan, nan, 7, 8, nan, 9], [nan] * 6]).double()
    x = torch.tensor([[1, 2, 3], [2, 3, 3], [3, 3, 5], [7, 8, 8]]).double()
    y = torch.tensor([nan, 5, 6, 9]).double()
    assert_same_fit(te.train(linear(), series, **QUICK), te.train(linear(), (x, y), **QUICK))
    assert series.isnan().sum() == 10


def test_trailing_nans_make_no_examples(trainer):
    series, options = values(0, 1, 30), QUICK | {"validation": 0.2}
    padded = torch.cat([series, torch.full_like(series, torch.nan)], dim=1)
    assert_same_fit(te.train(linear(), padded, **options), te.train(linear(), series, **options))


def test_a_model_that_cannot_be_validated_warns():
    with pytest.warns(RuntimeWarning, match="1 of 2 models had too few targets.* first is 1"):
        te.train(linear().repeat(2), values(0, 40), offsets=[0, 32, 40], validation=9, **QUICK)


def test_huge_float32_values_do_not_count_as_divergence(trainer):
    series = 1e9 * (1 + torch.rand(1, 300))
    assert te.train(linear().float(), series, steps=20, clip=1).status == ["trained"]


def test_which_model_gets_which_data(trainer):
    fleet, series = linear().repeat(2), values(0, 3, 12)
    options = QUICK | {"seed": [5, 6]}
    x, y = (part.flatten(0, 1) for part in te.ops.windows(series, 3))
    by_row = torch.tensor([1, 0, 1]).repeat_interleave(9)
    for fit, owned in [
        (te.train(fleet, series[:2], **options), [[0], [1]]),
        (te.train(fleet, series, model_index=[1, 0, 1], **options), [[1], [0, 2]]),
        (te.train(fleet, (x, y), model_index=by_row, **options), [[1], [0, 2]]),
        (te.train(fleet, series, ensemble=True, **options), [[0, 1, 2]] * 2),
        (te.train(fleet, (x, y), ensemble=True, **options), [[0, 1, 2]] * 2),
    ]:
        for model, rows in enumerate(owned):
            alone = te.train(fleet[model], series[rows], seed=5 + model, **QUICK)
            assert_close(fit.network.weights[model], alone.network.weights[0])


def test_members_of_an_ensemble_see_different_batches():
    twins = te.stack([linear(), linear()])
    weights = te.train(twins, values(0, 1, 30), ensemble=True, **QUICK).network.weights
    assert not torch.equal(weights[0], weights[1])


def test_a_loss_curve_in_steps_has_at_most_a_hundred_points(trainer):
    series, options = values(0, 1, 9), {"batch_size": 2, "schedule": "cosine"}
    by_steps = te.train(linear(), series, steps=201, **options)
    assert_same_fit(by_steps, te.train(linear(), series, epochs=67, **options))


@pytest.mark.parametrize("validation", [5, 0.2])
def test_validation_targets_do_not_leak_into_training(trainer, validation):
    network, series = linear(2), values(0, 1, 29)  # 25 examples
    fit = te.train(network, series, validation=validation, **QUICK)
    assert_close(fit.losses, te.train(network, series[:, :-6], **QUICK).losses)
    x, y = (part[0, -5:] for part in te.ops.windows(series, 3, horizon=2))
    assert_close((fit.network(x) - y).square().mean(), fit.validation_losses.min())


def test_each_model_stops_early_and_keeps_its_best_weights(trainer):
    x, index = torch.ones(8, 3).double(), [0] * 4 + [1] * 4
    y = torch.tensor([9, 9, 9, 2, 9, 9, 9, 9]).double()  # the first model passes its tail's best
    fit = te.train(
        linear().repeat(2), (x, y), model_index=index, epochs=12, lr=0.1, validation=1, patience=2
    )
    assert fit.status == ["stopped", "trained"]
    best = int(fit.validation_losses[0].nan_to_num(torch.inf).argmin())
    assert fit.losses[0].isnan().tolist() == [period > best + 2 for period in range(12)]
    assert_close((fit.network[0](x[:1]) - 2).square().sum(), fit.validation_losses[0, best])


def test_a_model_that_fails_is_reported_and_does_not_touch_the_rest(trainer):
    fleet, series = linear().repeat(5), values(0, 5, 12)
    series[1] *= 1e100
    series[2, 3:] = torch.nan
    data, offsets = torch.cat([series[:4].flatten(), series[4, :3]]), [0, 12, 24, 36, 48, 51]
    options = QUICK | {"optimizer": "sgd"}
    with pytest.warns(RuntimeWarning) as caught:
        fit = te.train(fleet, data, offsets=offsets, **options)
    assert [str(warning.message)[:17] for warning in caught] == [
        "1 of 5 models div",
        "2 of 5 models had",
    ]
    assert fit.status == ["trained", "diverged", "no_data", "trained", "no_data"]
    assert fit.network.weights[1].isnan().all()
    assert torch.equal(fit.network.weights[[2, 4]], fleet.weights[[2, 4]])
    expected = te.train(fleet[[0, 3]], series[[0, 3]], **options)
    assert_close(fit.network.weights[[0, 3]], expected.network.weights)


def test_an_accelerated_module_trains_as_its_network():
    module, series = te.models.MarkovMLP(), torch.randn(1, 40)
    expected = te.train(te.from_torch(module, series[:, :4]), series, **QUICK)
    assert_same_fit(te.train(te.accelerate(module, series[:, :4]), series, **QUICK), expected)


@given(st.integers(1, 3000), seeds)
def test_a_shuffle_is_a_permutation(count, seed):
    order = shuffled(epoch_key(torch.tensor(seed), 0), torch.tensor(count), torch.arange(count))
    assert torch.equal(order.sort().values, torch.arange(count))


def test_shuffles_are_uniform_in_positions_and_neighbours():
    epochs, count = 20_000, 50
    keys = epoch_key(torch.tensor(0), torch.arange(epochs)[:, None])
    orders = shuffled(keys, torch.tensor(count), torch.arange(count).expand(epochs, -1))
    places = (orders * count + torch.arange(count)).flatten().bincount()
    pairs = (orders[:, 1:] * count + orders[:, :-1]).flatten().bincount()
    for counts in (places, pairs[pairs > 0]):
        assert (counts / (epochs / count) - 1).abs().max() < 0.3  # six standard deviations


ENDLESS = {"epochs": 10**5, "progress": False}


@pytest.mark.parametrize(
    ("lengths", "batch_size"), [([10**5], 16), ([10**5], None), ([5, 10**5, 5], 16)]
)
def test_an_interrupt_stops_a_run_that_would_take_hours(lengths, batch_size):
    fleet = te.Network(4, [layers.LSTM(32), layers.Last(), layers.Dense(1)]).repeat(len(lengths))
    data, offsets = torch.randn(sum(lengths)), torch.tensor([0, *lengths]).cumsum(0)
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    with pytest.raises(KeyboardInterrupt), threads(3):
        te.train(fleet, data, offsets=offsets, batch_size=batch_size, **ENDLESS)
    signal.signal(signal.SIGALRM, before)
    assert sys.float_info.min / 4 > 0, "denormals are still flushed"


def test_progress_rises_and_its_callback_can_end_the_run(trainer):
    shares = []

    def callback(share):
        shares.append(share)
        if len(shares) == 3:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        te.train(linear(), values(0, 1, 10**5), **ENDLESS | {"progress": callback})
    assert 0 < shares[0] < shares[1] < shares[2] < 1


ROWS = values(0, 5, 3), values(1, 5)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"network": torch.nn.Linear(3, 1)}, TypeError, "from_torch"),
        ({"data": [[0.0] * 9]}, TypeError, "must be a tensor or a NumPy array"),
        ({"data": torch.zeros(2, 9).cfloat()}, TypeError, "must hold real numbers"),
        ({"data": values(0, 1, 2, 9, 1)}, ValueError, r"series must have shape \[series, time\]"),
        ({"data": values(0, 2, 9, 2)}, ValueError, "reads 1 channel"),
        ({"data": values(0, 2, 3)}, ValueError, "no series has the 4 values"),
        ({"data": values(0, 0, 9)}, ValueError, "no series has"),
        ({"data": values(0, 9), "offsets": [0, 4]}, ValueError, "one entry more"),
        ({"data": (ROWS[0], values(0, 4))}, ValueError, r"y must have shape \[5, 1\]"),
        ({"data": (ROWS[0], values(0, 5, 5))}, ValueError, "y must have shape"),
        ({"data": (ROWS[0].log(), ROWS[1])}, ValueError, "row 0 of X has a missing value"),
        ({"data": ROWS, "unroll": 2}, ValueError, "needs series"),
        ({"data": ROWS, "network": linear().repeat(5)}, ValueError, "model_index= or ensemble"),
        ({"network": linear().repeat(3)}, ValueError, "3 models for 2 series"),
        ({"network": linear(channels=2), "data": values(0, 2, 9, 2)}, ValueError, "roles="),
        ({"model_index": [0, 1]}, IndexError, "holds 1"),
        ({"model_index": [0, 0], "ensemble": True}, ValueError, "leave out model_index"),
        ({"epochs": None}, ValueError, "one of epochs= and steps="),
        ({"steps": 5}, ValueError, "exactly one"),
        ({"epochs": 0}, ValueError, "epochs must be at least 1"),
        (
            {"epochs": 2**31 - 1, "network": linear().repeat(99), "ensemble": True},
            MemoryError,
            "curves",
        ),
        ({"batch_size": 2.5}, TypeError, "batch_size must be an integer"),
        ({"lr": float("nan")}, ValueError, "lr must lie in"),
        ({"loss": "l2"}, ValueError, "loss must be one of"),
        ({"loss": "pinball", "quantile": 90}, ValueError, r"quantile must lie in \(0, 1\)"),
        ({"loss": "pinball", "quantile": [0.5, 1]}, ValueError, "quantile must lie in"),
        ({"loss": "pinball", "quantile": []}, ValueError, "each of the network's 1 output"),
        ({"loss": "pinball", "quantile": [0.5], "unroll": 2}, ValueError, "must be one number"),
        ({"loss": "pinball", "quantile": [0.1, 0.9], "network": linear(2)}, ValueError, "on rows"),
        ({"quantile": 0.9}, ValueError, "applies only to loss='pinball'"),
        ({"momentum": 0.9}, ValueError, "applies only to optimizer='sgd'"),
        ({"loss": "cross_entropy", "network": linear(2)}, ValueError, "class numbers from 0 to 1"),
        ({"patience": 3}, ValueError, "give validation="),
        ({"validation": 6}, ValueError, "leaves nothing to train on"),
        ({"validation": 1.5}, ValueError, "a fraction below 1"),
        ({"seed": None}, TypeError, "seed must be an integer"),
        ({"seed": [1, 2]}, ValueError, r"seed must have shape \[1\]"),
    ],
)
def test_invalid_arguments(change, error, message):
    with pytest.raises(error, match=message):
        te.train(**{"network": linear(), "data": values(0, 2, 9), "epochs": 1} | change)


@pytest.mark.parametrize(
    ("place", "table"),
    [(0, [1]), (0, [-1]), (1, [0, 6]), (1, [1, 5]), (1, [0, -1]), (2, [[0, 2]]), (3, [[1, 0]])],
)
def test_the_op_rejects_index_tables_out_of_range(place, table):
    tables = [[0], [0, 5], [[0, 1]], [[0, 0]], [0]]
    tables[place] = table
    x, y, network = ROWS[0][..., None], ROWS[1][:, None, None], linear()
    with pytest.raises((IndexError, ValueError), match="span"):
        torch.ops.tsengine.train(
            x, y, network.weights, network.spec, '{"epochs": 1}', *map(torch.tensor, tables)
        )


def test_several_quantiles_are_learned_in_one_call():
    x, y = torch.zeros(2000, 3), values(0, 2000, 1).float()
    levels = torch.tensor([0.1, 0.5, 0.9])
    network = te.Network(3, [layers.Flatten(), layers.Dense(3)])
    options = {"steps": 300, "batch_size": None, "lr": 0.05, "schedule": "cosine"}
    fit = te.train(network, (x, y.expand(-1, 3)), loss="pinball", quantile=levels, **options)
    torch.testing.assert_close(fit.network(x[:1])[0], y.quantile(levels), atol=0.01, rtol=0)


def test_a_frozen_infinity_is_no_divergence(any_backend):
    ceiling = [layers.Weight(1, frozen=True), layers.Elementwise("clamp_max", inputs=[-2, -1])]
    network = te.Network(3, [layers.Flatten(), layers.Dense(1), *ceiling])
    network.layer_weights(2)["weight"].fill_(torch.inf)
    assert te.train(network, torch.rand(1, 8), epochs=1).status == ["trained"]


@pytest.mark.parametrize(
    "head", [[layers.Dense(1, frozen=True)], [layers.Dense(1), layers.Detach()]]
)
def test_a_network_with_nothing_to_train_is_refused(head):
    network = te.Network(3, [layers.Flatten(), *head])
    with pytest.raises(te.InputError, match="nothing to train"):
        te.train(network, torch.rand(1, 8), epochs=1)
