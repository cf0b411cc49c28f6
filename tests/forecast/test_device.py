"""A forecaster's `device=`, on a stand-in that gives the CPU's bits."""

import pandas as pd
import pytest
import torch
from safetensors import safe_open

import tsengine as te
from tests.forecast.tables import as_if_trained, own_network, quick, shops
from tsengine.backends.cpu import CpuBackend

pytestmark = pytest.mark.filterwarnings("ignore:.*too few past errors")

MODELS = {
    "auto": {},
    "per series": {"model": "mlp", "per_series": True, "members": 2},
    "untrained": {"model": own_network()},
    "trained": {"model": as_if_trained(own_network()), "steps": None, "trained_until": "never"},
}


@pytest.mark.parametrize("name", MODELS)
def test_every_kernel_runs_on_the_device(fake_gpu, monkeypatch, name):
    def results(device):
        forecaster = quick(device=device, **MODELS[name]).fit(shops())
        frames = forecaster.predict(), forecaster.predict(level=80), forecaster.simulate(paths=2)
        return pd.concat([*frames, forecaster.cross_validation(shops())])

    def while_held(kernel):
        def call(*arguments):
            assert fake_gpu.lock._is_owned()
            return kernel(*arguments)

        return call

    expected = results("cpu")
    assert not fake_gpu.sent
    for kernel in ("rollout", "train"):
        monkeypatch.setattr(CpuBackend, kernel, while_held(getattr(CpuBackend, kernel)))
    pd.testing.assert_frame_equal(results("cuda"), expected, check_exact=True)
    assert fake_gpu.chunks


def test_the_device_is_not_saved(fake_gpu, tmp_path):
    for device in ("cpu", "cuda"):
        quick(model="mlp", device=device).fit(shops()).save(tmp_path / device)
    cpu, cuda = (safe_open(tmp_path / device, "pt").metadata() for device in ("cpu", "cuda"))
    assert cpu == cuda  # the checksum of the tensors too
    fake_gpu.events.clear()
    te.Forecaster.load(tmp_path / "cuda").predict(shops())
    assert not fake_gpu.chunks
    te.Forecaster.load(tmp_path / "cpu", device="cuda").predict(shops())
    assert fake_gpu.chunks


def test_an_absent_gpu_is_refused_before_the_fit(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(te.InputError, match='device="cuda" cannot be used'):
        quick(device="cuda")
