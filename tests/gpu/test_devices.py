"""`device="cuda"` for data on the host: its streams, chunks and threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import tsengine as te
from tests.engine.rollout_cases import STEPS, case
from tests.parity import assert_same_bits
from tsengine import layers
from tsengine.engine import offload, transfers
from tsengine.engine.transfers import resolve_device, transfers_to

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
LAYERS = [layers.RNN(8, "relu"), layers.Last(), layers.Dense(1), layers.Skip()]
NETWORK = te.Network(7, LAYERS, seed=0).requires_grad_(
    False
)  # for nearly all, as each network compiles anew
CLOSE = {"rtol": 1e-3, "atol": 1e-3}  # of recursions and short training runs, to the CPU's
BUSY_CYCLES = 20_000_000  # about 10 ms


@pytest.mark.parametrize("slow", ["kernels", "_uploads", "_downloads"])
def test_copies_and_kernels_wait_for_each_other(slow):
    """With one stream held up, a missing wait or a buffer reused too soon gives wrong values."""
    values = torch.randn(12, 1 << 16)
    out, pending = torch.zeros_like(values), []
    with torch.cuda.stream(torch.cuda.Stream()), transfers_to(resolve_device("cuda")) as gpu:
        for row, result in zip(values, out, strict=True):
            with torch.cuda.stream(getattr(gpu, slow, None)):
                torch.cuda._sleep(BUSY_CYCLES)
            pending.append(gpu.download(2 * gpu.upload(row), result))
        for finish in pending:
            finish()
    assert_same_bits(out, 2 * values)


def test_a_copy_too_large_to_pin_arrives_too(monkeypatch):
    monkeypatch.setattr(transfers, "_MAX_PINNED_BYTES", 16)
    windows, out = torch.randn(50)[3:].unfold(0, 5, 1), torch.zeros(43, 5)
    with transfers_to(resolve_device("cuda")) as gpu:
        gpu.download(gpu.upload(windows) + 1, out)()
    assert_same_bits(out, windows + 1)


def test_chunks_change_no_bit_and_bound_the_memory(monkeypatch):
    monkeypatch.setattr(offload, "CHUNK_BYTES", 4 << 20)
    history = torch.rand(1_000_000, 12)
    whole = te.rollout(NETWORK[:].cuda(), history.cuda(), 28).detach().cpu()
    torch.cuda.reset_peak_memory_stats()
    te.rollout(NETWORK, history[:30_000], 28, device="cuda")
    one_chunk = torch.cuda.max_memory_allocated()
    assert_same_bits(te.rollout(NETWORK, history, 28, device="cuda"), whole)
    assert torch.cuda.max_memory_allocated() < one_chunk + 4 * offload.CHUNK_BYTES


@pytest.mark.parametrize("name", ["model_index", "ragged", "paths"])
def test_options_are_split_with_their_series(monkeypatch, on_gpu, name):
    monkeypatch.setattr(offload, "CHUNK_BYTES", 700)
    network, history, options = case(name)
    streamed = te.rollout(network, history, STEPS, device="cuda", **options)
    assert_close(streamed, te.rollout(network, history, STEPS, **options), **CLOSE)


def test_an_array_streams_to_a_network_on_the_gpu(on_gpu):
    history = np.random.default_rng(0).random((100, 30))
    streamed = te.rollout(NETWORK[:].cuda(), history, 5)
    assert_close(streamed, te.rollout(NETWORK, history, 5), **CLOSE)


def test_threads_share_the_gpu(monkeypatch, on_gpu):
    monkeypatch.setattr(offload, "CHUNK_BYTES", 1 << 16)
    histories = torch.rand(8, 5000, 7)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda one: te.rollout(NETWORK, one, 5, device="cuda"), histories)
    assert_close(list(results), [te.rollout(NETWORK, one, 5) for one in histories], **CLOSE)


def test_training_returns_to_the_network_s_device(on_gpu):
    series = torch.rand(6, 60)
    series[1, 20] = torch.nan
    options = {"steps": 5, "schedule": "one_cycle", "clip": 1.0}  # as a forecaster's
    there, here = (te.train(NETWORK, series, device=one, **options) for one in ("cuda", "cpu"))
    assert_close(there.network.weights, here.network.weights, **CLOSE)
    assert_close(there.losses, here.losses, **CLOSE)
