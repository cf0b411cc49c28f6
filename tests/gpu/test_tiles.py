"""What only the Triton backend has: both tilings, many tiles, long inputs and the limits."""

import pytest
import torch
from torch.testing import assert_close

import tsengine as te
from tests.backends.test_network_parity import check_backward
from tests.gpu import forecasters
from tests.graphs.fixed import GRAPHS
from tests.parity import Kernels, assert_parity, assert_same_bits, by_reference, summed_terms
from tests.strategies import fleet_of, values
from tsengine import layers
from tsengine.backends.triton import describe_launches, why_not_one_launch

TRITON = Kernels("triton")
ROLES = ["past", "target", "future"]
pytestmark = pytest.mark.usefixtures("on_triton")


def network_of(window, *chain, models=1, **options):
    return fleet_of(te.Network(window, chain, dtype=torch.float64, **options), models)


def assert_same_rollout(*arguments, **options):
    expected = by_reference(te.rollout, *arguments, **options)
    assert_close(te.rollout(*arguments, **options), expected, rtol=1e-12, atol=1e-12)


def with_width(width):
    """Chains whose tiles are narrow with a small `width`, and wide with a large one."""
    scaled = [layers.Scale(0.5, 2), layers.Normalize(2), layers.MaxPool(2, 1, 1), layers.AvgPool(2)]
    head = [layers.Dense(3), layers.Skip(2), layers.LinearSkip(), layers.Denormalize()]
    return {
        "scalings": [*scaled, layers.Dense(width, "gelu"), layers.Mean(), *head, layers.Unscale()],
        "conv": [layers.Conv1d(width, 2, "silu", 1, 2), layers.Flatten(True), layers.Dense(1)],
        "rnn": [layers.RNN(width, biases=1), layers.Activate("leaky_relu"), layers.Dense(1)],
        "gru": [layers.GRU(width), layers.Last(), layers.Dense(1)],
        "lstm": [layers.LSTM(width, biases=0), layers.Last(), layers.Dense(1)],
    }


@pytest.mark.parametrize("width", [1, 18])
@pytest.mark.parametrize("name", with_width(1))
def test_each_layer_in_each_tiling(name, width, launches):
    network = network_of(3 if name == "scalings" else 2, *with_width(width)[name], roles=ROLES)
    x = values(0, TRITON.size(300, 30), network.window, 3)
    single, exact = network[:].float(), by_reference(network, x)
    terms, by_torch = summed_terms(network, x), by_reference(single, x.float())
    assert_parity(single(x.float()), exact, terms, by_torch)
    check_backward(TRITON, network, x, None, 0, torch.float64)
    assert_same_rollout(network, x, 2, state="window", future=values(1, len(x), 2))
    assert launches == ["forward", "backward", "backward", "rollout"]  # with passes, and without


def test_a_small_normalised_network_is_narrow_and_keeps_all_its_values_in_registers(launches):
    listed = [layers.Normalize(), layers.Flatten(), layers.Dense(4, "relu"), layers.Dense(1)]
    network = network_of(8, *listed, layers.LinearSkip(), layers.Skip(), layers.Denormalize())
    assert_same_rollout(network.repeat(2), values(0, 2, 8), 2)
    (plan,) = launches.plans
    assert plan.graph.tiling.narrow
    assert plan.memory.value_rows == 0


def test_a_tiny_rollout_is_unrolled_only_if_its_head_gives_one_step(launches):
    for outputs in (1, 3):
        network = network_of(2, layers.Flatten(), layers.Dense(outputs))
        assert_same_rollout(network, values(0, 2, 2), 4)
    assert [plan.unroll for plan in launches.plans] == [8, 1]


def test_inference_reuses_the_rows_that_no_later_stage_reads(launches):
    for depth in (3, 9):
        network = network_of(17, *[layers.Conv1d(2, 2, "tanh", "causal")] * depth)
        x = values(0, 2, 17, 1)
        assert_close(network(x), by_reference(network, x), rtol=1e-12, atol=1e-12)
    assert [plan.memory.value_rows for plan in launches.plans] == [17 + 2 * 34] * 2


@pytest.mark.parametrize(("outputs", "stride", "steps"), [(1, 3, 9), (3, 1, 35)])
def test_a_streamed_rollout(outputs, stride, steps, launches):
    """The head reads every `stride`th step. Within 35 steps the window moves back."""
    head = [layers.Slice(2, step=stride), layers.Flatten(), layers.Dense(outputs)]
    fleet = network_of(15, *forecasters.tcn(4, 1, kernel=2)[:-2], *head, roles=ROLES)
    assert_same_rollout(fleet, values(0, 2, 15, 3), steps, future=values(1, 2, steps))
    assert [plan.warm_up > 0 for plan in launches.plans] == [True]


def test_a_streamed_rollout_before_a_recurrent_layer(tiling, launches, monkeypatch):
    monkeypatch.setattr("tsengine.backends.triton.rollout.wavefront.is_faster", lambda *_: False)
    listed = [layers.Dense(4, "tanh"), layers.Dense(4, "elu"), layers.Dense(1), layers.RNN(1)]
    assert_same_rollout(network_of(4, *listed), values(0, 2, 4), 9, state="window")
    (plan,) = launches.plans
    assert (plan.warm_up, plan.graph.tiling.narrow) == (3, tiling == "narrow")


@pytest.mark.parametrize("steps", [1, 35])
def test_a_rollout_that_reads_the_known_future(steps):
    listed = [layers.Flatten(), layers.Flatten(inputs="future"), layers.Concatenate(inputs=[0, 1])]
    network = network_of(2, *listed, layers.Dense(2), roles=ROLES, future_steps=3)
    future = values(1, 2, steps + 2)  # no more than the last forecast reads
    assert_same_rollout(network, values(0, 2, 5, 3), steps, origins=[3, 5], future=future)


def test_a_folded_rollout_follows_its_weights(launches):
    network, x = network_of(9, *forecasters.dlinear(5, 2)), values(0, 2, 9)
    for _ in range(2):
        assert_same_rollout(network, x, 3)
        network.weights.mul_(0.5)
    kinds = [[type(layer).__name__ for layer in plan.graph.layers] for plan in launches.plans]
    assert kinds == [["Shuffle", "Dense"]] * 2


def test_a_rollout_that_streaming_takes_past_the_limits_is_not_streamed(monkeypatch, launches):
    monkeypatch.setattr("tsengine.backends.triton.limits.MAX_OPERATIONS", 2)
    listed = [layers.Dense(9, "tanh"), layers.Flatten(), layers.Dense(1)]
    assert_same_rollout(network_of(7, *listed), values(0, 2, 7), 9)
    assert [plan.warm_up for plan in launches.plans] == [0]


@pytest.mark.parametrize("width", [3, 40])
@pytest.mark.parametrize("models", ["one", "indexed"])
def test_programs_take_several_tiles_and_repeat_their_bits(width, models):
    count = TRITON.size(300_000, 100)
    fleet = network_of(2, layers.Flatten(), layers.Dense(width, "tanh"), layers.Dense(1), models=3)
    index = (torch.arange(count) % 4 > 0) * 2 if models == "indexed" else None  # none for model 1
    fleet, x = fleet if models == "indexed" else fleet[0], values(0, count, 2, 1)
    assert_same_rollout(fleet, x, 2, model_index=index)
    arguments = (values(1, count, 1), x, fleet.weights, fleet.spec, index)
    first, again = (torch.ops.tsengine.backward(*arguments) for _ in range(2))
    assert_close(
        first, by_reference(torch.ops.tsengine.backward, *arguments), rtol=1e-11, atol=1e-9
    )
    assert_same_bits(first[1], again[1])


def test_a_series_keeps_its_bits_among_other_neighbours():
    fleet = network_of(3, layers.RNN(4), layers.Last(), layers.Dense(1), models=40).float()
    history, rows = torch.randn(40, 3), torch.tensor([39, 2, 17])
    whole = te.rollout(fleet, history, 2, paths=2, noise=0.1, seed=torch.arange(40))
    assert_same_bits(
        te.rollout(fleet[rows], history[rows], 2, paths=2, noise=0.1, seed=rows), whole[rows]
    )


@pytest.mark.parametrize("head", [[], [layers.Last()]], ids=["every step", "last"])
def test_an_input_of_several_chunks(head):
    network = network_of(65, layers.RNN(2, "relu"), layers.Dense(1), *head)
    x = values(0, 2, 65, 1)
    assert_close(network(x), by_reference(network, x), rtol=1e-12, atol=1e-12)
    check_backward(TRITON, network, x, None, 0, torch.float64)


def test_a_window_longer_than_its_lookahead_moves_back_whole():
    assert_same_rollout(network_of(40, layers.Flatten(), layers.Dense(5)), values(0, 2, 40), 70)


def test_gradcheck_on_a_rollout_and_a_recurrence():
    network = network_of(2, layers.Flatten(), layers.Dense(2, "tanh"), layers.Dense(1))
    for op, sizes, options in (
        (lambda *a: torch.ops.tsengine.rollout(*a, network.spec, 3), [(2, 2), (1, 9)], ()),
        (torch.ops.tsengine.recurrence, [(2, 1, 1), (1, 10), (1, 1, 2)], (None, "tanh", 2, 1, 2)),
    ):
        leaves = [values(seed, *size).requires_grad_() for seed, size in enumerate(sizes)]
        assert torch.autograd.gradcheck(op, (*leaves, *options), fast_mode=True)


def test_the_gradient_of_a_carried_rollout():
    network = network_of(2, layers.LSTM(2), layers.RNN(3), layers.Last(), layers.Dense(1))
    leaves = [values(0, 2, 3).requires_grad_(), network.weights.requires_grad_()]

    def gradients():
        return torch.autograd.grad(te.rollout(network, leaves[0], 1, state="carry").sum(), leaves)

    assert_close(gradients(), by_reference(gradients), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("forecasts", [1, 4])
def test_quantiles_a_few_forecasts_at_a_time(forecasts, monkeypatch, launches):
    monkeypatch.setattr("tsengine.backends.triton.rollout.quantiles._MAX_VALUES", forecasts * 10)
    fleet = network_of(2, layers.Flatten(), layers.Dense(1), models=3)
    options = {"offsets": [0, 3, 7, 10], "origins": [2, -1], "bounds": (-values(2, 3).abs(), None)}
    assert_same_rollout(fleet, values(0, 10), 2, paths=5, noise=0.5, quantiles=[0.3], **options)
    assert len(launches) == -(-6 // forecasts)


@pytest.mark.parametrize(
    ("chain", "channels", "reason"),
    [
        ([layers.Dense(257)], 1, "is 257 wide, and a kernel holds 256"),
        ([layers.GRU(129)], 1, "is 129 wide, and a kernel holds 128"),
        ([layers.Dense(1)] * 25, 1, "25 layers with a weight matrix"),
        ([layers.Activate("sin")] * 65, 1, "65 operations"),
        ([layers.Flatten(), layers.Reduce("sum", "width")], 1, "is 300 wide"),
        (
            [layers.Flatten(), layers.Repeat(64), layers.Flatten(), layers.Dense(1)],
            256,
            "4,915,200",
        ),
        ([layers.Dense(1)], 257, "257 channels"),
        ([layers.Flatten()], 1, "is 300 wide"),
    ],
)
def test_the_limit_that_a_graph_exceeds_is_named(chain, channels, reason):
    assert reason in describe_launches(layers.Graph(300, channels, chain))
    assert why_not_one_launch(layers.Graph(300, 256, [layers.Flatten(), layers.Dense(256)])) is None


def test_a_recurrence_of_any_length_is_one_launch():
    assert why_not_one_launch(layers.Graph(10**6, 1, [layers.LSTM(128)])) is None


def test_past_the_limits_the_fused_ops_run_step_by_step(launches):
    chain = [layers.Conv1d(2, 2), layers.RNN(2), layers.Last(), layers.Dense(300), layers.Dense(1)]
    fleet, x, index = network_of(3, *chain, models=2), values(0, 3, 3, 1), torch.tensor([1, 0, 1])
    assert_same_rollout(fleet, x, 3, model_index=index)
    assert launches == ["forward"] * 6
    check_backward(TRITON, fleet, x, index, 0, torch.float64)
    assert_same_rollout(network_of(3, *chain[1:]), x, 2, state="carry")


@pytest.mark.parametrize("name", ["residual", "decoder"])
def test_past_the_limits_any_graph_runs_layer_by_layer(name, launches):
    fleet = network_of(5, *GRAPHS[name], layers.Dense(300), layers.Dense(1), models=2)
    x, index = values(0, 3, 5, 1), torch.tensor([1, 0, 1])
    assert_same_rollout(fleet, x, 1, model_index=index, state="window")
    assert set(launches) == {"forward"}
    check_backward(TRITON, fleet, x, index, 0, torch.float64)


def test_past_the_limits_tf32_is_off_and_then_restored(monkeypatch):
    from tsengine.backends.triton import layerwise

    seen, matmul, run = [], torch.backends.cuda.matmul, layerwise.run_stage
    monkeypatch.setattr(
        layerwise, "run_stage", lambda *a: seen.append(matmul.fp32_precision) or run(*a)
    )
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        te.ops.conv_relu_pool(torch.zeros(1, 1, 3), torch.zeros(257, 1, 2))
        assert (seen, matmul.fp32_precision) == (["ieee"], "tf32")
    finally:
        matmul.fp32_precision = before
