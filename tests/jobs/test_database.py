import errno
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from tsengine.jobs.input.database import Database
from tsengine.jobs.location import Location
from tsengine.jobs.output.folder import JobFolder

SORT = "SELECT x FROM numbers ORDER BY x"


def numbers():
    random = np.random.default_rng(0)
    return (pa.table({"x": random.integers(2**62, size=2**17)}) for _ in range(12))


def test_a_sort_spills_into_the_job_s_folder_under_names_that_a_resumed_job_removes(out):
    folder = JobFolder(Location.of(out))
    folder.prepare()
    spill = Path(folder.database.path)
    batches = Database(str(spill), 20 * 10**6).query(SORT, 1000, numbers=numbers())
    assert (np.diff(next(batches)["x"]) >= 0).all()
    left_by_a_kill = list(spill.iterdir())
    batches.close()
    spill.mkdir(exist_ok=True)
    for path in left_by_a_kill:
        path.touch()
    folder.prepare()
    assert left_by_a_kill
    assert not list(spill.iterdir())


def test_a_sort_that_runs_out_of_disk_says_so(tmp_path):
    limited = f"SET max_temp_directory_size = '1MB'; {SORT}"
    with pytest.raises(OSError, match="spill") as failure:
        list(Database(str(tmp_path / "spill"), 20 * 10**6).query(limited, 1000, numbers=numbers()))
    assert failure.value.errno == errno.ENOSPC


def test_no_extension_is_fetched_or_loaded():
    query = "SELECT value FROM duckdb_settings() WHERE name LIKE 'auto%_known_extensions'"
    [settings] = Database(None, 10**8).query(query, 10)
    assert settings["value"].to_pylist() == ["false", "false"]
