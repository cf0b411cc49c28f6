"""A job accepts, refuses and reads the tables that a forecaster does."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import tsengine as te
from tests.jobs.inputs import H, assert_same_bits, forecasts, history, network, run, write
from tsengine.jobs.plan import columns

TABLE = history(4, 20, ragged=False).assign(y=lambda rows: rows["y"].round(2) + 3)
NAMED = TABLE.rename(columns={"unique_id": "sku", "ds": "date", "y": "kg"})
WIDE = TABLE.pivot(index="ds", columns="unique_id", values="y")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cells(frame):
    """Whatever the names, the types and the order of the rows."""
    return sorted(map(tuple, frame.astype(str).to_numpy()))


def outcome(forecast):
    try:
        return cells(forecast())
    except te.InputError:
        return "refused"


def with_cell(name, value):
    def change(rows):
        if name not in rows:
            return rows
        return rows.assign(**{name: rows[name].mask(np.arange(len(rows)) == 7, value)})

    return change


CHANGES = {
    "one series": lambda rows: rows[:20].drop(columns="sku", errors="ignore"),
    "no times": lambda rows: rows.drop(columns="date", errors="ignore"),
    "two stores": lambda rows: pd.concat([rows.assign(store=7), rows.assign(store=8)]),
    "one region": lambda rows: rows.assign(region="north"),
    "late region": lambda rows: rows.assign(region=["north"] * (len(rows) - 3) + ["south"] * 3),
    "a second number": lambda rows: rows.assign(price=np.arange(len(rows)) / 7),
    "a repeated row": lambda rows: pd.concat([rows, rows[5:6]]),
    "few days": lambda rows: rows.sample(frac=0.3, random_state=0).sort_index(kind="stable"),
    "dates as text": lambda rows: rows.astype({name: str for name in rows if name == "date"}),
    "numbers as text": lambda rows: rows.assign(kg=rows["kg"].astype(str).str.replace(".", ",")),
    "an empty value": with_cell("kg", None),
    "an empty id": with_cell("sku", None),
    "an empty time": with_cell("date", None),
    "by date": lambda rows: rows.sort_values("date", kind="stable") if "date" in rows else rows,
    "shuffled": lambda rows: rows.sample(frac=1, random_state=0),
}
OPTIONS = {
    "duplicates": st.sampled_from(["sum", "last"]),
    "gaps": st.sampled_from(["zero", "missing"]),
    "target_col": st.just("kg"),
    "as_of": st.just("2024-01-15"),
}


@settings(max_examples=40, phases=[Phase.generate])
@given(
    st.lists(st.sampled_from(sorted(CHANGES)), max_size=3, unique=True),
    st.fixed_dictionaries({}, optional=OPTIONS),
    st.integers(1, 3),
)
def test_a_job_and_a_forecaster_agree_on_any_table(tmp_path_factory, changes, options, files):
    frame, folder = NAMED, tmp_path_factory.mktemp("job")
    for name in changes:
        frame = CHANGES[name](frame)
    frame = frame.reset_index(drop=True)
    source, options = write(frame, folder / "input", files), options | {"model": "seasonal_naive"}
    job = outcome(lambda: forecasts(run(source, folder / "out", max_invalid=0, **options)))
    assert job == outcome(lambda: te.Forecaster(H, **options).fit(frame).predict())


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("store", [[7, 8], ["north", "south"]])
def test_a_column_that_changes_only_after_the_first_rows_is_seen(monkeypatch, suffix, store):
    monkeypatch.setattr(columns, "_HEAD_BYTES", 2000)
    frame = pd.concat([NAMED.assign(store=store[0]), NAMED.assign(store=store[1])[::-1]])
    getattr(frame, f"to_{suffix}")(path := f"sales.{suffix}", index=False)
    with pytest.raises(te.InputError, match=r"'sku'.*'store'.* id_col="):
        run(path, "out", "naive", duplicates="sum", target_col="kg")
    assert run(path, "out", "naive", duplicates="sum", id_col=["sku", "store"]).series == 8


@pytest.mark.parametrize("order", ["sku", "date"])
def test_ids_are_found_though_the_first_rows_are_of_one_series_or_day(monkeypatch, order):
    monkeypatch.setattr(columns, "_HEAD_BYTES", 500)
    frame = history(30, 30, ragged=False).set_axis(["code", "date", "kg"], axis=1)
    frame.assign(unit="kg").sort_values(order.replace("sku", "code"), kind="stable").to_parquet(
        "sales", index=False
    )
    assert run("sales", "out", "naive", duplicates="sum").series == 30


YEARS = pd.DataFrame({"kg": np.arange(20.0)}, pd.RangeIndex(2001, 2021))
FILES = {
    "single.csv": (lambda path: NAMED[:20][["date", "kg"]].to_csv(path, index=False), {}),
    "column.csv": (lambda path: NAMED[["kg"]].to_csv(path, index=False), {}),
    "columns.csv": (WIDE.to_csv, {"layout": "columns"}),
    "chosen.parquet": (WIDE.to_parquet, {"target_col": ["s1", "s3"]}),
    "rows.csv": (WIDE.T.to_csv, {}),
    "book.xlsx": (lambda path: NAMED.to_excel(path, index=False), {}),
    "range.parquet": (YEARS.to_parquet, {}),
    "index.parquet": (NAMED.set_index("date").rename_axis(None).to_parquet, {}),
    "shuffled_index.parquet": (NAMED.sample(frac=1, random_state=0).to_parquet, {}),
    "periods.parquet": (NAMED.assign(date=NAMED["date"].dt.to_period("D")).to_parquet, {}),
}


@pytest.mark.parametrize("name", FILES)
def test_a_job_reads_the_files_that_read_does(name):
    save, options = FILES[name]
    save(name)
    expected = te.Forecaster(H, model=network()).fit(te.read(name, **options)).predict()
    assert cells(forecasts(run(name, "out", shard_rows=15, **options))) == cells(expected)


@pytest.mark.parametrize("targets", [["s1"], ["s1", "s2"]])
def test_series_without_an_id_column_share_their_future_inputs(targets):
    frame, model = WIDE.assign(price=np.arange(20) / 4), network(roles=["target", "future"])
    frame[:-H].to_csv("past.csv")
    frame[-H:][["price"]].to_csv("future.csv", sep=";", decimal=",")
    options = {"target_col": targets, "inputs": "price", "id_col": ""}
    result = run("past.csv", "out", model, future="future.csv", **options)
    long = frame.reset_index().melt(["ds", "price"], targets, "unique_id", "y")
    past = long["ds"] < frame.index[-H]
    expected = (
        te.Forecaster(H, model=model, inputs="price").fit(long[past]).predict(future=long[~past])
    )
    assert_same_bits(forecasts(result), expected)


def test_a_wide_file_too_large_for_the_memory_is_refused_before_it_is_read():
    with open("wide.csv", "wb") as file:
        file.truncate(10**10)
    with pytest.raises(MemoryError, match=r"reading all of .*wide\.csv needs memory="):
        run("wide.csv", "out", "naive", layout="columns")
