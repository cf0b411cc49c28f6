"""Calls on CUDA tensors: streams, graphs and devices."""

import pytest
import torch
from torch.testing import assert_close

import tsengine as te
from tests.gpu import forecasters
from tests.parity import assert_same_bits
from tsengine import layers

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
NETWORK = te.Network(8, [layers.LSTM(20), layers.Last(), layers.Dense(1)]).requires_grad_(False)
FOLDED = te.Network(9, forecasters.dlinear(5, 1)).requires_grad_(False)  # with an index table too

SAMPLING = {"origins": [8, 8], "bounds": (-1, [1.0]), "paths": 3, "seed": 7, "quantiles": [0.5]}


def calls(device):
    """A function that runs every op, with its tensors ready on `device`."""
    torch.manual_seed(0)
    network, history = NETWORK[:].to(device), torch.randn(100, 20).to(device)
    folded = FOLDED[:].to(device)
    weight, dy = torch.randn(5, 1, 3).to(device), torch.randn(100, 1).to(device)

    @torch.no_grad()
    def run():
        x = history[:, :8, None]
        return [
            *te.ops.windows(history, 4),
            te.ops.conv_relu_pool(history[:, None], weight, padding=1, pool=2),
            network(x),
            *torch.ops.tsengine.backward(dy, x, network.weights, network.spec, None),
            te.rollout(network, history, 40),
            te.rollout(network, history, 5, state="carry"),
            te.rollout(network, history, 2, noise=dy.abs(), **SAMPLING),
            folded(history[:, :9, None]),
            te.rollout(folded, history, 5),
        ]

    return run, history


def assert_as_on_the_cpu(results):
    assert_close([result.cpu() for result in results], calls("cpu")[0](), rtol=1e-4, atol=1e-5)


def test_no_call_waits_for_the_gpu():
    run, _ = calls("cuda")
    run()  # the first call copies the tables
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = run()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_as_on_the_cpu(results)


def test_calls_use_the_current_stream():
    run, history = calls("cuda")
    run()
    ready = history.clone()
    history.zero_()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)  # a kernel on another stream would run now, on the zeros
        history.copy_(ready)
        assert_as_on_the_cpu(run())


def indexed_calls(device):
    """Outside a capture their indices are checked on the host, which waits for them."""
    fleet, history = NETWORK.repeat(2).to(device), torch.randn(100, 8).to(device)
    rows = torch.arange(101, device=device)
    options = {"offsets": 8 * rows, "model_index": rows[1:] % 2, "noise": history[:, :1].abs()}
    index = rows[:4].view(2, 2)

    @torch.no_grad()
    def run():
        rolled = te.rollout(fleet, history.flatten(), 2, **options, **SAMPLING)
        return [rolled, *te.ops.gather_windows(history, index, 2)]

    return run, history


@pytest.mark.parametrize("ready", [calls, indexed_calls])
def test_calls_can_be_captured_in_a_graph(ready):
    run, history = ready("cuda")
    run()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = run()
    history.mul_(2)
    graph.replay()
    for replayed, expected in zip(results, run(), strict=True):
        assert_same_bits(replayed, expected)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_calls_use_their_tensors_device():
    with torch.cuda.device(0):
        assert_as_on_the_cpu(calls("cuda:1")[0]())
