"""Every op under opcheck, autograd, autocast and torch.compile."""

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves

import tsengine as te
from tsengine import layers
from tsengine.backends.torch_private import can_skip_dispatcher

CHAIN = [
    *(layers.Normalize(), layers.Conv1d(3, 2, "tanh", 1, 2), layers.LSTM(2), layers.Last()),
    *(layers.Dense(1), layers.LinearSkip(), layers.Skip(2), layers.Denormalize()),
]
NETWORK = te.Network(5, CHAIN)
DIFFERENTIABLE = ["windows", "gather_windows", "conv_relu_pool", "recurrence", "forward"]
DIFFERENTIABLE += ["rollout"]
OPS = torch.ops.tsengine


def arguments(name, dtype=torch.float64, batch=3):
    def rand(*size):
        return (torch.rand(size, dtype=dtype) + 0.1).requires_grad_()

    def states():
        return rand(2, batch, 2), rand(2, batch, 2)

    index = torch.arange(batch) % 2
    weights = (rand(2, NETWORK.weights.numel()) - 0.5).detach().requires_grad_()
    network = (rand(batch, 5, 1), weights, NETWORK.spec, index)
    conv = (rand(batch, 2, 30), rand(2, 3, 2, 3), rand(2, 3), 1, 3, index)
    recurrence = (rand(4, batch, 2), rand(2, 96), *states(), "lstm", 2, 2, 2, index)
    windows = torch.stack([index, index + 1], dim=1)
    rollout = (rand(batch, 7), weights, NETWORK.spec, 4, False, False, False, None)
    rollout += (torch.tensor([5, -1]), index, None, rand(), None, 3, rand(), index, [0.5, 0.9])
    examples = (rand(batch + 2, 7, 1), rand(batch + 2, 1, 3))
    spans = map(
        torch.tensor, ([0, batch + 1], [0, batch + 1, batch + 2], [[0, 1]] * 2, [[1, 2]] * 2)
    )
    options = '{"epochs": 2, "batch_size": 8, "unroll": 3}'
    return {
        "windows": (rand(batch, 12), 4, 2, 2),
        "window_index": (torch.arange(batch + 1) * 9, 4, 2, 2),
        "gather_windows": (rand(2, 9, 2), rand(2, 2), rand(2, 2), None, windows, 4, 2),
        "conv_relu_pool": conv,
        "conv_relu_pool_backward": (rand(batch, 3, 10), *conv),
        "recurrence": recurrence,
        "recurrence_backward": (rand(4, batch, 2), *states(), *recurrence),
        "forward": network,
        "backward": (rand(batch, 1), *network),
        "rollout": rollout,
        "rollout_backward": (rand(batch, 2, 2, 4), [True] * 6, *rollout),
        "train": (*examples, weights, NETWORK.spec, options, *spans, torch.tensor([1, 2])),
    }[name]


def each_tensor(change, values):
    return tuple(change(value) if isinstance(value, torch.Tensor) else value for value in values)


BACKWARDS = ["conv_relu_pool_backward", "recurrence_backward", "backward", "rollout_backward"]
EVERY_OP = [*DIFFERENTIABLE, *BACKWARDS, "train", "window_index"]
each_op = pytest.mark.parametrize("name", EVERY_OP)


def test_no_op_is_left_out_of_these_tests():
    registered = {name for name in torch._C._dispatch_get_all_op_names() if "tsengine::" in name}
    assert registered == {f"tsengine::{name}" for name in [*EVERY_OP, "no_gradient"]}


@each_op
def test_opcheck(backend, name):
    inputs = arguments(name)
    if name not in DIFFERENTIABLE:
        inputs = each_tensor(torch.Tensor.detach, inputs)
    assert set(torch.library.opcheck(getattr(OPS, name), inputs).values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradcheck(any_backend, name):
    batch = any_backend.size(3, 1)
    if batch == 1 and name in ("recurrence", "rollout"):
        pytest.skip("too long to interpret; tests/gpu checks smaller ones")
    briefly = {"fast_mode": True, "check_undefined_grad": False} if batch == 1 else {}
    assert torch.autograd.gradcheck(getattr(OPS, name), arguments(name, batch=batch), **briefly)


@pytest.mark.parametrize("name", ["train", *BACKWARDS])
def test_an_op_without_a_gradient_raises_when_asked_for_one(name):
    result = tree_leaves(getattr(OPS, name)(*arguments(name)))[0]
    with pytest.raises(NotImplementedError, match=f"tsengine::{name} has no gradient"):
        result.sum().backward()


def test_a_forward_mode_tangent_is_refused_and_not_dropped():
    with torch.no_grad(), forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        NETWORK(forward_ad.make_dual(torch.rand(2, 5), torch.ones(2, 5)))


@each_op
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_autograd(name, mode):
    inputs = arguments(name)
    with mode():
        result = getattr(OPS, name)(*inputs)
    assert not any(tensor.requires_grad for tensor in tree_leaves(result))
    torch.testing.assert_close(result, getattr(OPS, name)(*inputs), rtol=0, atol=0)


@each_op
def test_autocast_computes_in_float32(backend, name):
    def cast(dtype):
        return lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor

    halves = each_tensor(cast(torch.bfloat16), arguments(name, torch.float32))
    with torch.autocast("cpu"):
        result = getattr(OPS, name)(*halves)
    expected = getattr(OPS, name)(*each_tensor(cast(torch.float32), halves))
    torch.testing.assert_close(result, expected, rtol=0, atol=0)


def spread(tensor):
    """The same values with gaps between them, and the axes in reverse order in memory."""
    axes = list(reversed(range(tensor.dim())))
    return torch.stack([tensor.permute(axes)] * 2, dim=-1)[..., 1].permute(axes)


@each_op
@pytest.mark.parametrize("batch", [0, 1, 20])
def test_strided_empty_and_size_one_inputs(compiled, name, batch):
    if compiled.size(1, 0) == 0 and (batch == 1 or name in ("train", "rollout_backward")):
        pytest.skip("too long to interpret, and tests/gpu has smaller ones")
    inputs = arguments(name, batch=compiled.size(batch, 2))
    with te.backend("reference"):
        expected = getattr(OPS, name)(*inputs)
    torch.testing.assert_close(getattr(OPS, name)(*each_tensor(spread, inputs)), expected)


@each_op
def test_direct_calls_refuse_each_tensor_of_a_wrong_shape_or_type(name):
    inputs = arguments(name)
    for place, value in enumerate(inputs):
        if isinstance(value, torch.Tensor):
            wrong = [value.to(torch.int16)]
            wrong += [] if name == "windows" else [value[None, None, None].repeat_interleave(7, 0)]
            for tensor in wrong:
                with pytest.raises((TypeError, ValueError)):
                    getattr(OPS, name)(*inputs[:place], tensor, *inputs[place + 1 :])


def test_a_rollout_skips_the_dispatcher_only_when_no_mode_would_see_it():
    history = torch.rand(3, 5)
    expected = te.rollout(NETWORK, history, 4)
    with torch.no_grad():
        assert can_skip_dispatcher(history, NETWORK.weights)
        assert torch.equal(te.rollout(NETWORK, history, np.int64(4)), expected)
        assert torch.equal(te.rollout(NETWORK, torch._neg_view(-history), 4), expected)
        with torch.profiler.profile() as profile:
            te.rollout(NETWORK, history, 4)
        assert "tsengine::rollout" in {event.name for event in profile.events()}
        assert "tsengine.rollout" in make_fx(lambda x: te.rollout(NETWORK, x, 4))(history).code
        with torch.autocast("cpu"):
            assert te.rollout(NETWORK, history.bfloat16(), 4).dtype == torch.float32
        with pytest.raises(MemoryError):
            te.rollout(NETWORK, history, np.int64(2**62))


def everything(series, gru, weight):
    inputs, targets = te.ops.windows(series, 5)
    offsets = torch.arange(len(series) + 1) * series.shape[1]
    ragged, _ = te.ops.windows(series.flatten(), 5, offsets=offsets)
    states, _ = te.ops.recurrence(inputs, gru.all_weights, "gru")
    pooled = te.ops.conv_relu_pool(states.mT, weight, padding=1, pool=2)
    loss = (NETWORK(inputs.flatten(0, 1)) - targets.flatten(0, 1)).square().mean()
    forecast = te.rollout(NETWORK, series, 3, origins=[5, 6], bounds=(0, None), paths=2, noise=0.1)
    return loss + pooled.sum() + ragged.sum(), forecast


def test_the_public_calls_compile_into_one_graph():
    class Weights:
        all_weights = torch.nn.GRU(5, 3).all_weights

    weight = torch.randn(2, 3, 3, requires_grad=True)
    compiled = torch.compile(lambda series: everything(series, Weights, weight), fullgraph=True)
    for size in [(2, 12), (3, 15)]:  # the second makes the shapes dynamic
        series = torch.rand(size, requires_grad=True)
        with torch.no_grad():
            torch.testing.assert_close(compiled(series), everything(series, Weights, weight))

    leaves = [series, weight, NETWORK.weights]
    compiled = torch.compile(lambda series: everything(series, Weights, weight)[0], fullgraph=True)
    expected = torch.autograd.grad(everything(series, Weights, weight)[0], leaves)
    torch.testing.assert_close(torch.autograd.grad(compiled(series), leaves), expected)


def test_a_compiled_rollout_has_the_same_gradients():
    compiled = torch.compile(te.rollout, fullgraph=True, backend="aot_eager")
    leaves = [torch.rand(3, 5, requires_grad=True), NETWORK.weights]
    got, expected = (roll(NETWORK, leaves[0], 4).sum() for roll in (compiled, te.rollout))
    assert torch.equal(got, expected)
    torch.testing.assert_close(*(torch.autograd.grad(total, leaves) for total in (got, expected)))
