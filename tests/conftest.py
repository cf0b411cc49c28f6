import pytest
import torch
from hypothesis import HealthCheck, settings

import tsengine as te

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


@pytest.fixture(params=te.instruction_sets())
def isa(request, poisoned):
    with te.backend("cpu", isa=request.param):
        yield request.param


@pytest.fixture(params=["reference", "cpu"])
def backend(request, poisoned):
    with te.backend(request.param):
        yield request.param
