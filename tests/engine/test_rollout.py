"""What each option means, against loops written out by hand."""

import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import tsengine as te
from tests.oracle.network import Oracle
from tsengine import layers

pytestmark = pytest.mark.usefixtures("any_backend")


def forecaster(outputs=1, every_step=False, **options):
    chain = [layers.RNN(5), *([] if every_step else [layers.Last()]), layers.Dense(outputs)]
    return te.Network(4, chain, **options).requires_grad_(False)


def loop(network, history, steps, keep=4, change=lambda y: y):
    """`keep` values are read at each step; with None, the whole growing history."""
    oracle, start = Oracle(network), history.shape[1]
    while history.shape[1] < start + steps:
        window = history if keep is None else history[:, -keep:]
        y = oracle(window[..., None], network.weights)
        history = torch.cat([history, change(y if y.dim() == 2 else y[:, -1])], dim=1)
    return history[:, start : start + steps]


@pytest.mark.parametrize("outputs", [1, 3])
def test_a_head_that_gives_m_steps_advances_m(outputs):
    network, history = forecaster(outputs), torch.randn(3, 9)
    assert_close(te.rollout(network, history, 35), loop(network, history, 35))


@pytest.mark.parametrize("outputs", [1, 3])
def test_a_carried_state_is_that_of_the_growing_history(outputs):
    network, history = forecaster(outputs), torch.randn(3, 9)
    carried = te.rollout(network, history, 20, state="carry")
    assert_close(carried, loop(network, history, 20, keep=None))
    assert not torch.allclose(carried, te.rollout(network, history, 20))
    assert te.rollout(network, history[:, :1], 2, state="carry").shape == (3, 2)


@pytest.mark.parametrize("state", ["window", "carry"])
def test_origin_t_sees_the_history_before_t(state):
    network, history, origins = forecaster(), torch.randn(3, 30), [30, 4, -2, 17, 17]
    expected = [te.rollout(network, history[:, :t], 5, state=state) for t in origins]
    got = te.rollout(network, history, 5, origins=origins, state=state)
    assert_close(got, torch.stack(expected, dim=1))


@pytest.mark.parametrize("state", ["window", "carry"])
def test_ragged_series_each_continue_from_their_own_end(any_backend, state):
    longest = any_backend.size(300, 20)
    network, series = forecaster(), [torch.randn(length) for length in (9, 4, longest)]
    got = te.rollout(network, torch.cat(series), 5, offsets=[0, 9, 13, 13 + longest], state=state)
    assert_close(got, torch.cat([te.rollout(network, s[None], 5, state=state) for s in series]))


def test_which_model_runs():
    fleet, history = forecaster().repeat(3), torch.randn(3, 4)
    table = torch.stack([loop(network, history, 5) for network in fleet], dim=1)
    assert_close(te.rollout(fleet, history, 5, ensemble=True), table)
    assert_close(te.rollout(fleet, history, 5), table[[0, 1, 2], [0, 1, 2]])
    assert_close(te.rollout(fleet, history, 5, model_index=[2, 2, 0]), table[[0, 1, 2], [2, 2, 0]])


def test_future_covariates_advance_and_past_ones_keep_their_last_value():
    network = forecaster(roles=["past", "target", "future"])
    history, future = torch.randn(2, 6, 3), torch.randn(2, 5)
    window, expected = history[:, -4:], []
    for known in future.T:
        expected.append(network(window))
        newest = torch.stack([history[:, -1, 0], expected[-1][:, 0], known], dim=1)
        window = torch.cat([window[:, 1:], newest[:, None]], dim=1)
    assert_close(te.rollout(network, history, 5, future=future), torch.stack(expected, dim=1))


def test_a_backtest_reads_known_inputs_from_the_history_and_no_other_future():
    network = forecaster(roles=["past", "target", "future"])
    history, future = torch.randn(2, 9, 3), torch.randn(2, 2, 1)
    known = torch.cat([history[:, 6:, 2:], future], dim=1)
    expected = te.rollout(network, history[:, :6], 5, future=known)
    history[:, 6:, :2] = torch.nan
    assert_close(te.rollout(network, history, 5, origins=[6], future=future)[:, 0], expected)


def test_bounds_apply_before_feedback():
    network, history, high = forecaster(), torch.randn(3, 4), torch.tensor([-3.0, 9.0, -5.0])
    expected = loop(network, history, 6, change=lambda y: y.clamp(min=-4.0).minimum(high[:, None]))
    low = torch.tensor([-4.0, -4.0, -5.0])
    assert_close(te.rollout(network, history, 6, bounds=(low, high)), expected)


def test_argmax_feeds_back_the_class():
    network, history = forecaster(3, every_step=True), torch.randint(3, (20, 4)).float()
    network.weights *= 6
    network.layer_weights(1)["bias"].sub_(network(history)[:, -1].mean(0))  # favour none
    expected = loop(network, history, 9, None, lambda y: y.argmax(1, keepdim=True).float())
    assert len(expected.unique()) > 1
    assert torch.equal(te.rollout(network, history, 9, state="carry", feedback="argmax"), expected)


def test_argmax_with_a_channel_for_each_class_feeds_back_one_hot():
    network, history = forecaster(3, channels=3), torch.randn(20, 4, 3)
    history[0, 1, 1] = torch.nan
    got = te.rollout(network, history, 2, feedback="argmax")
    assert torch.equal(got[1:, 0], torch.eye(3)[network(history)[1:].argmax(1)])
    assert got[0].isnan().all()


def random_walk():
    network = te.Network(1, [layers.Last(), layers.Dense(1, bias=False), layers.Skip()])
    network.layer_weights(1)["weight"].zero_()
    return network.requires_grad_(False)


def test_noise_is_an_independent_normal_error_added_before_feedback(any_backend):
    if any_backend.size(20_000, 0) == 0:
        pytest.skip("too many paths to interpret; the parity tests compare each draw")
    noise = torch.tensor([1.0, 3.0])
    paths = te.rollout(
        random_walk(), torch.zeros(2, 2), 4, origins=[1, 2], paths=20_000, noise=noise
    )
    errors = paths.diff(prepend=torch.zeros(2, 2, 20_000, 1)) / noise[:, None, None, None]
    draws = errors.transpose(2, 3).flatten(0, 2)  # by series, origin and step
    assert (draws.cov() - torch.eye(16)).abs().max() < 0.04  # four standard errors
    levels = torch.special.ndtr(errors.flatten().sort().values.double())
    assert (levels - torch.linspace(0, 1, len(levels))).abs().max() < 1.95 / len(levels) ** 0.5


def test_seeds():
    def roll(seed, rows=2):
        return te.rollout(random_walk(), torch.zeros(rows, 1), 3, paths=4, noise=1.0, seed=seed)

    assert torch.equal(roll(7), roll(7))
    assert not torch.isin(roll(7), roll(8)).any()
    assert torch.equal(roll(2**64 - 1), roll(np.int64(-1)))
    assert torch.equal(roll([np.uint64(2**64 - 1), 5]), roll(torch.tensor([-1, 5])))
    assert torch.equal(roll([5, 6]).flip(0), roll([6, 5]))


@pytest.mark.parametrize("paths", [1, 2, 37, 1000])
def test_quantiles_are_those_of_the_paths(any_backend, paths):
    paths = any_backend.size(paths, 10)
    network, history, levels = forecaster(), torch.randn(3, 4), [0.0, 0.05, 0.5, 1.0]
    history[1, 2] = torch.nan
    options = {"paths": paths, "noise": 0.3}
    expected = te.rollout(network, history, 11, **options).quantile(torch.tensor(levels), dim=1)
    got = te.rollout(network, history, 11, quantiles=levels, **options)
    assert_close(got, expected.transpose(0, 1), equal_nan=True)


def test_history_and_results_are_in_original_units():
    bare = forecaster()
    scaled = te.Network(4, [layers.Scale(100, 20), *bare.layers, layers.Unscale()])
    scaled.weights.detach()[:, 2:] = bare.weights
    history = torch.randn(3, 4)
    assert_close(te.rollout(scaled, 100 + 20 * history, 5), 100 + 20 * te.rollout(bare, history, 5))


def test_the_order_of_the_axes_and_empty_results():
    fleet = forecaster(2, channels=2).repeat(3)
    options = {"ensemble": True, "origins": [4] * 5, "paths": 6, "noise": 1.0}
    assert te.rollout(fleet, torch.zeros(1, 4, 2), 7, **options).shape == (1, 3, 5, 6, 7, 2)
    assert te.rollout(fleet[0], torch.zeros(0, 4, 2), 7).shape == (0, 7, 2)
    assert te.rollout(fleet[0], torch.zeros(1, 4, 2), 0).shape == (1, 0, 2)
    assert te.rollout(fleet[0], torch.zeros(1, 4, 2), 7, origins=[]).shape == (1, 0, 7, 2)
    assert te.rollout(fleet[0], torch.zeros(0, 2), 7, offsets=[0]).shape == (0, 7, 2)


def test_a_history_is_read_in_place_past_two_to_the_31():
    network, history = forecaster(), torch.ones(1, 1).expand(1, 2**33)
    flat = torch.ones(1).expand(2**33)
    expected = te.rollout(network, torch.ones(2, 4), 3)
    assert_close(te.rollout(network, history, 3, origins=[2**32, -1])[0], expected)
    assert_close(te.rollout(network, flat, 3, offsets=[0, 2**32, 2**33]), expected)


def test_calls_from_several_threads(any_backend):
    if any_backend.size(500, 0) == 0:
        pytest.skip("Triton's interpreter serves one thread")
    network, histories = forecaster(), torch.randn(8, 500, 4)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda history: te.rollout(network, history, 5), histories))
    assert_close(torch.cat(results), te.rollout(network, histories.flatten(0, 1), 5))


@pytest.mark.parametrize("backward", [False, True])
def test_an_interrupt_stops_a_rollout_that_would_run_for_hours(backward):
    network = te.Network(500, [layers.LSTM(128), layers.Last(), layers.Dense(1)])
    history, steps = torch.zeros(1, 500), 10**6
    if backward:
        arguments = (
            [False, True, *[False] * 4],
            history,
            network.weights.detach(),
            network.spec,
            steps,
        )
        run = partial(torch.ops.tsengine.rollout_backward, torch.ones(1, steps), *arguments)
    else:
        run = partial(te.rollout, network, history.expand(10**7, 500), 1)
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    with pytest.raises(KeyboardInterrupt), te.backend("cpu"):
        run()
    signal.signal(signal.SIGALRM, before)


UNCLOSED = te.Network(4, [layers.Normalize(), layers.Flatten(), layers.Dense(1)])
KNOWN = {"network": forecaster(roles=["target", "future"]), "history": torch.zeros(2, 6, 2)}
WINDOWED = te.Network(4, [layers.Flatten(), layers.Dense(1)])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"network": torch.nn.Linear(4, 1)}, TypeError, "from_torch"),
        ({"history": [[0.0] * 6]}, TypeError, "history must be a tensor or a NumPy array"),
        ({"history": torch.zeros(2, 3)}, ValueError, "3 values, shorter than the window of 4"),
        ({"history": torch.zeros(())}, ValueError, r"history must have shape \[series, time\]"),
        ({"history": torch.zeros(2, 1, 6)}, ValueError, "reads 1 channel"),
        ({"history": torch.zeros(2, 6).cfloat()}, TypeError, "must hold real numbers"),
        ({"network": forecaster().half()}, TypeError, "float16"),
        ({"history": torch.zeros(2, 6, device="meta")}, ValueError, "meta"),
        ({"history": torch.zeros(2, 0), "state": "carry"}, ValueError, "0 values"),
        ({"steps": -1}, ValueError, "steps must be at least 0, got -1"),
        ({"steps": 2.0}, TypeError, "steps must be an integer"),
        ({"steps": np.float32(3.7)}, TypeError, "steps must be an integer"),
        ({"paths": 1e3, "noise": 1.0}, TypeError, "paths must be an integer"),
        ({"paths": 5, "noise": 1.0, "quantiles": 0.5}, TypeError, "a sequence of levels"),
        (KNOWN | {"future": [[0.0] * 3] * 2}, TypeError, "future must be a tensor or a"),
        ({"network": UNCLOSED}, ValueError, "end it with Denormalize"),
        ({"state": "keep"}, ValueError, "state must be one of"),
        ({"network": forecaster(every_step=True)}, ValueError, "output at each step"),
        ({"network": WINDOWED, "state": "carry"}, ValueError, "Flatten.* needs a window"),
        ({"network": forecaster(channels=2)}, ValueError, "say what each channel is"),
        ({"network": forecaster().repeat(3)}, ValueError, "3 models for 2 series"),
        ({"model_index": [0, 1]}, IndexError, "holds 1, out of range for 1 models"),
        ({"model_index": [0, -1]}, IndexError, "holds -1"),
        ({"model_index": [0]}, ValueError, r"model_index must have shape \[2\]"),
        ({"model_index": [0.0, 0.0]}, TypeError, "integers"),
        ({"model_index": [0, 0], "ensemble": True}, ValueError, "leave out model_index"),
        ({"origins": [3]}, ValueError, "origin 3.* 3 values, shorter than the window"),
        ({"origins": [6, -3, -1, 5]}, ValueError, "origin -3.* shorter than the window"),
        ({"origins": [6, 0, -1]}, ValueError, "origin 0.* shorter than the window"),
        ({"origins": [-(2**63)]}, ValueError, "shorter than the window"),
        ({"origins": [[4], [7]]}, ValueError, "series 1 has 6 values.* past its end"),
        ({"origins": [[4]] * 3}, ValueError, "origins must have shape"),
        ({"history": torch.zeros(9), "offsets": [0, 6, 9]}, ValueError, "series 1 has 3 values"),
        ({"history": torch.zeros(9), "offsets": [0, 4]}, ValueError, "one entry more"),
        ({"history": torch.zeros(9), "offsets": [0, 20, 9]}, ValueError, "decrease from 20 to 9"),
        ({"future": torch.zeros(2, 3)}, ValueError, "no channel of the network has the role"),
        (KNOWN, ValueError, "future must give the known inputs for 3 steps"),
        (KNOWN | {"future": torch.zeros(2, 2)}, ValueError, "for 3 steps past the history, got 2"),
        (KNOWN | {"origins": [4, -1]}, ValueError, "for 2 steps"),
        (KNOWN | {"future": torch.zeros(2, 3, 2)}, ValueError, "future must have shape"),
        ({"bounds": 0.0}, ValueError, "a pair"),
        ({"bounds": (1.0, 0.0)}, ValueError, "lower is above upper"),
        ({"bounds": (torch.nan, None)}, ValueError, "NaN"),
        ({"bounds": (torch.zeros(3), None)}, ValueError, "lower bound must broadcast"),
        ({"paths": 5}, ValueError, "paths needs noise="),
        ({"paths": 0, "noise": 1.0}, ValueError, "paths must lie between"),
        ({"noise": 1.0}, ValueError, "give paths="),
        ({"paths": 5, "noise": -1.0}, ValueError, "not negative"),
        ({"paths": 5, "noise": 1.0, "seed": [1]}, ValueError, "seed must have shape"),
        ({"paths": 5, "noise": 1.0, "quantiles": [95]}, ValueError, r"levels in \[0, 1\]"),
        ({"feedback": "argmax"}, ValueError, "two or more class scores"),
    ],
)
def test_invalid_arguments(change, error, message):
    arguments = {"network": forecaster(), "history": torch.zeros(2, 6), "steps": 3}
    with pytest.raises(error, match=message):
        te.rollout(**arguments | change)
