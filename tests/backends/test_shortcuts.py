"""The C++ kernels' shortcuts, which need shapes or graphs that are rarely drawn at random."""

import pytest
import torch

import tsengine as te
from tests.backends.passes.programs import after
from tests.backends.test_network_parity import check_backward
from tests.parity import (
    Kernels,
    assert_parity,
    assert_same_bits,
    by_reference,
    largest,
    summed_terms,
    threads,
)
from tests.strategies import DTYPES, fleet_of, values
from tsengine.layers import (
    GRU,
    LSTM,
    Activate,
    Add,
    Concatenate,
    Constant,
    Conv1d,
    Dense,
    Flatten,
    Gather,
    Last,
    Mean,
    Multiply,
    Reduce,
    Repeat,
    Reshape,
    Slice,
    Subtract,
    Transpose,
    Weight,
)

#: (series, models): lanes are units, sequences in tiles of several widths, and models.
LANES = [(1, 1), (9, 1), (48, 1), (200, 1), (19, 19)]
EXACT = ["prune", "merge", "stream", "fuse"]


def network_of(layers, window=6, channels=3):
    return te.Network(window, [*layers, Dense(channels)], channels=channels, dtype=torch.float64)


def check_rollouts(network, **options):
    """It gives the reference's values, with the bits that it has without passes."""
    for count, models in LANES:
        fleet, history = fleet_of(network, models), values(0, count, 3 + network.window, 3)
        exact = by_reference(te.rollout, fleet, history, 19, **options)
        for isa in te.instruction_sets()[:2]:
            with te.backend("cpu", isa=isa, passes=[]):
                plain = te.rollout(fleet, history, 19, **options)
            assert_parity(plain, exact, largest(history) + largest(exact))
            with te.backend("cpu", isa=isa, passes=EXACT):
                assert_same_bits(te.rollout(fleet, history, 19, **options), plain)


def hidden(width=3, **wiring):
    return Dense(width, "tanh", **wiring)


STRIDED = {
    "the sliding window": [Transpose(), hidden(17)],
    "few columns": [hidden(5), Slice(3), Transpose(), hidden(9)],
    "many columns": [hidden(2), Flatten(), hidden(400), Reshape(200, 2), Transpose(), hidden()],
    "backward": [hidden(5), Slice(step=-1), Slice(step=-2, axis="width"), hidden()],
    "one value throughout": [hidden(), Gather([(0, 4, 0, 5), (0, 1, 0, 5)], 2), hidden()],
    "one step throughout": [hidden(), Last(), Repeat(4), hidden()],
    "two readers": [hidden(), Transpose(), hidden(), hidden(inputs=1), Multiply(inputs=[2, 3])],
    "a residual": [hidden(17), Transpose(), Dense(6, "relu"), Add(inputs=[1, 2])],
    "a wide residual": [
        *(hidden(), Flatten(), hidden(400), Reshape(200, 2), Transpose()),
        *(Dense(200), Add(inputs=[-2, -1])),
    ],
    "a constant": [Weight(6, 3), Transpose(), hidden(), Multiply(inputs=["input", -1])],
}


@pytest.mark.parametrize("case", STRIDED)
def test_a_product_reads_a_strided_view(case):
    network = network_of([*STRIDED[case], Flatten(), hidden()])
    assert "StridedView" in {stage.layer.kind for stage in after(network, *EXACT).graph.stages}
    check_rollouts(network)


#: Each but the first has a reason not to write over the first input of its arithmetic.
IN_PLACE = {
    "a run": [hidden(), Mean(), Subtract(inputs=[0, 1]), Multiply(inputs=[-1, 1])],
    "the window": [hidden(), Multiply(inputs=["input", 0])],
    "read again": [hidden(), Mean(), Subtract(inputs=[0, 1]), Multiply(inputs=[-1, 0])],
    "read by way of a view": [
        *(hidden(), Last(), Multiply(inputs=[0, "input"]), Multiply(inputs=[-1, 1]))
    ],
    "a part as the second input": [hidden(), Slice(0, 1), Subtract(inputs=[0, 1])],
    "both inputs": [hidden(), Multiply(inputs=[0, 0])],
    "a part of a value": [hidden(), Slice(3), Slice(0, 3, inputs=0), Subtract(inputs=[1, 2])],
    "a smaller input": [hidden(), Reduce("mean", "width"), Multiply(inputs=[-1, "input"])],
    "a constant": [Weight(3, 6), Multiply(inputs=[0, "input"])],
    "a final state": [GRU(3, return_sequences=False), Last(inputs="input"), Add(inputs=[0, 1])],
}


@pytest.mark.parametrize("case", IN_PLACE)
def test_arithmetic_overwrites_only_what_nothing_reads(case):
    check_rollouts(network_of([*IN_PLACE[case], Transpose(), hidden(), Flatten()]))


GAIN = [Weight(4), hidden(), Constant([0.5, -1, 2]), Multiply(inputs=[-2, -1], name="gain")]
GAINED = [hidden(inputs="input"), Multiply(inputs=["gain", -1])]
CONSTANTS = {
    "window": [*GAIN, *GAINED, Mean()],
    "carry": [*GAIN, *GAINED, GRU(3), Multiply(inputs=["gain", -1]), Last()],
    "streamed": [*GAIN, *GAINED, *[Conv1d(8, 2, "tanh")] * 3, Flatten()],
    "a state": [Weight(4), Activate("tanh"), LSTM(4, inputs=["input", 1, 1]), Last()],
    "a recurrence": [Weight(2, 6), GRU(2), Concatenate(inputs=["input", -1]), hidden(), Mean()],
}


@pytest.mark.parametrize("case", CONSTANTS)
def test_constants_last_through_a_rollout(case):
    network = network_of(CONSTANTS[case])
    assert case != "streamed" or any(after(network, *EXACT, steps=19).leads)
    check_rollouts(network, state="carry" if case == "carry" else "window", origins=[7, 9])


@pytest.mark.parametrize("count", [5, 48, 96])
def test_a_product_of_any_number_of_rows_has_the_bits_of_one_series(isa, count):
    """Blocks of eight rows, and each remainder, on tiles of one and of three vectors."""
    widths = [*range(3, 18), 24, 31]
    network = fleet_of(te.Network(5, [Flatten(), *map(hidden, widths)], dtype=torch.float64), 1)
    x = values(0, count, 5, 1)
    assert_parity(network(x), by_reference(network, x), summed_terms(network, x))
    for dtype in DTYPES:
        model, rows = network[0].to(dtype), x.to(dtype)
        with threads(1):
            assert_same_bits(model(rows), torch.cat([model(row[None]) for row in rows]))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("count", "window"), [(2, 1), (9, 2), (16, 6), (33, 2), (96, 1)])
def test_the_gradient_of_wide_weights_from_few_terms(count, window, dtype):
    """Its input is transposed, in up to four vectors of columns at once, and a remainder."""
    layers = [*map(hidden, (16, 17, 48, 19, 83, 64)), Conv1d(18, 2, "tanh", 1, dilation=2), GRU(17)]
    network = fleet_of(te.Network(window, layers, dtype=torch.float64), 1)
    with threads(1):
        check_backward(Kernels("cpu"), network, values(0, count, window, 1), None, 0, dtype)
