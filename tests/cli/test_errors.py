"""Bad input gives one message, and a bug a traceback."""

import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import tsengine as te
from tests.cli.commands import NAIVE, refusal, run, sales, save
from tsengine.cli.app import app
from tsengine.cli.output import summary
from tsengine.jobs.input import dataset

pytestmark = pytest.mark.usefixtures("folder")

FORECAST, JOB = f"forecast {NAIVE}", f"rollout {NAIVE} --out out"
CSV, PARQUET = sales().to_csv(index=False).encode(), sales().to_parquet()
DAMAGED = {
    "empty.csv": b"",
    "header.csv": b"sku,day,kg\n",
    "binary.csv": bytes(range(256)),
    "encoding.csv": 60 * CSV + b"\xff\xfe,1,2\n",
    "cut.csv.gz": gzip.compress(CSV)[:200],
    "cut.parquet": PARQUET[:-20],
    "cut.xlsx": b"PK\x03\x04",
    "cut.safetensors": b"\x10\0\0\0\0\0\0\0{",
}


@pytest.mark.parametrize("command", ["check", FORECAST, JOB])
@pytest.mark.parametrize("name", DAMAGED)
def test_a_damaged_file_is_named(folder, command, name):
    (folder / name).write_bytes(DAMAGED[name])
    assert name in refusal(f"{command} {name}")


@pytest.mark.parametrize("command", [FORECAST, JOB])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (f"--h {10**30}", "--h"),
        ("--level nan", "--level"),
        ("--id-col 99", "--id-col"),
        ("--encoding rot13", "--encoding"),
        ("--separator ab", "--separator"),
        ("--freq 0D", "--freq"),
        ("--device gpu", "--device takes cpu, cuda or cuda:N"),
        ("--device cuda:99", "--device cuda:99 cannot be used"),
        ("--timezone Mars/Olympus", "--timezone"),
        ("--as-of 2024-02-30", "--as-of"),
    ],
)
def test_an_absurd_value_names_its_flag(command, options, message):
    assert message in refusal(f"{command} sales.csv {options}")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nosuchscheme://sales", "cannot be opened"),
        ("~no-such-user/sales", "matches no file"),
        ("caf\udce9.csv", "cannot be encoded as utf-8"),
        ("sales.csv --memory lots", "--memory takes bytes"),
        ("sales.csv --executor dask --address tcp://127.0.0.1:port", "is not a Dask address"),
    ],
)
def test_a_library_s_error_in_a_job_becomes_a_message(arguments, message):
    assert message in refusal(f"{JOB} {arguments}")


def test_an_error_in_a_worker_thread_names_the_file_and_the_flag(folder):
    (folder / "more.csv").write_bytes(CSV.decode().replace("a,", "白菜,").encode("gbk"))
    message = refusal(f"{JOB} sales.csv more.csv")
    assert "more.csv" in message
    assert "--encoding" in message
    save(sales().drop(columns="kg"), "more.csv")
    assert "more.csv: it has no column 'kg'" in refusal(f"{JOB} sales.csv more.csv")


def test_check_lists_a_column_that_python_cannot_show():
    table = pa.table(sales().assign(price=1.5))
    far = pa.array([2**62] * len(table), pa.timestamp("ms"))
    pq.write_table(table.append_column("far", far), "sales.parquet")
    result = CliRunner().invoke(app, "check sales.parquet", catch_exceptions=False)
    assert result.exit_code == 1
    assert "'far': unreadable" in result.stdout


@pytest.mark.parametrize(
    ("command", "owner", "name"),
    [
        ("check", summary, "describe_table"),
        (FORECAST, te.Forecaster, "predict"),
        (f"fit {NAIVE} --out model", te.Forecaster, "fit"),
        (f"backtest {NAIVE}", te.Forecaster, "contender"),
        (JOB, dataset, "_conform"),  # on a worker thread, with a file open
    ],
)
def test_a_plain_value_error_is_a_bug(command, owner, name, monkeypatch):
    def bug(*_, **__):
        raise ValueError("planted")

    monkeypatch.setattr(owner, name, bug)
    with pytest.raises(ValueError, match=r"^planted$"):
        run(f"{command} sales.csv")
    assert not app.pretty_exceptions_enable  # Python's own traceback shows no values


BAD_COLUMNS = {
    "invalid UTF-8": lambda rows: pa.array([b"\xff"] * rows).view(pa.string()),
    "nulls": pa.nulls,
    "lists": lambda rows: pa.array([[1]] * rows),
}


@pytest.mark.parametrize("command", [FORECAST, JOB])
@pytest.mark.parametrize("column", ["sku", "day"])
@pytest.mark.parametrize("kind", BAD_COLUMNS)
def test_a_column_that_arrow_rejects_gives_a_message(command, column, kind):
    table = pa.table(sales())
    table = table.drop_columns(column).append_column(column, BAD_COLUMNS[kind](len(table)))
    pq.write_table(table, "odd.parquet")
    message = refusal(f"{command} odd.parquet --id-col sku --time-col day --target-col kg")
    assert "odd.parquet" in message or column in message
