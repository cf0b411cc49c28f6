"""Generated daily series with a weekly pattern and text ids, in the long format."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

POINTS, FILES = 200, 20
_FIRST_DAY, _DAY = np.datetime64("2024-01-01", "us"), np.timedelta64(1, "D")


def ids(series: int) -> pa.Array:
    digits = pc.utf8_lpad(pa.array(np.arange(series)).cast(pa.string()), 7, "0")
    return pc.binary_join_element_wise("sku-", digits, "")


def days(steps: np.ndarray) -> np.ndarray:
    return _FIRST_DAY + steps.astype(np.int64) * _DAY


def tables(series: int, shuffled: bool = False) -> Iterator[pa.Table]:
    """All the rows, in as many parts as there are files."""
    names, random = ids(series), np.random.default_rng(0)
    order = np.arange(series * POINTS, dtype=np.uint32)
    if shuffled:
        random.shuffle(order)
    for part in np.array_split(order, FILES):
        which, step = np.divmod(part, POINTS)
        values = 5 + which % 7 + np.sin(2 * np.pi * np.arange(7) / 7)[step % 7]
        y = values + random.random(len(part))
        yield pa.table({"unique_id": names.take(which), "ds": days(step), "y": y})


def write_parquet(folder: Path, series: int, shuffled: bool) -> None:
    """With pyarrow's defaults."""
    folder.mkdir()
    for number, table in enumerate(tables(series, shuffled)):
        pq.write_table(table, folder / f"{number:02}.parquet")
