"""Generated daily series with a weekly pattern and text ids, in the long format."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

Order = Literal["grouped", "by date", "shuffled"]

POINTS, FILES = 200, 20
_FIRST_DAY, _DAY = np.datetime64("2024-01-01", "us"), np.timedelta64(1, "D")


def ids(series: int) -> pa.Array:
    digits = pc.utf8_lpad(pa.array(np.arange(series)).cast(pa.string()), 7, "0")
    return pc.binary_join_element_wise("sku-", digits, "")


def days(steps: np.ndarray) -> np.ndarray:
    return _FIRST_DAY + steps.astype(np.int64) * _DAY


def tables(series: int, order: Order = "grouped") -> Iterator[pa.Table]:
    """All the rows, in a part for each file. By date, that is a part for each day."""
    names, random = ids(series), np.random.default_rng(0)
    rows = np.arange(series * POINTS, dtype=np.uint32)
    if order == "shuffled":
        random.shuffle(rows)
    for part in (
        rows.reshape(series, POINTS).T if order == "by date" else np.array_split(rows, FILES)
    ):
        which, step = np.divmod(part, POINTS)
        values = 5 + which % 7 + np.sin(2 * np.pi * np.arange(7) / 7)[step % 7]
        y = values + random.random(len(part))
        yield pa.table({"unique_id": names.take(which), "ds": days(step), "y": y})


def write_parquet(folder: Path, series: int, order: Order) -> None:
    """With pyarrow's defaults."""
    folder.mkdir()
    for number, table in enumerate(tables(series, order)):
        pq.write_table(table, folder / f"{number:03}.parquet")
