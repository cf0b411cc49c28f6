"""`device="cuda"` for data on the host: streams, forecasters and jobs. None needs DuckDB."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import tsengine as te
from tests.engine.rollout_cases import STEPS, case
from tests.jobs import inputs
from tests.parity import assert_same_bits
from tsengine.engine import offload, transfers
from tsengine.engine.transfers import resolve_device, transfers_to

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.filterwarnings("ignore:.*too few past errors"),
]
NETWORK = inputs.network().requires_grad_(False)  # for nearly all, as each network compiles anew
CLOSE = {"rtol": 1e-3, "atol": 1e-3}  # of recursions and short training runs, to the CPU's
BUSY_CYCLES = 20_000_000  # about 10 ms
#: The mean's loss is smooth, so training does not turn rounding into another sign of a gradient.
TRAINING = {"model": NETWORK.repeat(1), "steps": 5, "point": "mean"}


def assert_frames_close(actual, expected):
    key = ["unique_id", "ds"]
    actual, expected = (frame.sort_values(key, ignore_index=True) for frame in (actual, expected))
    pd.testing.assert_frame_equal(actual, expected, **CLOSE)


@pytest.fixture
def on_gpu():
    """Fails a test that allocates nothing on the GPU."""
    torch.cuda.init()
    before = torch.cuda.memory_stats().get("allocation.all.allocated", 0)
    yield
    assert torch.cuda.memory_stats()["allocation.all.allocated"] > before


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


@pytest.mark.parametrize("per_series", [False, True])
def test_a_forecaster_fits_on_the_gpu_and_opens_on_the_cpu(on_gpu, tmp_path, per_series):
    frame, options = inputs.history(), TRAINING | {"per_series": per_series}
    forecaster = te.Forecaster(inputs.H, device="cuda", **options).fit(frame)
    result = forecaster.predict(level=80)
    forecaster.save(tmp_path / "saved")
    assert_frames_close(te.Forecaster.load(tmp_path / "saved").predict(frame, level=80), result)
    on_cpu = te.Forecaster(inputs.H, **options).fit(frame).predict(level=80)
    assert_frames_close(result, on_cpu)


@pytest.mark.parametrize(
    "options",
    [{"level": 80, "trained_until": "never"}, TRAINING | {"per_series": True, "save_models": True}],
    ids=["intervals", "per series"],
)
def test_a_job_takes_the_gpu(on_gpu, tmp_path, options):
    source = inputs.write(inputs.history(), tmp_path / "input")
    there, here = (
        inputs.run(source, tmp_path / str(device), device=device, shard_rows=170, **options)
        for device in (None, "cpu")
    )
    assert_frames_close(inputs.forecasts(there), inputs.forecasts(here))


JOB_AT_ITS_LIMIT = """
import sys, threading, time
import torch
from tests.jobs import inputs
from tsengine.jobs.run import memory

def watch():
    while True:
        sizes.append(memory.resident_memory())
        time.sleep(0.01)

sizes = [memory.resident_memory()]
limit = sizes[0] + memory._RESERVE + memory._GPU_RESERVE + memory._MINIMUM + 20 * memory.MB
threading.Thread(target=watch, daemon=True).start()
inputs.run(sys.argv[1], sys.argv[2], device="cuda", memory=limit, level=80, trained_until="never")
print(sizes[0], max(sizes), limit)
"""


def test_a_job_keeps_to_the_lowest_memory_limit_that_it_accepts(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))  # so that it compiles
    source = inputs.write(inputs.history(), tmp_path / "input")
    command = [sys.executable, "-c", JOB_AT_ITS_LIMIT, source, tmp_path / "out"]
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    start, peak, limit = (int(size) // 10**6 for size in printed.split())
    print(f"resident: {start} MB at the start, {peak} at the peak, and a limit of {limit}")
    assert peak <= limit - 448  # what is left for the sample and the shards, which are tiny here
