import signal

import pytest
import torch
from hypothesis import HealthCheck, settings

import tsengine as te
from tests.engine.fake_gpu import FakeGpu
from tests.gpu import stand_ins
from tests.parity import Kernels

stand_ins.install()
# A shell starts a background job with Ctrl-C ignored, and a test that sends it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def poisoned():
    """Makes `torch.empty` give NaN, so that a result which a kernel leaves unwritten fails."""
    torch.use_deterministic_algorithms(True)
    assert torch.empty(3).isnan().all()
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def fake_gpu(monkeypatch):
    return FakeGpu(monkeypatch)


@pytest.fixture(params=te.instruction_sets())
def isa(request, poisoned):
    with te.backend("cpu", isa=request.param):
        yield request.param


@pytest.fixture(params=["reference", "cpu"])
def backend(request, poisoned):
    with te.backend(request.param):
        yield request.param


@pytest.fixture(params=["cpu", "triton"])
def kernels(request, poisoned):
    """Each compiled backend, for a test that forces it where it wants to."""
    return Kernels(request.param)


@pytest.fixture(params=[*te.instruction_sets(), "triton"])
def compiled(request, poisoned):
    """Forces the C++ kernels on each instruction set, and then Triton's."""
    name, isa = ("triton", None) if request.param == "triton" else ("cpu", request.param)
    with te.backend(name, isa=isa):
        yield Kernels(name)


@pytest.fixture(params=["reference", "cpu", "triton"])
def any_backend(request, poisoned):
    with te.backend(request.param):
        yield Kernels(request.param)
