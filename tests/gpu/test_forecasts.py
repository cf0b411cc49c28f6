"""`device="cuda"` for forecasters and jobs. None needs DuckDB."""

import subprocess
import sys

import pytest
import torch

import tsengine as te

# A GPU host may have the engine's libraries alone.
pd = pytest.importorskip("pandas")
inputs = pytest.importorskip("tests.jobs.inputs")

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.filterwarnings("ignore:.*too few past errors"),
]
CLOSE = {"rtol": 1e-3, "atol": 1e-3}  # of recursions and short training runs, to the CPU's
#: The mean's loss is smooth, so training does not turn rounding into another sign of a gradient.
TRAINING = {"model": inputs.network().requires_grad_(False).repeat(1), "steps": 5, "point": "mean"}


def assert_frames_close(actual, expected):
    key = ["unique_id", "ds"]
    actual, expected = (frame.sort_values(key, ignore_index=True) for frame in (actual, expected))
    pd.testing.assert_frame_equal(actual, expected, **CLOSE)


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
