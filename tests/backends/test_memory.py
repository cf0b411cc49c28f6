import sys

import pytest
import torch

import tsengine as te
from benchmarks.cases.memory import ROLLOUTS, measure
from tsengine import layers
from tsengine.backends import memory


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("case", ROLLOUTS)
def test_a_million_sequences_need_under_100_mb(case):
    assert measure(case)["extra MB"] < 100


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


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere it is the peak")
def test_resident_memory_counts_the_pages_that_are_written():
    before = memory.resident_memory()
    block = torch.ones(200 << 20, dtype=torch.uint8)
    assert memory.resident_memory() - before == pytest.approx(block.numel(), rel=0.1)
