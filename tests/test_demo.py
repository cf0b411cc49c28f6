import pandas as pd
from typer.testing import CliRunner

from examples import m3_table
from tsengine.cli.app import app


def test_the_demo_table_is_forecast_without_a_reading_option(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    m3_table.write(table := tmp_path / "build" / "m3.csv")
    assert "Makridakis" in table.read_text().partition("\n")[0]

    line = "forecast build/m3.csv --h 18 --level 80 --level 95 --out out.csv --plot demo.png"
    result = CliRunner().invoke(app, f"{line} --model seasonal_naive", catch_exceptions=False)
    assert result.exit_code == 0
    assert "12 steps" in result.stderr
    forecasts = pd.read_csv("out.csv")
    assert forecasts["month"].tolist() == [*range(1, 19)] * 1428
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")
