import sys

import pytest
import torch

import tsengine as te
from benchmarks.cases.memory import ROLLOUTS, measure
from tsengine import layers, memory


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


@pytest.mark.parametrize(
    ("own", "files", "left"),
    [
        ("0::/", {"memory.max": 300}, 200),
        ("0::/", {"memory.max": 50}, 0),
        ("0::/slurm/job/step", {"slurm/job/step/memory.max": "max", "slurm/memory.max": 300}, 200),
        ("0::/a/b", {"a/b/memory.max": 250, "a/memory.max": 300, "other/memory.max": 1}, 150),
        ("0::/a/b", {"a/memory.max": 300, "a/memory.stat": "anon 280\nfile 290"}, 20),
        ("5:cpu:/x\n4:blkio,memory:/a/b\n0::/", {"memory/a/memory.limit_in_bytes": 300}, 200),
        ("4:memory:/docker/unmounted", {"memory/memory.limit_in_bytes": 300}, 200),
    ],
)
def test_the_tightest_cgroup_limit_counts(monkeypatch, tmp_path, own, files, left):
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "resident_memory", lambda: 100)
    assert memory.available_memory() == left


def test_a_limit_on_the_address_space_counts(monkeypatch):
    monkeypatch.setattr(memory.resource, "getrlimit", lambda _: (100 << 20, -1))
    assert memory.available_memory() == 0


def test_macos_offers_all_ram_but_that_of_this_process(monkeypatch):
    monkeypatch.setattr(memory.sys, "platform", "darwin")
    monkeypatch.setattr(memory, "resident_memory", lambda: 100)
    assert memory._left_in_system() == memory.psutil.virtual_memory().total - 100


def test_resident_memory_counts_the_pages_that_are_written():
    before = memory.resident_memory()
    block = torch.ones(200 << 20, dtype=torch.uint8)
    assert memory.resident_memory() - before == pytest.approx(block.numel(), rel=0.1)
