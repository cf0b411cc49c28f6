import pytest

import tsengine as te
from tests.jobs import inputs


@pytest.fixture(scope="session")
def frame():
    return inputs.history()


@pytest.fixture
def source(frame, tmp_path):
    return inputs.write(frame, tmp_path / "input")


@pytest.fixture
def by_date(frame, tmp_path):
    return inputs.write_by_date(frame, tmp_path / "days")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(scope="session")
def expected(frame):
    return te.Forecaster(inputs.H, model=inputs.network()).fit(frame).predict()
