"""Sizes past the limits of a grid and of an int32, data races, and the kernels' cache on disk."""

import os
import subprocess
import sys

import pytest
import torch

import tsengine as te
from tests.gpu.full_size import (
    DEVICE,
    NETWORKS,
    assert_as_the_reference,
    assert_passes,
    forecasts,
    gradients,
    needs_a_gpu,
    normal,
    on_the_reference,
)
from tests.parity import assert_same_bits, largest

pytestmark = pytest.mark.usefixtures("triton_forced")
MANY = 70_001  # a grid's second and third axes stop at 65,535
FULL = 20_011  # sequences, which keep every multiprocessor busy
FAR = 2**31


@pytest.fixture(autouse=True)
def memory_returned():
    """Some of these take 9 GB, which torch would keep from the other processes on the GPU."""
    yield
    torch.cuda.empty_cache()


@needs_a_gpu
def test_more_series_than_a_grid_has_rows():
    network = NETWORKS["MLP"]().to(DEVICE)
    x, fleet = normal(MANY, network.window), network.repeat(MANY)
    for models in (network, fleet):
        assert_as_the_reference(forecasts, models, x, 3, terms=[largest(x)])
    assert_passes(fleet, x, normal(MANY, 1))
    assert_same_bits(torch.cat(te.ops.windows(x, 2), -1), x.unfold(1, 3, 1))


@needs_a_gpu
def test_more_models_in_training_than_a_grid_has_rows():
    fleet, series = NETWORKS["MLP"]().repeat(MANY).to(DEVICE), normal(MANY, 12)

    def losses(fleet, series):
        return te.train(fleet, series, epochs=2, progress=False).losses

    [exact] = on_the_reference(losses, (fleet[-40:], series[-40:]))
    assert largest(losses(fleet, series)[-40:].cpu() - exact) <= 1e-5 * largest(exact)


def test_inputs_past_two_to_the_31(tmp_path):
    """The interpreter's integers overflow as a GPU's do. Its values lie in a sparse file."""
    if DEVICE == "cuda":
        values = torch.zeros(FAR + 64, device=DEVICE)
    else:
        values = torch.from_file(str(tmp_path / "values"), True, FAR + 64, dtype=torch.float32)
        (tmp_path / "values").unlink()
    network, spread = NETWORKS["MLP"]().to(DEVICE), values.as_strided((3, 4), (FAR // 2 + 8, 1))
    spread.copy_(normal(3, 4))
    assert_as_the_reference(forecasts, network, spread, 3, terms=[largest(spread)])
    assert_passes(network, spread, normal(3, 1))

    ends, windows = [16, FAR - 2, FAR + 2, FAR + 64], normal(4, 4)  # the third straddles the limit
    for end, window in zip(ends, windows, strict=True):
        values[end - 4 : end] = window
    got = forecasts(network, values, 3, {"offsets": [0, *ends]})
    assert_as_the_reference(forecasts, network, windows, 3, terms=[largest(windows)], got=got)
    index = torch.tensor([[0, end - 4] for end in ends], device=DEVICE)
    assert_same_bits(torch.cat(te.ops.gather_windows(values[None], index, 3), -1), windows)


@needs_a_gpu
def test_forecasts_past_two_to_the_31():
    network, history = NETWORKS["MLP"]().to(DEVICE), torch.randn(FAR // 64 + 8, 4, device=DEVICE)
    got, last = forecasts(network, history, 64)[-16:], history[-16:]
    assert_as_the_reference(forecasts, network, last, 64, terms=[largest(last)], got=got)


@needs_a_gpu
@pytest.mark.parametrize("name", ["LSTM 64", "CNN", "MLP"])
def test_a_full_gpu_repeats_its_bits(name):
    """A missing barrier shows as a result that moves."""
    network = NETWORKS[name]().to(DEVICE)
    x, grad_output = normal(FULL, network.window, 1), normal(FULL, 1)

    def run():
        return forecasts(network, x, 40), *gradients(network, x, grad_output)

    first = run()
    assert_as_the_reference(
        forecasts, network, x[-64:], 1, terms=[largest(x)], got=first[0][-64:, :1]
    )
    for _ in range(20):
        for got, expected in zip(run(), first, strict=True):
            assert_same_bits(got, expected)


@needs_a_gpu
def test_training_on_a_full_gpu_repeats_its_bits():
    fleet, series = NETWORKS["RNN 8"]().repeat(FULL // 20).to(DEVICE), normal(FULL // 20, 300)
    first, *others = (te.train(fleet, series, epochs=5, progress=False) for _ in range(5))
    assert not torch.equal(first.network.weights, fleet.weights)
    for fit in others:
        assert_same_bits(fit.network.weights, first.network.weights)


FIRST_CALLS = """
import torch, tsengine as te

layers = [te.layers.Flatten(), te.layers.Dense(10, "tanh"), te.layers.Dense(1)]
fleet, series = te.Network(4, layers).repeat(2).cuda(), torch.rand(2, 40).cuda()
with torch.no_grad():
    assert te.rollout(fleet, series, 2).isfinite().all()
assert te.train(fleet, series, epochs=1, progress=False).losses.isfinite().all()
"""


@needs_a_gpu
def test_a_second_process_compiles_nothing(tmp_path):
    environment = os.environ | {"TRITON_CACHE_DIR": str(tmp_path), "TSENGINE_BACKEND": "triton"}

    def cached_after_the_first_calls():
        subprocess.run([sys.executable, "-c", FIRST_CALLS], env=environment, check=True)
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.cubin")}

    assert (cold := cached_after_the_first_calls())
    assert cached_after_the_first_calls() == cold
