import numpy as np
import pandas as pd
import pytest
from utilsforecast.evaluation import evaluate
from utilsforecast.losses import mae

import tsengine as te
from tests.cli.commands import NAIVE, printed, refusal, run, sales, save
from tsengine.forecast import forecaster as forecaster_module

pytestmark = pytest.mark.usefixtures("folder")


def test_only_the_forecast_is_on_stdout_and_under_the_files_own_names():
    result = run("forecast sales.csv --h 1 --model seasonal_naive")
    assert result.stdout == "sku,day,forecast\na,2024-02-12,1\nb,2024-02-12,101\n"
    for fact in ("2, of 42 steps", "daily (D)", "7 steps", "Fallbacks   none"):
        assert fact in result.stderr


def test_it_gives_what_the_forecaster_gives():
    save(sales().assign(kg=np.random.default_rng(0).uniform(5, 9, 84)))
    line = "forecast sales.csv --h 3 --model mlp --steps 5 --members 1 --seed 3 --level 80"
    got = printed(line)
    forecaster = te.Forecaster(3, model="mlp", steps=5, members=1, seed=3)
    expected = forecaster.fit(te.read("sales.csv")).predict(level=80)
    pd.testing.assert_frame_equal(got.iloc[:, 2:], expected.iloc[:, 2:], rtol=1e-12)


def test_the_forecaster_gets_the_panel_and_parses_no_rows(monkeypatch):
    monkeypatch.setattr(forecaster_module, "to_panel", lambda *_: pytest.fail("parsed again"))
    run(f"fit sales.csv {NAIVE} --out model")
    for line in (f"forecast {NAIVE}", f"backtest {NAIVE}", "forecast --model model"):
        assert len(printed(f"{line} sales.csv")) == 6


@pytest.mark.parametrize(
    ("frame", "options", "names"),
    [
        (sales("a")[["day", "kg"]], "", ["unique_id", "day"]),
        (sales().assign(shop="x"), "--id-col shop --id-col 1", ["unique_id", "shop", "sku", "day"]),
        (sales().rename(columns={"sku": "forecast"}), "", ["unique_id", "day"]),
        (sales("a")[["day", "kg"]].assign(more=2), "--layout columns", ["unique_id", "day"]),
        (sales("a")[["kg"]], "", ["unique_id", "ds"]),
    ],
)
def test_standard_names_stand_where_the_file_has_none(frame, options, names):
    save(frame)
    assert list(printed(f"forecast sales.csv {NAIVE} {options}")) == [*names, "forecast"]


def test_the_summary_counts_what_is_odd_and_names_the_options():
    frame = sales("abc").drop(index=[5, *range(80, 84), *range(84, 124)])
    frame.loc[[40, 41], "kg"] = None
    save(frame)
    said = run(f"forecast sales.csv {NAIVE} --report report.csv").stderr
    assert "1 absent row, taken as missing" in said
    assert "1 series, each forecast from its own end" in said
    assert "--gaps zero, or --as-of 2024-02-11" in said
    assert "no value in up to 2 last steps" in said
    assert "1 with too few recent values" in said
    assert pd.read_csv("report.csv")["status"].tolist() == ["ok", "ok", "short"]


def test_the_advice_on_empty_future_rows_can_be_followed():
    hours = pd.date_range("2025-03-29", periods=60, freq="h", tz="Europe/Berlin")
    save(pd.DataFrame({"at": hours.tz_localize(None), "load": [*range(50), *[None] * 10]}))
    line = f"forecast sales.csv {NAIVE} --timezone Europe/Berlin"
    (advice,) = (text for text in run(line).stderr.splitlines() if text.startswith("Empty ends"))
    assert printed(line + advice.partition("pass")[2])["at"][0] == str(hours[50])


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        (["sku", "day"], "--target-col kg"),
        (["sku"], "--target-col kg"),
        (["day"], "--target-col kg"),
        (["day"], "--layout columns"),
    ],
)
def test_future_inputs_reach_the_forecast(columns, options):
    frame = sales("ab" if "sku" in columns else "a", 45)
    frame["Price"] = np.random.default_rng(0).uniform(1, 5, len(frame))
    frame["kg"] += 10 * frame["Price"]
    past = frame["day"] < "2024-02-12"
    save(frame.loc[past, [*columns, "kg", "Price"]])
    line = f"forecast sales.csv --h 3 --model linear --steps 5 --inputs price {options}"
    results = []
    for change in (0, 3):
        save(frame.loc[~past, [*columns]].assign(Price=frame["Price"] + change), "future.csv")
        results.append(printed(f"{line} --future future.csv")["forecast"])
    assert not results[0].equals(results[1])


@pytest.mark.usefixtures("no_fit")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "--h 12"),
        ("--h 0", "--h"),
        ("--h 3 --sheet one", "--sheet does not apply"),
        ("--h 3 --level 0.95", "--level takes percentages"),
        ("--h 3 --model arima", "theta, not 'arima'"),
        ("--h 3 --model sales.csv", "cannot load sales.csv"),
        ("--h 3 --model naive --members 2", "--members does not apply to --model naive"),
        ("--h 3 --inputs price", "--future must name"),
        ("--h 3 --future sales.csv", "no column is named with --inputs"),
        ("--h 3 --inputs price --future sales.csv", "series 'a' has no row for 2024-02-12"),
        ("--h 3 --plot p.png --plot-series c", "'c', which is not among 'a', 'b'"),
        ("--h 3 --plot-series a", "--plot draws"),
    ],
)
def test_bad_options_are_refused_before_the_fit(options, message):
    save(sales().assign(price=1.5))
    assert message in refusal(f"forecast sales.csv --target-col kg {options}")


def test_a_backtest_is_scored_beside_seasonal_naive_and_loads_in_utilsforecast(folder):
    result = run(
        "backtest sales.csv --h 2 --n-windows 3 --step-size 7 --model naive --level 80 "
        "--out cv.parquet --scores scores.csv --by horizon --plot cv.png"
    )
    assert ["MAE", "1.500", "0"] in [line.split() for line in result.stderr.splitlines()]
    assert "80% interval" in result.stderr
    assert pd.read_csv("scores.csv")["mae"].tolist() == [1, 0, 2, 0]
    names = {"id_col": "sku", "time_col": "day", "target_col": "kg"}
    assert set(evaluate(pd.read_parquet("cv.parquet"), [mae], **names)["forecast"]) == {1.5}
    assert (folder / "cv.png").read_bytes().startswith(b"\x89PNG")
