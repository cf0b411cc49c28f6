"""`device=` on `rollout` and `train`. tests/gpu/test_devices.py has what needs a real GPU."""

import numpy as np
import pytest
import torch

import tsengine as te
from tests.engine.rollout_cases import COUNT, NAMES, STEPS, WINDOW, case
from tests.parity import assert_same_bits
from tsengine import layers
from tsengine.engine import offload

LINEAR = te.Network(WINDOW, [layers.Flatten(), layers.Dense(8), layers.Dense(1)])  # it folds


@pytest.mark.parametrize("size", [1, 700, 1 << 20])
@pytest.mark.parametrize("name", NAMES)
def test_chunks_change_no_bit(fake_gpu, monkeypatch, poisoned, name, size):
    monkeypatch.setattr(offload, "CHUNK_BYTES", size)
    network, history, options = case(name)
    streamed = te.rollout(network, history, STEPS, device="cuda", **options)
    assert_same_bits(streamed, te.rollout(network, history, STEPS, **options))
    assert (fake_gpu.chunks == 1) == (size == 1 << 20)


@pytest.mark.parametrize("size", [700, 1 << 20])
@pytest.mark.parametrize("name", NAMES)
def test_a_chunk_s_tensors_are_on_the_device(fake_gpu, monkeypatch, name, size):
    """All but the indices, which the op would have to wait for the GPU to check."""

    def rollout(*arguments):
        named = dict(zip(offload.rollout_op.ARGUMENTS, arguments, strict=True))
        for key, value in named.items():
            if isinstance(value, torch.Tensor):
                assert value.is_cpu == (key in ("offsets", "origins", "model_index")), key
        call = offload.check_shapes(offload.RolloutCall(*arguments))
        offload.check_values(call)
        return call.history.new_empty(call.size)

    fake_gpu.device = torch.device("meta")
    monkeypatch.setattr(offload, "CHUNK_BYTES", size)
    monkeypatch.setattr(offload.rollout_op, "rollout", rollout)
    network, history, options = case(name)
    assert te.rollout(network, history, STEPS, device="cuda", **options).is_cpu
    assert fake_gpu.chunks


def test_a_fleet_s_model_is_not_folded_when_it_is_alone_in_a_chunk(fake_gpu, monkeypatch):
    monkeypatch.setattr(offload, "CHUNK_BYTES", 1)
    fleet, history = LINEAR.repeat(COUNT), torch.randn(COUNT, WINDOW)
    streamed = te.rollout(fleet, history, 30, device="cuda")
    assert_same_bits(streamed, te.rollout(fleet, history, 30).detach())


def test_a_draw_does_not_depend_on_the_device(fake_gpu):
    history, options = torch.randn(3, 50), {"paths": 2, "noise": 1.0}
    streamed = te.rollout(LINEAR, history, 3, device="cuda", **options)
    assert_same_bits(streamed, te.rollout(LINEAR, history, 3, **options).detach())


def test_only_windows_are_sent_and_each_before_the_last_result_is_awaited(fake_gpu, monkeypatch):
    monkeypatch.setattr(offload, "CHUNK_BYTES", 10 * 4 * (WINDOW + STEPS))
    fake_gpu.device = torch.device("meta")
    te.rollout(LINEAR, np.zeros((30, 1000)), STEPS, device="cuda")
    assert fake_gpu.sent == [LINEAR.weights.shape, *[(10, WINDOW)] * 3]
    assert fake_gpu.events == ["started", *["started", "finished"] * 2, "finished"]


def test_a_large_fleet_sends_only_the_models_in_use(fake_gpu, monkeypatch):
    monkeypatch.setattr(offload, "CHUNK_BYTES", 10_000)
    te.rollout(LINEAR.repeat(100), torch.randn(3, WINDOW), 2, model_index=[7, 2, 7], device="cuda")
    assert fake_gpu.sent == [(3, WINDOW), (2, LINEAR.weights.shape[1])]


@pytest.mark.parametrize("device", ["cpu", "cuda", torch.device("cuda", 0)])
@pytest.mark.parametrize("shape", [(30,), (4, 30), (4, 30, 1), (0, 30)])
def test_arrays_give_arrays(fake_gpu, shape, device):
    history = np.random.default_rng(0).random(shape)[..., ::-1]
    history.flags.writeable = False
    streamed = te.rollout(LINEAR, history, 3, device=device)
    np.testing.assert_array_equal(streamed, te.rollout(LINEAR, history, 3), strict=True)


def test_a_single_series_may_have_channels(fake_gpu):
    network, history, options = case("plain")
    one = network, history[0], STEPS
    future = options["future"][0]
    assert_same_bits(
        te.rollout(*one, future=future, device="cuda"), te.rollout(*one, future=future)
    )


def test_an_error_names_the_caller_s_row_and_shape(fake_gpu, monkeypatch):
    monkeypatch.setattr(offload, "CHUNK_BYTES", 1)
    with pytest.raises(te.InputError, match="series 2 has 1 values"):
        te.rollout(LINEAR, torch.randn(21), 3, offsets=[0, 10, 20, 21], device="cuda")
    with pytest.raises(te.InputError, match=r"got shape \[4, 30, 2\]"):
        te.rollout(LINEAR, torch.randn(4, 30, 2), 3, device="cuda")
    assert not fake_gpu.sent


def test_running_out_of_gpu_memory_is_a_memory_error(fake_gpu, monkeypatch):
    def send(values):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(fake_gpu, "_send", send)
    with pytest.raises(MemoryError, match=r'cuda:0 is out of memory.*device="cpu"'):
        te.rollout(LINEAR, torch.randn(4, 30), 3, device="cuda")


@pytest.mark.parametrize("rows", [False, True])
def test_training_sends_series_and_not_their_windows(fake_gpu, rows):
    series = torch.randn(4, 60)
    series[1, 20] = torch.nan
    data = (torch.randn(48, WINDOW), torch.randn(48)) if rows else series
    options = {"epochs": 2, "validation": 0.2, "ensemble": True}
    there = te.train(LINEAR.repeat(2), data, device="cuda", **options)
    here = te.train(LINEAR.repeat(2), data, **options)
    assert_same_bits(there.network.weights, here.network.weights)
    assert_same_bits(there.validation_losses, here.validation_losses)
    assert 0 < max(map(np.prod, fake_gpu.sent)) <= series.numel()


@pytest.mark.parametrize(
    ("device", "message"),
    [
        ("gpu", "takes cpu, cuda or cuda:N, not 'gpu'"),
        ("", "takes cpu"),
        ("meta", "takes cpu"),
        ("cuda:-1", "takes cpu"),
        ("cuda:256", "takes cpu|cannot be used"),
        ("cuda:1", 'device="cuda:1" cannot be used, as the last GPU here is cuda:0'),
    ],
)
def test_a_bad_device_is_refused(fake_gpu, device, message):
    with pytest.raises(te.InputError, match=message):
        te.rollout(LINEAR, torch.randn(4, 30), 3, device=device)
    with pytest.raises(te.InputError, match=message):
        te.train(LINEAR, torch.randn(4, 30), epochs=1, device=device)


def test_an_absent_gpu_or_data_off_the_host_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(te.InputError, match='device="cuda" cannot be used, as torch'):
        te.rollout(LINEAR, torch.randn(4, 30), 3, device="cuda")
    with pytest.raises(TypeError, match="must be a name"):
        te.rollout(LINEAR, torch.randn(4, 30), 3, device=0)
    with pytest.raises(te.InputError, match="history is on meta"):
        te.rollout(LINEAR, torch.empty(4, 30, device="meta"), 3, device="cpu")
    with pytest.raises(te.InputError, match="data is on meta"):
        te.train(LINEAR, torch.empty(4, 30, device="meta"), epochs=1, device="cpu")
