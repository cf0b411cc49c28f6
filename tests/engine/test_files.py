import json
import os

import pytest
import safetensors
import safetensors.torch
import torch

import tsengine as te
from tests.graphs.forecasters import random_network
from tests.strategies import DTYPES, draws, fleet_of
from tsengine import memory
from tsengine.engine import files


@pytest.fixture
def path(tmp_path):
    te.Network(3, [te.layers.Dense(2)]).save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def test_save_and_load_round_trip(path):
    for rng in draws("round trip", 30):
        fleet = fleet_of(random_network(rng), rng.randint(1, 3)).to(rng.choice(DTYPES))
        fleet.save(path)
        loaded = te.load(str(path))
        for name in ("layers", "roles", "window", "future_steps"):
            assert getattr(loaded, name) == getattr(fleet, name)
        torch.testing.assert_close(loaded.weights, fleet.weights, rtol=0, atol=0)
        assert list(path.parent.iterdir()) == [path]


def test_any_corruption_is_detected(path):
    whole = path.read_bytes()
    expected = te.load(path)
    flipped = (whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in range(len(whole)))
    for damaged in (*flipped, *(whole[:size] for size in range(len(whole))), whole + b"\n"):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"cannot load .*model\.safetensors"):
            te.load(path)
    assert expected.weights.isfinite().all()  # it did not go on reading the file


def test_the_error_says_what_kind_of_file_it_is(path):
    with safetensors.safe_open(path, "pt") as file:
        metadata, tensors = file.metadata(), {"weights": file.get_tensor("weights").clone()}
    safetensors.torch.save_file(tensors, path, metadata | {"version": "3"})
    with pytest.raises(ValueError, match=r"format version 3.*upgrade"):
        te.load(path)
    safetensors.torch.save_file(tensors, path)
    with pytest.raises(ValueError, match="not a tsengine network"):
        te.load(path)
    torch.save(tensors, path)
    with pytest.raises(ValueError, match="not a safetensors file"):
        te.load(path)
    with pytest.raises(FileNotFoundError):
        te.load(path.with_name("absent"))


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def disk_is_full(descriptor):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", disk_is_full)
    with pytest.raises(OSError, match=r"No space.*model\.safetensors"):
        te.Network(9, [te.layers.Dense(5)]).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_saving_over_a_private_file_keeps_it_private(path):
    path.chmod(0o600)
    te.load(path).save(path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_weights_that_could_not_be_loaded_are_not_saved(path):
    before = path.read_bytes()
    with pytest.raises(TypeError, match="float16"):
        te.load(path).half().save(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("shape", [[0, 2**63], [2**62, 0, 2**62]])
def test_an_empty_tensor_of_an_impossible_shape_is_rejected(path, shape):
    metadata = {"format": "tsengine.network", "version": "1"}
    weights = {"dtype": "F32", "shape": shape, "data_offsets": [0, 0]}
    header = json.dumps({"__metadata__": metadata, "weights": weights}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header)
    with pytest.raises(ValueError, match="it is damaged"):
        te.load(path)


def test_a_file_larger_than_memory_raises(path, monkeypatch):
    monkeypatch.setattr(memory, "ALWAYS_FITS", 0)
    monkeypatch.setattr(memory, "available_memory", lambda: 100)
    with pytest.raises(MemoryError, match=r"loading .*model\.safetensors"):
        te.load(path)


def test_a_model_from_a_fleet_keeps_its_bits(tmp_path):
    foldable = [te.layers.Flatten(), te.layers.Dense(20), te.layers.Dense(1)]
    model, history = te.Network(30, foldable).repeat(3)[1], torch.randn(50, 30)
    model.save(tmp_path / "one")
    assert torch.equal(*(te.rollout(one, history, 5) for one in (model, te.load(tmp_path / "one"))))


def test_a_spec_too_long_for_the_header_is_kept(tmp_path):
    spec = "series id," * 11_000_000
    files.write(tmp_path / "model", "forecaster", spec, {"0": torch.ones(2)})
    loaded = files.load(tmp_path / "model", "forecaster", lambda text, tensors: (text, *tensors))
    assert loaded == (spec, "0")
