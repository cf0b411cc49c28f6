import pytest

import tsengine as te


@pytest.fixture
def on_triton(poisoned):
    with te.backend("triton"):
        yield


@pytest.fixture(params=["narrow", "wide"])
def tiling(request, monkeypatch):
    """Forces wide tiles, or narrow ones wherever the layers allow them."""
    from tsengine.backends.triton.drivers import batch, rollout, train
    from tsengine.backends.triton.tile import tiling

    def forget_plans():
        for driver in (batch, rollout, train):
            driver._plan.cache_clear()

    for limit in ("_PRELOAD_WORDS", "_NARROW_ROWS"):
        monkeypatch.setattr(tiling, limit, 1024 if request.param == "narrow" else 0)
    forget_plans()
    yield request.param
    forget_plans()


@pytest.fixture
def launches(monkeypatch):
    """The name of each kernel that is launched, and its plan."""
    from tsengine.backends.triton.drivers import schedule

    launched, launch = Launches(), schedule.launch

    def counted(kernel, programs, warps, on, plan, *arguments):
        launched.append(kernel.fn.__name__.removesuffix("_kernel"))
        launched.plans.append(plan)
        launch(kernel, programs, warps, on, plan, *arguments)

    monkeypatch.setattr(schedule, "launch", counted)
    return launched


class Launches(list):
    def __init__(self):
        self.plans = []
