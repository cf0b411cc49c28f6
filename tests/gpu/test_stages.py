"""Each kind of stage on both tilings, against the reference."""

import pytest
import torch
from torch.testing import assert_close

import tsengine as te
from tests.parity import by_reference
from tests.strategies import DTYPES, fleet_of, values
from tsengine import layers
from tsengine.layers.activate import ACTIVATIONS, FUNCTIONS
from tsengine.layers.elementwise import OPERATIONS
from tsengine.layers.reductions import REDUCTIONS

pytestmark = pytest.mark.usefixtures("on_triton")
EXTREMES = [-torch.inf, -1e30, -800, -20.5, -1e-20, 0, 1e-20, 20.5, 88.6, 800, torch.inf, torch.nan]


def output_and_gradients(network, x):
    y = network(x)
    dy = values(1, *y.shape).to(x)
    return y, *torch.ops.tsengine.backward(dy, x, network.weights, network.spec, None)


def check(listed, x, **tolerance):
    network = fleet_of(te.Network(x.shape[1], listed, channels=x.shape[2], dtype=x.dtype), 1)
    tolerance = tolerance or {"rtol": 1e-12, "atol": 1e-12}
    expected = by_reference(output_and_gradients, network, x)
    assert_close(output_and_gradients(network, x), expected, equal_nan=True, **tolerance)


def with_extremes(*size):
    """Sequences with ties, each of which has one extreme value twice."""
    x = values(0, len(EXTREMES), *size).round()
    x[:, 0, 0] = x[:, -1, -1] = torch.tensor(EXTREMES)
    return x


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", [*filter(None, ACTIVATIONS), *FUNCTIONS])
def test_each_function(name, dtype):
    x = torch.cat([torch.tensor(EXTREMES), torch.linspace(-3, 3, 84)]).to(dtype).view(-1, 1, 3)
    info, gated = torch.finfo(dtype), name in ("gelu", "gelu_tanh", "silu")
    if gated:  # at infinity, what torch gives depends on the processor
        x = x.clamp(-800, 800)
    cancels = gated or name in ("tanh", "sigmoid")  # in the derivative, in torch too
    atol = 16 * info.eps if cancels else info.tiny
    check([layers.Activate(name)], x, rtol=6 * info.eps, atol=atol)


@pytest.mark.parametrize("name", ["elu", "leaky_relu"])
def test_a_slope_is_kept_and_a_fused_activation_has_the_default(name, tiling):
    listed = [layers.Dense(3, name), layers.Dense(2), layers.Activate(name, 0.3)]
    check(listed, values(0, 3, 1, 2))


@pytest.mark.parametrize("operation", OPERATIONS)
def test_each_operation_on_each_pair_of_extremes(operation):
    pairs = torch.cartesian_prod(*[torch.tensor([-torch.inf, -2, 0, 3, torch.nan]).double()] * 2)
    listed = [layers.Slice(0, 1, axis="width"), layers.Slice(1, axis="width", inputs="input")]
    check([*listed, layers.Elementwise(operation, inputs=[0, 1])], pairs[:, None])


@pytest.mark.parametrize("operation", ["subtract", "divide"])
def test_each_axis_broadcasts(operation, tiling):
    listed = [layers.Dense(1, name="column"), layers.Mean(inputs="input", name="row")]
    listed += [layers.Elementwise(operation, inputs=["column", "row"]), layers.Dense(1, inputs=1)]
    listed += [layers.Elementwise(operation, inputs=[-2, -1]), layers.Multiply(inputs=[-1, -1])]
    check(listed, values(0, 3, 5, 3))


@pytest.mark.parametrize("axis", ["time", "width"])
@pytest.mark.parametrize("operation", REDUCTIONS)
def test_each_reduction(operation, axis, tiling):
    x = with_extremes(3, 3)
    x[4] = -1 - x[4].abs()  # below the padding's zeros
    check([layers.Reduce(operation, axis)], x)


RUNS = [(1, 7, -3, 3), (-1, 0, 0, 2), (0, 4, 0, 3), (0, 1, 5, 3), (1, 0, 1, 1)]
STAGES = {
    "matmul": [layers.Transpose(), layers.MatMul(inputs=["input", -1])],
    "grouped matmul": [layers.Dense(2), layers.MatMul(3, inputs=[-1, "input"])],
    "views": [layers.Dense(2), layers.Slice(1, 5), layers.Reshape(2, 4), layers.Last()],
    "edge padding": [layers.Pad(2, 3, "edge"), layers.Slice(step=-2)],
    "irregular gather": [layers.Dense(2), layers.Gather(RUNS, 3, inputs=["input", -1])],
    "gather to registers": [layers.Gather([(0, 9, -4, 3), (0, 9, 1, 2)]), layers.Activate("tanh")],
    "repeat": [layers.Last(), layers.Repeat(6), layers.Concatenate(inputs=["input", -1])],
    "constants": [
        *(layers.Constant([0.1, -2, 3]), layers.Constant(0.1), layers.Weight(3, value=1)),
        layers.Multiply(inputs=["input", 0, 1, 2]),
    ],
    "tied and frozen": [
        *(layers.Dense(3, "tanh", frozen=["weight"]), layers.Dense(3, "tanh", tied_to=0)),
        *(layers.RNN(2, frozen=True), layers.Dense(1, frozen=["bias"])),
    ],
    "relu cells": [layers.GRU(2, activation="relu"), layers.LSTM(2, activation="relu")],
    "given state": [
        *(layers.GRU(2, return_sequences=False), layers.Activate("tanh")),
        layers.LSTM(2, return_cell=True, inputs=["input", 0, 1]),
    ],
    "registers with fan-out": [
        *(layers.Mean(), layers.Dense(3, name="a"), layers.Activate("sin", name="b")),
        *(layers.Dense(3, inputs="a"), layers.Subtract(inputs=["b", "a", -1]), layers.Softmax()),
    ],
}


@pytest.mark.parametrize("name", STAGES)
def test_each_other_stage(name, tiling):
    check(STAGES[name], values(0, 3, 6, 3))


@pytest.mark.parametrize("name", ["matmul", "irregular gather", "repeat"])
def test_infinity_and_nan_go_no_further_than_in_torch(name):
    with te.backend("triton", passes=[]):  # pruning spares a gradient the NaN of an unused step
        check(STAGES[name], with_extremes(6, 3)[-2:])


def test_one_padded_tap_in_a_lone_tile(force_tiles):
    force_tiles("lone")
    check([layers.Conv1d(2, 1, padding=1)], values(0, 2, 3, 3))


def test_a_weight_with_steps():
    check([layers.Weight(3, 4), layers.Multiply(inputs=["input", -1])], values(0, 3, 4, 3))


@pytest.mark.parametrize("passes", [None, []], ids=["with passes", "without"])
def test_a_stage_without_a_gradient_adds_no_nan(passes):
    """The roots of negative values are unused or only compared, and zero times NaN is NaN."""
    listed = [layers.Dense(2, name="y"), layers.Activate("sqrt"), layers.Activate("log")]
    listed += [layers.Elementwise("greater", inputs=[1, "y"]), layers.Add(inputs=["y", -1])]
    with te.backend("triton", passes=passes):
        check(listed, values(0, 5, 2, 1))


@pytest.mark.parametrize("passes", [None, []], ids=["with passes", "without"])
def test_the_head_of_a_chunked_graph_sees_only_the_last_chunk(passes):
    x = values(0, 2, 34, 2).abs()
    x[:, 31] *= -1  # at the end of the first chunk, the root is NaN
    listed = [layers.RNN(2), layers.Concatenate(inputs=["input", -1]), layers.Last(name="last")]
    listed += [layers.Slice(1, 2, axis="width"), layers.Activate("sqrt")]
    with te.backend("triton", passes=passes):
        check([*listed, layers.Multiply(inputs=["last", -1])], x)


def test_a_constant_joined_to_a_window_of_one_step():
    check([layers.Constant(2), layers.Concatenate(inputs=["input", -1])], values(0, 2, 1, 1))


def test_a_stage_without_a_kernel_is_named(monkeypatch):
    from tsengine.backends.triton.layers import base

    monkeypatch.delitem(base._KINDS, "MatMul")
    with pytest.raises(NotImplementedError, match="the Triton backend has no MatMul"):
        te.Network(1, [layers.MatMul(inputs=["input", "input"])])(torch.zeros(1, 1))
