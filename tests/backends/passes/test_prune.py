import torch

import tsengine as te
from tests.backends.passes.programs import after, assert_rolls_out_as_torch, kinds, network_of, tcn
from tests.strategies import values
from tsengine.backends.cpu.plans import EPILOGUES
from tsengine.backends.passes import Passes, optimize
from tsengine.layers import GRU, Conv1d, Dense, Flatten, Last, Mean, Slice, Transpose


def test_a_head_on_the_last_step_needs_few_positions_of_a_tcn():
    network = network_of(16, tcn([1, 2, 4, 8], kernel=2))
    convs = [s for s in after(network, "prune").graph.stages if isinstance(s.layer, Conv1d)]
    assert [stage.output.steps for stage in convs] == [16, 8, 4, 2, 1]
    assert_rolls_out_as_torch(network)


def test_an_unused_branch_is_dropped_and_has_no_gradient():
    network = network_of(5, [GRU(3), Flatten(inputs="input"), Dense(1)]).requires_grad_()
    assert kinds(after(network, "prune")) == ["Dense"]
    network(values(0, 4, 5, 1)).sum().backward()
    gradients = network.with_weights(network.weights.grad)
    assert not any(w.any() for w in gradients.layer_weights(0).values())
    assert all(w.all() for w in gradients.layer_weights(2).values())


def test_a_state_that_is_asked_for_is_computed_though_the_output_ignores_it():
    graph = network_of(5, [GRU(3), Last(inputs="input"), Dense(1)]).architecture.graph
    assert "GRU" in kinds(optimize(graph, Passes(EPILOGUES), stateful=True))


def test_a_recurrent_layer_stops_at_the_last_step_that_is_read():
    network = network_of(9, [GRU(3), Slice(3, 4), Last(), Dense(1)])
    (gru,) = (s for s in after(network, "prune").graph.stages if isinstance(s.layer, GRU))
    assert (gru.input.steps, gru.output.steps) == (4, 1)
    assert_rolls_out_as_torch(network)


def test_every_step_is_kept_if_any_reader_needs_it():
    both = [Last(), Mean(inputs=0), te.layers.Add(inputs=[-2, -1])]
    network = network_of(9, [GRU(3), *both, Dense(1)])
    assert after(network, "prune").graph.multiply_adds == after(network).graph.multiply_adds
    assert_rolls_out_as_torch(network)


def test_merging_shows_which_steps_a_slice_of_a_transpose_needs():
    network = network_of(9, [Dense(4, "tanh"), Transpose(), Slice(-1, axis="width"), Mean()])
    assert after(network, "prune").graph.multiply_adds == 9 * 4
    assert after(network, "merge", "prune").graph.multiply_adds == 4


def test_a_nan_in_a_step_that_is_not_read_reaches_nothing(compiled):
    network, x = network_of(9, tcn([1])), values(0, 2, 9, 1)
    x[:, :6] = torch.nan
    assert network(x).isfinite().all()
