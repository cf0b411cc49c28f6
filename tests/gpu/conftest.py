import pytest
import torch

import tsengine as te


@pytest.fixture
def triton_forced():
    with te.backend("triton"):
        yield


@pytest.fixture
def on_triton(poisoned, triton_forced):
    """Where a result that a kernel leaves unwritten is NaN."""


@pytest.fixture
def on_gpu():
    """Fails a test that allocates nothing on the GPU."""
    torch.cuda.init()
    before = torch.cuda.memory_stats().get("allocation.all.allocated", 0)
    yield
    assert torch.cuda.memory_stats()["allocation.all.allocated"] > before


@pytest.fixture
def force_tiles(monkeypatch):
    """Forces a kind of tile. "narrow" applies wherever the layers allow it."""
    from tsengine.backends.triton.drivers import batch, rollout, train
    from tsengine.backends.triton.tile import selection, tiling

    drivers = (batch, rollout, train)
    changes = {
        "narrow": {},
        "wide": {"lanes": tiling.MANY},
        "few": {"lanes": tiling.FEW},
        "lone": {"lanes": tiling.LONE},
        "plain": {"plain": True},
    }

    def force(kind):
        def tiling_for(graph, target, backward):
            return selection.tiling_for(graph, target._replace(**changes[kind]), backward)

        for limit in ("_NARROW_WEIGHTS", "_NARROW_ROWS"):
            monkeypatch.setattr(selection, limit, 1024 if kind == "narrow" else 0)
        for driver in drivers:
            monkeypatch.setattr(driver, "tiling_for", tiling_for)
            driver._plan.cache_clear()
        return kind

    yield force
    for driver in drivers:
        driver._plan.cache_clear()


@pytest.fixture(params=["narrow", "wide"])
def tiling(request, force_tiles):
    return force_tiles(request.param)


@pytest.fixture
def launches(monkeypatch):
    """The name of each kernel that is launched for a caller, with its plan and its programs."""
    from tsengine.backends.triton.launch import Kernel

    launched, launch = Launches(), Kernel.launch

    def counted(kernel, programs, plan, *arguments):
        if kernel.passed:
            launched.append(kernel.source.fn.__name__.removesuffix("_kernel"))
            launched.plans.append(plan)
            launched.programs.append(programs)
        launch(kernel, programs, plan, *arguments)

    monkeypatch.setattr(Kernel, "launch", counted)
    return launched


class Launches(list):
    def __init__(self):
        self.plans, self.programs = [], []
