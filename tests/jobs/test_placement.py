"""Which device a job uses, on a stand-in that gives the CPU's bits."""

import pytest
import torch

import tsengine as te
from tests.jobs.inputs import H, assert_same_bits, forecasts, run
from tsengine.backends import triton
from tsengine.jobs.run import memory
from tsengine.jobs.run.placement import Placement
from tsengine.jobs.run.shard import ShardRunner

pytestmark = pytest.mark.filterwarnings("ignore:.*too few past errors")


@pytest.fixture(autouse=True)
def as_in_a_new_process(monkeypatch):
    monkeypatch.setattr(memory, "resident_memory", lambda: 400 * memory.MB)
    monkeypatch.setattr(triton, "installed", lambda: True)


def test_a_job_takes_the_gpu_unless_it_is_told_not_to(fake_gpu, frame, source, tmp_path):
    recipe = {"model": "rnn", "per_series": True, "steps": 5}
    expected = te.Forecaster(H, **recipe).fit(frame).predict(level=80)
    for device in ("cpu", None):
        assert not fake_gpu.sent
        result = run(source, tmp_path / str(device), level=80, device=device, **recipe)
        assert_same_bits(forecasts(result), expected)
    assert fake_gpu.chunks


def test_the_job_s_device_overrides_its_forecaster_s(fake_gpu, frame, source, out):
    forecaster = te.Forecaster(H, model="mlp", steps=5, device="cuda").fit(frame)
    fake_gpu.sent.clear()
    run(source, out, forecaster, device="cpu")
    assert not fake_gpu.sent


def test_a_job_resumes_on_another_device(fake_gpu, monkeypatch, source, out, expected):
    def all_but_the_third(runner, task, original=ShardRunner.run):
        if task[0] == 2:
            raise KeyboardInterrupt
        return original(runner, task)

    with monkeypatch.context() as patch:
        patch.setattr(ShardRunner, "run", all_but_the_third)
        with pytest.raises(KeyboardInterrupt):
            run(source, out, shard_rows=170, device="cpu")
    result = run(source, out, device="cuda")
    assert 0 < result.computed < result.shards
    assert fake_gpu.chunks
    assert_same_bits(forecasts(result), expected)


def test_the_memory_limit_must_leave_room_for_the_gpu(fake_gpu, source, out, expected):
    with pytest.raises(te.InputError, match="MB for the GPU, so pass at least memory="):
        run(source, out, memory="1.5GB", device="cuda")
    with pytest.warns(UserWarning, match="run on the CPU"):
        result = run(source, out, memory="1.5GB", device=None)
    assert not fake_gpu.sent
    assert_same_bits(forecasts(result), expected)


def test_by_default_a_forced_backend_or_no_triton_keeps_the_cpu(fake_gpu, monkeypatch):
    assert Placement.of(None, None, remote=False).uses_gpu
    with te.backend("cpu"):
        assert not Placement.of(None, None, remote=False).uses_gpu
    monkeypatch.setattr(triton, "installed", lambda: False)
    assert not Placement.of(None, None, remote=False).uses_gpu


@pytest.mark.parametrize("device", [None, "cuda"])
def test_workers_may_have_a_gpu_that_the_client_lacks(fake_gpu, monkeypatch, device):
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", lambda: False)
        placement = Placement.of(device, None, remote=True)
    assert not placement.uses_gpu
    assert placement.of_this_worker() == torch.device("cuda", 0)
