"""What each release saved must open whole, and give the forecasts that it gave then.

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

HERE = Path(__file__).parent


def files(kind):
    """Each release's folder, with the name of each of its files of this kind."""
    return [
        pytest.param(path.parents[1], path.stem, id=f"{path.parents[1].name}-{path.stem}")
        for path in sorted(HERE.glob(f"*/{kind}/*.safetensors"))
    ]


def jobs(releases):
    """The same for jobs, with their options."""
    return [
        pytest.param(HERE / version, name, options, id=f"{version}-{name}")
        for version, named in releases.items()
        for name, options in named.items()
    ]


# Instruction sets round differently. Each bound is this many roundings of the largest value.
ROUNDINGS = 8

pytestmark = pytest.mark.filterwarnings("ignore:.*too few past errors")


@pytest.fixture
def folder(saved, tmp_path):
    shutil.copytree(saved, tmp_path, dirs_exist_ok=True)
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


def assert_same_forecasts(frames, saved, name):
    for kind, frame in frames.items():
        expected = calls.read_table(saved / "expected" / f"{name}.{kind}.parquet")
        largest = expected.filter(like="forecast").abs().max(axis=None) if kind != "report" else 0
        bound = ROUNDINGS * torch.finfo(torch.float32).eps * largest
        if "reason" in expected:  # its wording may change
            frame, expected = (one.assign(reason=one["reason"].isna()) for one in (frame, expected))
        if kind == "report":  # which has gained columns
            frame = frame[expected.columns]
        assert_frame_equal(frame, expected, rtol=0, atol=bound, obj=f"{name}.{kind}")


@pytest.mark.parametrize(("saved", "name"), files("networks"))
def test_a_network_gives_its_forecasts(saved, name, isa):
    network = te.load(saved / "networks" / f"{name}.safetensors")
    expected = safetensors.torch.load_file(saved / "expected" / f"{name}.safetensors")
    for kind, got in calls.network_forecasts(network, expected["history"]).items():
        bound = ROUNDINGS * torch.finfo(got.dtype).eps * expected[kind].abs().max().item()
        torch.testing.assert_close(got, expected[kind], rtol=0, atol=bound)


@pytest.mark.parametrize(("saved", "name"), files("forecasters"))
def test_a_forecaster_gives_its_forecasts(saved, name, isa):
    forecaster = te.Forecaster.load(saved / "forecasters" / f"{name}.safetensors")
    assert_same_forecasts(
        calls.forecaster_forecasts(forecaster, saved / "tables", name), saved, name
    )


def test_an_import_is_copied_back_into_its_module():
    module, saved = calls.Imported().eval(), HERE / "0.2.0"
    te.load(saved / "networks/imported.safetensors").copy_to(module)
    expected = safetensors.torch.load_file(saved / "expected/imported.safetensors")
    window = expected["history"][:, -calls.STEPS - 6 : -calls.STEPS]
    torch.testing.assert_close(module(window), expected["step"])


@pytest.mark.parametrize(
    "name", sorted(str(path.relative_to(HERE)) for path in HERE.glob("*/[nf]*/*.safetensors"))
)
def test_saving_a_model_again_loses_nothing(name, tmp_path):
    load = te.load if "/networks/" in name else te.Forecaster.load
    load(HERE / name).save(tmp_path / "again")
    assert contents(tmp_path / "again") == contents(HERE / name)


@pytest.mark.parametrize(("saved", "name", "options"), jobs(calls.FINISHED_JOBS))
def test_a_finished_job_is_not_run_again(saved, name, options, folder):
    result = calls.run_job(folder, name, **options)
    assert result.computed == 0
    assert result.rows == len(calls.read_table(saved / "jobs" / name))
    assert result.statuses == result.report()["status"].value_counts().to_dict()


@pytest.mark.parametrize(("saved", "name", "options"), jobs(calls.FINISHED_JOBS))
def test_a_finished_job_serves_as_a_model(saved, name, options, folder, isa):
    result = calls.run_job(folder, "tonight", source="sales.parquet", model=f"jobs/{name}")
    assert_same_forecasts(calls.job_forecasts(result), saved, f"from_{name}")


@pytest.mark.parametrize(("saved", "name", "options"), jobs(calls.UNFINISHED_JOBS))
def test_an_unfinished_job_resumes_and_keeps_its_shards(saved, name, options, folder, isa):
    staged = (folder / f"jobs/{name}.partial/_staged").glob("part-*")
    finished = {part.name: part.read_bytes() for part in staged}
    result = calls.run_job(folder, name, **options)
    assert 0 < result.computed == result.shards - len(finished) < result.shards
    assert {part: (result.path / part).read_bytes() for part in finished} == finished
    assert_same_forecasts(calls.job_forecasts(result), saved, name)


@pytest.mark.parametrize(
    "saved", [HERE / name for name in calls.UNFINISHED_JOBS], ids=calls.UNFINISHED_JOBS
)
def test_a_job_that_was_stopped_before_its_plan_resumes(saved, folder):
    partial = folder / "jobs/shuffled_csv.partial"
    manifest = json.loads((partial / "_manifest.json").read_text())
    del manifest["plan"]
    (partial / "_manifest.json").write_text(json.dumps(manifest))
    shutil.rmtree(partial / "_staged")
    result = calls.run_job(
        folder, "shuffled_csv", **calls.UNFINISHED_JOBS[saved.name]["shuffled_csv"]
    )
    assert_same_forecasts(calls.job_forecasts(result), saved, "shuffled_csv")
    assert not partial.exists()
