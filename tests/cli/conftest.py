import pytest

from tests.cli.commands import sales, save
from tsengine import Forecaster


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with sales.csv."""
    monkeypatch.chdir(tmp_path)
    save(sales())
    return tmp_path


@pytest.fixture
def no_fit(monkeypatch):
    monkeypatch.setattr(Forecaster, "_fit", lambda *_, **__: pytest.fail("it was fitted"))
