"""What version 0.1.0 saved must open whole, and give the forecasts that it gave then.

Never write these files again to make a test pass. The tests use only the documented API.
"""

import json
import shutil
from pathlib import Path

import pytest
import safetensors
import safetensors.torch
import torch
from pandas.testing import assert_frame_equal

import tsengine as te
from tests.compatibility import calls

SAVED = Path(__file__).with_name("0.1.0")
NETWORKS = sorted(path.stem for path in (SAVED / "networks").iterdir())
FORECASTERS = sorted(path.stem for path in (SAVED / "forecasters").iterdir())

# Instruction sets round differently. Each bound is this many roundings of the largest value.
ROUNDINGS = 8

pytestmark = pytest.mark.filterwarnings("ignore:.*too few past errors")


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(SAVED, tmp_path, dirs_exist_ok=True)
    calls.set_modification_times(tmp_path)
    return tmp_path


def contents(path):
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    tensors = safetensors.torch.load_file(path)
    header = {"format": metadata["format"]} | json.loads(metadata["spec"])
    return header, {
        name: (tensor.shape, tensor.numpy().tobytes()) for name, tensor in tensors.items()
    }


def assert_same_forecasts(frames, name):
    for kind, frame in frames.items():
        expected = calls.read_table(SAVED / "expected" / f"{name}.{kind}.parquet")
        largest = expected.filter(like="forecast").abs().max(axis=None) if kind != "report" else 0
        bound = ROUNDINGS * torch.finfo(torch.float32).eps * largest
        if "reason" in expected:  # its wording may change
            frame, expected = (one.assign(reason=one["reason"].isna()) for one in (frame, expected))
        frame = frame.drop(columns="empty_inputs", errors="ignore")  # which is newer
        if kind == "report":  # which has gained columns
            frame = frame[expected.columns]
        assert_frame_equal(frame, expected, rtol=0, atol=bound, obj=f"{name}.{kind}")


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_gives_its_forecasts(name, isa):
    network = te.load(SAVED / "networks" / f"{name}.safetensors")
    expected = safetensors.torch.load_file(SAVED / "expected" / f"{name}.safetensors")
    for kind, got in calls.network_forecasts(network, expected["history"]).items():
        bound = ROUNDINGS * torch.finfo(got.dtype).eps * expected[kind].abs().max().item()
        torch.testing.assert_close(got, expected[kind], rtol=0, atol=bound)


@pytest.mark.parametrize("name", FORECASTERS)
def test_a_forecaster_gives_its_forecasts(name, isa):
    forecaster = te.Forecaster.load(SAVED / "forecasters" / f"{name}.safetensors")
    assert_same_forecasts(calls.forecaster_forecasts(forecaster, SAVED / "tables", name), name)


@pytest.mark.parametrize(
    "name", sorted(str(path.relative_to(SAVED)) for path in SAVED.glob("[nf]*/*.safetensors"))
)
def test_saving_a_model_again_loses_nothing(name, tmp_path):
    load = te.load if name.startswith("networks") else te.Forecaster.load
    load(SAVED / name).save(tmp_path / "again")
    assert contents(tmp_path / "again") == contents(SAVED / name)


@pytest.mark.parametrize("name", calls.FINISHED_JOBS)
def test_a_finished_job_is_not_run_again(name, folder):
    result = calls.run_job(folder, name, **calls.FINISHED_JOBS[name])
    assert result.computed == 0
    assert result.rows == len(calls.read_table(SAVED / "jobs" / name))
    assert result.statuses == result.report()["status"].value_counts().to_dict()


@pytest.mark.parametrize("name", calls.FINISHED_JOBS)
def test_a_finished_job_serves_as_a_model(name, folder, isa):
    result = calls.run_job(folder, "tonight", source="sales.parquet", model=f"jobs/{name}")
    assert_same_forecasts(calls.job_forecasts(result), f"from_{name}")


@pytest.mark.parametrize("name", calls.UNFINISHED_JOBS)
def test_an_unfinished_job_resumes_and_keeps_its_shards(name, folder, isa):
    staged = (folder / f"jobs/{name}.partial/_staged").glob("part-*")
    finished = {part.name: part.read_bytes() for part in staged}
    result = calls.run_job(folder, name, **calls.UNFINISHED_JOBS[name])
    assert 0 < result.computed == result.shards - len(finished) < result.shards
    assert {part: (result.path / part).read_bytes() for part in finished} == finished
    assert_same_forecasts(calls.job_forecasts(result), name)


def test_a_job_that_was_stopped_before_its_plan_resumes(folder):
    partial = folder / "jobs/shuffled_csv.partial"
    manifest = json.loads((partial / "_manifest.json").read_text())
    del manifest["plan"]
    (partial / "_manifest.json").write_text(json.dumps(manifest))
    shutil.rmtree(partial / "_staged")
    result = calls.run_job(folder, "shuffled_csv", **calls.UNFINISHED_JOBS["shuffled_csv"])
    assert_same_forecasts(calls.job_forecasts(result), "shuffled_csv")
    assert not partial.exists()
