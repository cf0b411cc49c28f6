"""Ambiguous inputs, and series that could stall a job."""

import shutil

import numpy as np
import pandas as pd
import pytest

import tsengine as te
from tests.jobs.inputs import H, forecasts, history, network, run, statuses, write
from tests.jobs.test_folder import interrupt

TABLE = history(6, 20, ragged=False)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    (tmp_path / "data[1]").mkdir()
    monkeypatch.chdir(tmp_path / "data[1]")


def test_a_glob_takes_the_folders_that_it_matches_and_no_lookalike(tmp_path, out):
    write(TABLE[:20], tmp_path / "data1")
    TABLE[:60].to_parquet("a.parquet")
    write(TABLE[60:], tmp_path / "data[1]" / "b.parquet")
    assert run("*.parquet", out, "naive").series == 6
    assert run(f"file://{tmp_path}/data[1]/a.parq?et", tmp_path / "one", "naive").series == 3


def test_partitions_count_also_when_a_shell_has_expanded_them(tmp_path, out):
    TABLE.astype({"ds": str}).to_parquet("days", partition_cols=["ds"], index=False)
    files = sorted(tmp_path.glob("*/days/*/*.parquet"))
    assert forecasts(run(files, out, "naive"))["ds"].min() == pd.Timestamp("2024-01-21")


def test_folders_are_not_summed_together_unasked(out):
    items = TABLE.rename(columns={"unique_id": "item"})
    pd.concat([items.assign(store=7), items.assign(store=8)]).to_parquet(
        "s", partition_cols="store"
    )
    with pytest.raises(te.InputError, match="one or more of 'item', 'store' with id_col="):
        run("s", out, "naive", duplicates="sum")


def test_duplicates_last_takes_the_last_named_file(out):
    TABLE.assign(y=1.0).to_parquet("base.parquet")
    TABLE.groupby("unique_id").tail(1).assign(y=9.0).to_parquet("amend.parquet")
    result = run(["base.parquet", "amend.parquet"], out, "naive", duplicates="last")
    assert set(forecasts(result)["forecast"]) == {9}


def test_the_decimal_mark_does_not_depend_on_which_file_is_first(out):
    table = TABLE.assign(y="3")
    table.loc[[79, 119], "y"] = ["1.234", "2,5"]
    table[:60].to_csv("a.csv", sep=";", index=False)
    table[60:].to_csv("b.csv", sep=";", index=False)
    assert set(forecasts(run("*.csv", out, "naive"))["forecast"]) == {3, 1234, 2.5}


def test_a_saved_model_takes_no_other_column_or_key_order(out):
    table = TABLE.rename(columns={"unique_id": "item", "y": "sales"}).assign(shop="a")
    fitted = te.Forecaster(H, model="naive", id_col=["shop", "item"]).fit(table)
    table.rename(columns={"sales": "price"}).to_parquet("prices.parquet")
    with pytest.raises(te.InputError, match="'sales'"):
        run("prices.parquet", out, fitted)
    with pytest.raises(te.InputError, match="series by shop, item"):
        run("prices.parquet", out, fitted, id_col=["item", "shop"], target_col="price")


def test_keys_that_lack_a_part_are_invalid_series_of_their_own(out):
    table = TABLE.rename(columns={"unique_id": "item"})
    table.assign(shop=np.where(table["item"] < "s3", "a", None)).to_parquet("t.parquet")
    result = run("t.parquet", out, "naive", id_col=["shop", "item"], shard_rows=20)
    assert result.statuses == {"ok": 3, "invalid": 3}


@pytest.mark.parametrize("year", ["1970", "2204"])
def test_a_series_far_from_the_common_end_is_invalid(out, year):
    odd = pd.DataFrame({"unique_id": ["odd"], "ds": [np.datetime64(year, "us")], "y": 1.0})
    pd.concat([TABLE, odd]).to_parquet("t.parquet")
    result = run("t.parquet", out, "naive", gaps="zero")
    assert (result.statuses["ok"], statuses(result)["odd"]) == (6, "invalid")
    assert forecasts(result)["ds"].min() == pd.Timestamp("2024-01-21")


def test_an_extra_shard_is_not_published(source, out):
    interrupt(source, out)
    staged = out.with_name("out.partial") / "_staged"
    shutil.copy(staged / "part-000000.parquet", staged / "part-000099.parquet")
    with pytest.raises(te.InputError, match="not a shard of this job"):
        run(source, out)


def test_empty_future_inputs_and_an_empty_fit_are_named(tmp_path, out):
    TABLE.assign(p=1.0).to_parquet("t.parquet")
    TABLE.assign(p=1.0)[:0].to_parquet("f.parquet")
    with pytest.raises(te.InputError, match="future= has no rows"):
        run("t.parquet", out, network(roles=["target", "future"]), inputs="p", future="f.parquet")
    TABLE.groupby("unique_id").head(3).to_parquet("short.parquet")
    run("short.parquet", out, "rnn", per_series=True, save_models=True)
    with pytest.raises(te.InputError, match="no series long enough"):
        run("t.parquet", tmp_path / "next", out)
