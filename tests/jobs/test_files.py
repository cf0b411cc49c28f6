"""Which files a source names, and in which order."""

from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

from tests.jobs.inputs import forecasts, history, run
from tsengine import InputError
from tsengine.jobs.input.files import find_files

NAMES = ["b.csv", "a.csv", ".hidden.csv", "_logs/a.csv", "d[1]/x.csv", "d1/y.csv", "k=a%20b/z.csv"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in map(Path, NAMES):
        path.parent.mkdir(exist_ok=True)
        path.touch()


@pytest.mark.parametrize("filesystem", [None, fsspec.filesystem("file")], ids=["local", "fsspec"])
@pytest.mark.parametrize(
    ("sources", "names"),
    [
        ([""], ["a.csv", "b.csv", "d1/y.csv", "d[1]/x.csv", "k=a%20b/z.csv"]),
        (["b.csv", "*.csv"], ["b.csv", "a.csv"]),
        (["d[1]/*.csv"], ["d[1]/x.csv"]),
        (["d[0-9]"], ["d1/y.csv"]),
        (["**/a.csv"], ["a.csv"]),
        (["_*", ".h*"], ["_logs/a.csv", ".hidden.csv"]),
    ],
)
def test_globs(tmp_path, filesystem, sources, names):
    found = find_files([f"{tmp_path}/{source}" for source in sources], filesystem, [])
    assert [file.path for file in found] == [f"{tmp_path}/{name}" for name in names]


@pytest.mark.parametrize("filesystem", [fs.LocalFileSystem(), fsspec.filesystem("file")])
@pytest.mark.parametrize(("source", "count"), [("*.csv", 2), ("d1/*", 1), ("d1", 1), ("./**", 5)])
def test_paths_may_be_relative(filesystem, source, count):
    assert len(find_files(source, filesystem, [])) == count


def test_hive_s_mark_for_null_is_a_missing_id(out):
    for store in ("1", "2", "__HIVE_DEFAULT_PARTITION__"):
        Path(f"stores/store={store}").mkdir(parents=True)
        history(1).drop(columns="unique_id").to_parquet(f"stores/store={store}/0", index=False)
    report = run("stores", out, "naive", id_col="store").report()
    assert report["store"].isna().tolist() == [False, False, True]
    assert report["reason"][2].startswith("it has no id in column 'store'")


def test_a_hive_folder_gives_a_column_unless_the_file_has_it(out):
    assert [file.keys for file in find_files("k=*", None, [])] == [{"k": "a b"}]
    Path("unique_id=other").mkdir()
    history(2).to_parquet("unique_id=other/0.parquet")
    assert {*forecasts(run("unique_id=other", out, "naive"))["unique_id"]} == {"s0", "s1"}


def test_a_repeated_column_name_is_refused(out):
    table = pa.table(history(2))
    pq.write_table(table, "0.parquet")
    pq.write_table(table.append_column("y", table["y"]), "1.parquet")
    with pytest.raises(InputError, match=r"1\.parquet: it has several columns named 'y'"):
        run("*.parquet", out, "naive")
