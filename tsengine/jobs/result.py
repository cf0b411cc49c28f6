"""A finished job."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow.compute as pc
import pyarrow.parquet as pq

from tsengine.jobs.files import File
from tsengine.jobs.folder import MODELS, STATUS, Folder

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Result:
    """`pandas.read_parquet(result.path)` gives the forecasts."""

    path: Path
    series: int
    rows: int
    shards: int
    statuses: dict[str, int]  # how many series have each
    computed: int  # how many of the shards this call had to run

    def report(self) -> "pd.DataFrame":
        """A row for each series: its ids, `status` and `reason`."""
        frame: pd.DataFrame = pq.read_table(self.path / STATUS).to_pandas()
        return frame


def tally(folder: Folder, series: list[int]) -> dict[str, Any]:
    """What the staged shards hold. Each must account for just the series that it was given."""
    statuses, rows = Counter[str](), 0
    for number, expected in enumerate(series):
        with File.local(folder.part(number)).opened() as source:
            rows += pq.read_metadata(source).num_rows
        with File.local(folder.part(number, STATUS)).opened() as source:
            names = pq.ParquetFile(source, read_dictionary=["status"]).read(["status"])[0]
            if len(names) != expected:
                raise ValueError(f"it has {len(names):,} series, not {expected:,}: delete it")
        statuses.update(
            {one["values"]: one["counts"] for one in pc.value_counts(names).to_pylist()}
        )
    models = [folder.absent, *(folder.part(number, MODELS) for number in range(len(series)))]
    return {
        "series": sum(series),
        "rows": rows,
        "shards": len(series),
        "statuses": dict(statuses.most_common()),
        "models": [path.name for path in models if path.exists()],
    }


def published(folder: Folder, counts: dict[str, Any], computed: int) -> Result:
    for number in range(counts["shards"]):
        if not (part := folder.out / folder.part(number).name).exists():
            raise ValueError(f"{part} has been removed: choose another out= to run the job again")
    figures = {name: counts[name] for name in ("series", "rows", "shards", "statuses")}
    return Result(folder.out, **figures, computed=computed)
