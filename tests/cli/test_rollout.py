import pandas as pd
import pytest

import tsengine as te
from tests.cli.commands import NAIVE, printed, refusal, run, sales, save

JOB = f"rollout sales.csv {NAIVE} --out out"


def result(folder="out"):
    return pd.read_parquet(folder).sort_values(["sku", "day"], ignore_index=True)


@pytest.mark.parametrize("model", ["rnn --steps 5 --level 80", "net --gaps zero"])
def test_it_agrees_with_forecast(folder, model):
    save(sales("abc").drop([7, 80]).sample(frac=1, random_state=0))
    te.Network(7, [te.layers.Flatten(), te.layers.Dense(1)]).save("net")
    run(f"forecast sales.csv --h 3 --model {model} --out one.parquet")
    run(f"rollout sales.csv --h 3 --model {model} --out out --shard-rows 50 --memory 100GB")
    pd.testing.assert_frame_equal(result(), result("one.parquet"), check_exact=True)


def test_it_takes_a_forecaster_that_fit_saved(folder):
    run("fit sales.csv --h 3 --model mlp --steps 5 --per-series --out model")
    run("rollout sales.csv --model model --out out")
    expected = printed("forecast sales.csv --model model")["forecast"]
    assert result()["forecast"].tolist() == pytest.approx(expected.tolist(), rel=1e-12)


def test_it_counts_statuses_and_shards_that_were_done(folder):
    save(pd.concat([sales(), sales("b")[:1]]))
    assert "2: 1 ok, 1 invalid" in run(JOB).stderr.replace("1 invalid, 1 ok", "1 ok, 1 invalid")
    assert "1 were done already" in run(JOB).stderr
    assert "pass duplicates=" in pd.read_parquet("out/_status")["reason"].dropna().item()
    assert "holds another job: its levels" in refusal(f"{JOB} --level 80")


def test_several_inputs_with_columns_by_number_and_a_backtest(folder):
    save(sales("c"), "more.csv")
    run(f"{JOB} more.csv --id-col 1 --time-col 2 --target-col 3 --n-windows 2 --quantiles 0.5")
    table = result()
    assert list(table) == ["sku", "day", "cutoff", "forecast", "forecast-q-50", "kg"]
    assert len(table) == 3 * 2 * 3
    assert table["forecast"].equals(table["kg"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rollout sales.csv --h 3 --out out", "--model must be"),
        (f"rollout none/*.csv {NAIVE} --out out", "matches no file"),
        (f"rollout sales.csv {NAIVE} --out .", "neither empty nor a job's: choose another"),
        (f"{JOB} --memory 100MB", "at least --memory"),
        (f"{JOB} --executor dask", "needs the --address"),
        (f"{JOB} --resources GPU", "as GPU=1"),
        (f"{JOB} --retrain", "--retrain cannot apply"),
    ],
)
def test_refusals_name_the_option(folder, line, message):
    assert message in refusal(line)
    assert [path.name for path in folder.iterdir()] == ["sales.csv"]
