import subprocess
import sys

import pytest
import torch

import tsengine as te
from tsengine import layers
from tsengine.backends import memory

# Prints the peak memory of a rollout beyond its input and output, in MB.
MEASURE = """
import re, torch, tsengine as te
from pathlib import Path

def megabytes(field):
    return int(re.search(field + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1]) / 1024

N = 1_000_000
network = te.Network(7, [te.layers.RNN(8, "relu"), te.layers.Last(), te.layers.Dense(1)])
te.rollout(network, torch.zeros(1000, 7), 7)
network, history, options = {case}
Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
before = megabytes("VmRSS")
forecasts = te.rollout(network, history, 28, **options)
print(megabytes("VmHWM") - before - forecasts.nbytes / 2**20)
"""
A_MILLION_SEQUENCES = {
    "strided": "network, torch.rand(N, 60)[:, ::2], {}",
    "origins": "network, torch.rand(1000, 1007), dict(origins=torch.arange(7, 1007))",
    "ragged, indexed and carried": "network.repeat(50), torch.rand(9 * N), dict(state='carry', "
    "offsets=torch.arange(N + 1) * 9, model_index=torch.arange(N) % 50)",
    "quantiles": "network, torch.rand(1000, 7), dict(paths=1000, noise=1.0, quantiles=[0.1, 0.9])",
}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("case", A_MILLION_SEQUENCES)
def test_a_million_sequences_need_under_100_mb(case):
    code = MEASURE.format(case=A_MILLION_SEQUENCES[case])
    extra = float(subprocess.check_output([sys.executable, "-c", code]))
    assert extra < 100


def test_results_too_large_for_memory_are_refused():
    network = te.Network(2, [layers.Dense(4096)])
    many = torch.zeros(1, 2).expand(10**10, 2)
    for call in (
        lambda: network(many),
        lambda: te.rollout(network, torch.zeros(3, 2), 10**13, state="window"),
        lambda: te.rollout(network, many, 2**62, state="window"),
        lambda: te.ops.windows(torch.zeros(10**7), 10**6),
        lambda: te.ops.window_index([0, 10**15], 3),
        lambda: te.ops.conv_relu_pool(many[:, None], torch.zeros(4096, 1, 1)),
        lambda: network.repeat(10**10),
    ):
        with pytest.raises(MemoryError, match="GiB is available"):
            call()


def test_working_space_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 100 << 20)
    network = te.Network(2, [layers.Flatten(), layers.Dense(1)])
    with pytest.raises(MemoryError, match="working space"):
        te.rollout(network, torch.zeros(1, 2), 100, paths=10**6, noise=1.0, quantiles=[0.5])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_containers_limit_counts_what_is_already_used(monkeypatch, tmp_path):
    limit = tmp_path / "memory.max"
    monkeypatch.setattr(memory, "_CONTAINER_LIMITS", [limit])
    limit.write_text(f"{100 << 20}\n")  # less than torch alone takes
    assert memory.available_memory() == 0
    limit.write_text("max\n")
    assert memory.available_memory() > 0
