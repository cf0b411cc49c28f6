import pytest

from tests.backends.passes.programs import (
    STEPS,
    after,
    assert_rolls_out_as_torch,
    kinds,
    network_of,
    tcn,
)
from tests.parity import each_instruction_set
from tsengine.layers import (
    GRU,
    Add,
    AvgPool,
    Concatenate,
    Conv1d,
    Denormalize,
    Dense,
    Flatten,
    Last,
    MaxPool,
    Normalize,
    Pad,
    Scale,
    Slice,
    Unscale,
    Weight,
)

PASSES = ("prune", "merge", "stream")
CONVS = [Conv1d(8, 3, "tanh"), Conv1d(8, 3, "tanh")]
HEAD = [Flatten(), Dense(1)]


def multiply_adds(program):
    return program.total(lambda stage: stage.multiply_adds, STEPS, 1)


def streamed_convolutions(network):
    program = after(network, *PASSES)
    stages = zip(program.graph.stages, program.leads, strict=True)
    return sum(isinstance(stage.layer, Conv1d) for stage, lead in stages if lead)


def test_each_convolution_of_a_tcn_computes_one_position_for_each_step():
    network = network_of(32, tcn([1, 2, 4, 8]))
    program = after(network, *PASSES)
    assert all(s.output.steps == 1 for s in program.graph.stages if isinstance(s.layer, Conv1d))
    assert multiply_adds(program) < multiply_adds(after(network, "prune", "merge")) / 2


STREAMS = {
    "a receptive field of the whole window": (31, tcn([1, 2, 4, 8])),
    "strides": (23, [Conv1d(8, 3, "relu", stride=2), Conv1d(8, 2, "relu", stride=3), *HEAD]),
    "pools": (22, [Conv1d(8, 3, "relu", pool=2), MaxPool(2), AvgPool(2, 1), *HEAD]),
    "a head of several steps": (24, [*CONVS, Flatten(), Dense(3)]),
    "a fixed scaling": (12, [Scale(1, 2), *CONVS, *HEAD, Unscale()]),
    "padding by hand": (12, [Pad(2), CONVS[0], Pad(2), CONVS[1], Slice(-6), *HEAD]),
    "a recurrent head": (12, [*CONVS, GRU(2), Last(), Dense(1)]),
}


@pytest.mark.parametrize("case", STREAMS)
def test_it_streams(case):
    network = network_of(*STREAMS[case])
    assert streamed_convolutions(network)
    for build in each_instruction_set():
        with build:
            assert_rolls_out_as_torch(network, 40)


def test_it_streams_covariates_beside_future_steps(compiled):
    joined = [Flatten(), Flatten(inputs="future"), Concatenate(inputs=[-2, -1]), Dense(2)]
    roles = ["past", "target", "future"]
    network = network_of(24, [*CONVS, *joined], roles=roles, future_steps=3)
    assert streamed_convolutions(network) == 2
    assert_rolls_out_as_torch(network, compiled.size(70, 7))


DOES_NOT_STREAM = {
    "a receptive field past the window": (
        8,
        [Conv1d(8, 9, "tanh", "causal")] * 2 + [Last(), Dense(1)],
    ),
    "padding that the head sees": (12, [Conv1d(8, 3, "tanh", 1), CONVS[1], *HEAD]),
    "instance normalisation": (12, [Normalize(), *CONVS, *HEAD, Denormalize()]),
    "a recurrent layer before": (12, [GRU(8), *CONVS, *HEAD]),
    "a positional embedding": (12, [Weight(1, 12), Add(inputs=["input", -1]), *CONVS, *HEAD]),
    "time reversed": (12, [Slice(step=-1), *CONVS, *HEAD]),
}


@pytest.mark.parametrize("case", DOES_NOT_STREAM)
def test_it_leaves_steps_that_are_not_shifts_of_each_other(case):
    network = network_of(*DOES_NOT_STREAM[case])
    assert streamed_convolutions(network) == 0
    assert_rolls_out_as_torch(network, 3 if "normal" in case else STEPS)


def test_a_single_forecast_gains_nothing_and_is_not_streamed():
    assert "RingBuffer" not in kinds(after(network_of(32, tcn([1, 2, 4, 8])), *PASSES, steps=1))
