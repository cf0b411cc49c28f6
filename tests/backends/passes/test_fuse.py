import pytest

from tests.backends.passes.programs import after, assert_rolls_out_as_torch, kinds, network_of
from tsengine.backends.cpu.plans import EPILOGUES
from tsengine.backends.passes import Passes, optimize
from tsengine.layers import Activate, Add, AvgPool, Conv1d, Dense, Flatten, Last, Mean

RESIDUAL = [Dense(1, "relu"), Add(inputs=["input", -1])]
NARROW_HEAD = [Flatten(), Dense(16, "relu"), Dense(1)]
CASES = {
    **{name: ([Dense(1, name)], ["Dense"]) for name in ("relu", "tanh", "sigmoid")},
    "pool": ([Conv1d(1, 2, "relu", 1), AvgPool(5)], ["Conv1d"]),
    "residual": (RESIDUAL, ["Dense"]),
    "narrow head": (NARROW_HEAD, ["DenseWithHead"]),
    "not gelu": ([Dense(1, "gelu")], ["Dense", "Activate"]),
    "not pools that overlap": ([Conv1d(1, 2), AvgPool(2, 1)], ["Conv1d", "AvgPool"]),
    "not an activation after a pool": (
        [Conv1d(1, 1, pool=2), Activate("relu")],
        ["Conv1d", "Activate"],
    ),
    "not an activation after a residual": ([*RESIDUAL, Activate("tanh")], ["Dense", "Activate"]),
    "not a sum that broadcasts": ([Mean(), *RESIDUAL], ["Reduce", "Dense", "Elementwise"]),
    "not a sum that another stage reads": (
        [Dense(1), Activate("relu"), Add(inputs=[0, 1])],
        ["Dense", "Activate", "Elementwise"],
    ),
    "not a wide head": ([Dense(5, "tanh"), Last(), *NARROW_HEAD[1:]], ["Dense"] * 3),
}


@pytest.mark.parametrize("case", CASES)
def test_it_fuses(isa, case):
    layers, expected = CASES[case]
    network = network_of(4, layers)
    assert kinds(after(network, "fuse")) == expected
    assert_rolls_out_as_torch(network, 3)


@pytest.mark.parametrize("layers", [RESIDUAL, NARROW_HEAD])
def test_a_backward_pass_keeps_the_activation_that_it_reads(layers):
    graph = network_of(4, layers).architecture.graph
    assert len(kinds(optimize(graph, Passes(EPILOGUES), backward=True))) == 2
