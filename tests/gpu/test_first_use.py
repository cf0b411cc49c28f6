"""A kernel that is wrong, or does not compile, costs speed and never a result."""

import warnings

import pytest
import torch
from torch.testing import assert_close

import tsengine as te
from tests.gpu.stand_ins import INTERPRETED
from tests.parity import by_reference
from tests.strategies import fleet_of, values
from tsengine import layers


@pytest.fixture(autouse=True)
def checked(monkeypatch, poisoned):
    """No kernel has been checked, and the Triton backend is chosen as it is on a GPU."""
    from tsengine.backends.triton import first_use, launch

    monkeypatch.setattr(launch, "CHECKS_FIRST_USE", True)
    monkeypatch.setattr(launch, "_kernels", {})
    monkeypatch.setattr(first_use, "forced", lambda: None)
    if INTERPRETED:
        monkeypatch.setattr("tsengine.backends.triton.samples._ROWS", 3)
        monkeypatch.setattr("tsengine.backends.triton.samples._FORECASTS", 2)
    with te.backend("triton"):
        yield


def plant(monkeypatch, spoils):
    """The kernels that `spoils` picks run with every weight cut to TF32's precision."""
    from tsengine.backends.triton.launch import Kernel

    launch = Kernel.launch

    def faulty(kernel, programs, plan, first, buffers, *others):
        if spoils(plan):
            rounded = (buffers.weights.view(torch.int32) & -(1 << 13)).view(torch.float32)
            buffers = buffers._replace(weights=rounded)
        launch(kernel, programs, plan, first, buffers, *others)

    monkeypatch.setattr(Kernel, "launch", faulty)


def mlp():
    return fleet_of(te.Network(5, [layers.Flatten(), layers.Dense(30, "tanh"), layers.Dense(1)]), 1)


def check_twice(network, x):
    """Returns the warnings, which the second call must not repeat."""
    expected = by_reference(te.rollout, network, x, 2)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            assert_close(te.rollout(network, x, 2), expected, rtol=1e-5, atol=1e-6)
    return [str(warning.message) for warning in caught]


def test_a_fault_in_the_tensor_cores_falls_back_to_multiply_adds(launches, monkeypatch):
    plant(monkeypatch, lambda plan: plan.graph.tiling.tensor_cores)
    (warning,) = check_twice(mlp(), values(0, 3, 5).float())
    assert "times what is allowed. Plain multiply-adds run instead" in warning
    assert [plan.graph.tiling.tensor_cores for plan in launches.plans] == [False, False]


def test_a_fault_in_every_kernel_falls_back_to_torch_even_after_a_call_on_zeros(
    launches, monkeypatch
):
    plant(monkeypatch, lambda plan: True)
    network = mlp()
    assert len(check_twice(network.with_weights(0 * network.weights), torch.zeros(3, 5))) == 2
    assert check_twice(network, values(0, 3, 5).float()) == []
    assert not launches


def test_a_host_that_cannot_compile_runs_torch(monkeypatch):
    def fail(kernel):
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr("tsengine.backends.triton.launch.Kernel.compile", fail)
    assert (
        "Failed to find C compiler). torch runs instead" in check_twice(mlp(), torch.ones(3, 5))[1]
    )
    with pytest.warns(RuntimeWarning, match="kernel for windows"):
        assert te.ops.windows(torch.arange(3.0)[None], 2)[1].tolist() == [[[2]]]


def test_a_forced_backend_raises(monkeypatch):
    monkeypatch.setattr("tsengine.backends.triton.first_use.forced", lambda: "triton")
    plant(monkeypatch, lambda plan: True)
    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"kernel for rollout cannot be used.*its error is"):
            te.rollout(mlp(), torch.ones(3, 5), 2)


def test_nothing_is_checked_or_condemned_during_a_capture(launches, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("tsengine.backends.triton.first_use.capturing", lambda _: True)
        assert "once before the capture" in check_twice(mlp(), torch.ones(3, 5))[0]
    assert not launches
    assert check_twice(mlp(), torch.ones(3, 5)) == []
    assert launches == ["rollout"] * 2


def test_a_sample_with_nan_is_no_anomaly(launches):
    network = te.Network(2, [layers.Activate("log"), layers.Flatten(), layers.Dense(1)])
    with torch.autograd.set_detect_anomaly(True):
        network(torch.ones(3, 2, 1)).sum().backward()
        assert torch.is_anomaly_enabled()
    assert launches == ["forward", "backward"]


def test_every_op_passes_with_its_options_and_leaves_no_trace(launches):
    listed, roles = [layers.GRU(2), layers.Last(), layers.Dense(1)], ["target", "future"]
    fleet, x = fleet_of(te.Network(2, listed, roles=roles), 2), values(0, 2, 6, 2).float()
    lstm, leaf, shares = te.nn.LSTM(2, 2, batch_first=True), x.clone().requires_grad_(), []
    random_state = torch.get_rng_state()

    options = {"model_index": [1, 0], "bounds": (-1, 1), "paths": 2, "noise": 0.1, "seed": 1}
    te.rollout(fleet, x, 1, origins=[3], future=x[..., 0], quantiles=[0.5], **options)
    te.rollout(fleet, x.flatten(0, 1), 1, offsets=[0, 5, 12], ensemble=True, future=x[..., 0])
    te.train(fleet, x, steps=1, validation=1, unroll=2, progress=shares.append)
    lstm(leaf[:, :2], (x[None, :, 0], x[None, :, 1]))[0].sum().backward()
    te.ops.conv_relu_pool(leaf.mT, torch.ones(1, 2, 2)).sum().backward()
    te.ops.gather_windows(x, torch.tensor([[1, 2]]), 2, scale=torch.ones(2, 2))

    assert set(launches) == {"rollout", "train", "forward", "backward", "windows"}
    assert shares == [1, 1]
    assert torch.equal(torch.get_rng_state(), random_state)
