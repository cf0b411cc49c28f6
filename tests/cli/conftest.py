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
    for name in ("fit", "backtest"):
        monkeypatch.setattr(Forecaster, name, lambda *_, **__: pytest.fail("it was fitted"))
