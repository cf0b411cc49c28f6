import pytest
import torch

from tests.backends.passes.programs import after, assert_rolls_out_as_torch, kinds, network_of
from tsengine.layers import (
    Add,
    Concatenate,
    Constant,
    Dense,
    Divide,
    Flatten,
    Pad,
    Slice,
    Transpose,
)

HEAD = [Flatten(), Dense(2)]


def test_a_run_of_rearrangements_is_one_copy():
    run = [Pad(2, 1, "reflect"), Transpose(), Slice(step=-1), Slice(1, axis="width")]
    network = network_of(6, [*run, *HEAD], channels=2)
    assert kinds(after(network)) == ["Gather"] * 4 + ["Dense"]
    assert kinds(after(network, "merge")) == ["Gather", "Dense"]
    assert_rolls_out_as_torch(network)


def test_rearrangements_that_cancel_leave_nothing():
    network = network_of(6, [Transpose(), Transpose(), *HEAD], channels=2)
    assert kinds(after(network, "merge")) == ["Dense"]


@pytest.mark.parametrize(("tied_to", "products"), [(0, 2), (None, 3)])
def test_equal_stages_are_one_only_if_they_share_their_weights(tied_to, products):
    twice = [Dense(3), Dense(3, inputs="input", tied_to=tied_to), Add(inputs=[0, 1])]
    network = network_of(6, [*twice, *HEAD])
    assert kinds(after(network, "merge")).count("Dense") == products
    assert_rolls_out_as_torch(network)


def test_zeros_of_two_signs_are_not_equal():
    quotients = [Divide(inputs=["input", zero]) for zero in (0, 1)]
    network = network_of(1, [Constant(0.0), Constant(-0.0), *quotients, Concatenate(inputs=[2, 3])])
    assert network(torch.ones(1, 1).double()).flatten().tolist() == [torch.inf, -torch.inf]
