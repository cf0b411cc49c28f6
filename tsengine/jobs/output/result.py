"""The result of a finished job, and the check of its shards before they are published."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tsengine.errors import InputError, option
from tsengine.forecast.prediction import warn_uncalibrated
from tsengine.jobs.input.files import File
from tsengine.jobs.output.folder import MODELS, STATUS, JobFolder
from tsengine.jobs.output.tables import INVALID, JOB

_WITHOUT_INTERVALS = pa.array(["constant", "empty", INVALID])


@dataclass(frozen=True)
class Result:
    """What `rollout` returns. `pandas.read_parquet(result.path)` gives the forecasts.

    >>> import pandas as pd, tsengine as te
    >>> pd.DataFrame({"unique_id": "a", "ds": range(9), "y": range(9)}).to_parquet("a.parquet")
    >>> result = te.jobs.rollout("a.parquet", model="naive", h=2, out="forecasts")
    >>> result.statuses, pd.read_parquet(result.path)["forecast"].tolist()
    ({'ok': 1}, [8.0, 8.0])
    """

    path: Path  # the output folder
    series: int
    rows: int  # of forecasts
    shards: int
    statuses: dict[str, int]  # the number of series with each status
    computed: int  # the shards that this call ran; an earlier one finished the rest

    def report(self) -> pd.DataFrame:
        """A row for each series: its ids, `status` and `reason`."""
        frame: pd.DataFrame = pq.read_table(self.path / STATUS).to_pandas()
        return frame


def count_results(folder: JobFolder, job: str, series: list[int], level: float) -> dict[str, Any]:
    """The manifest's counts. Checks that the job wrote every shard, each with all its series."""
    statuses, rows, uncalibrated = Counter[str](), 0, 0
    for kind in ("", STATUS):
        parts = {folder.part(number, kind) for number in range(len(series))}
        if extra := set((folder.staged / kind).glob("[!_.]*")) - parts:
            raise InputError(f"{min(extra)} is not a shard of this job: move it, and run again")
    for number, expected in enumerate(series):
        with File.local(folder.part(number)).opened() as source:
            rows += _open_shard(job, source).metadata.num_rows
        with File.local(folder.part(number, STATUS)).opened() as source:
            report = _open_shard(job, source).read(["status", "calibrated_to"], use_threads=False)
            if len(report) != expected:
                raise InputError(f"it has {len(report):,} series, not {expected:,}: delete it")
        counts = pc.value_counts(report["status"]).to_pylist()
        statuses.update({one["values"]: one["counts"] for one in counts})
        if level:
            low = report["status"].filter(pc.less(report["calibrated_to"], level))
            uncalibrated += len(low) - (pc.sum(pc.is_in(low, _WITHOUT_INTERVALS)).as_py() or 0)
    models = [folder.absent, *(folder.part(number, MODELS) for number in range(len(series)))]
    return {
        "series": sum(series),
        "rows": rows,
        "shards": len(series),
        "statuses": dict(statuses.most_common()),
        "uncalibrated": uncalibrated,
        "models": [path.name for path in models if path.exists()],
    }


def _open_shard(job: str, source: Any) -> pq.ParquetFile:
    file = pq.ParquetFile(source)
    if (file.metadata.metadata or {}).get(JOB) != job.encode():
        raise InputError("another job wrote it: delete it, and run this one again")
    return file


def result_of(folder: JobFolder, counts: dict[str, Any], computed: int) -> Result:
    """Checks that the published folder still has every shard."""
    for number in range(counts["shards"]):
        if not (part := folder.out / folder.part(number).name).exists():
            raise InputError(
                f"{part} has been removed: choose another {option('out')} to run the job again"
            )
    if counts["uncalibrated"]:
        warn_uncalibrated(f"{counts['uncalibrated']:,} series", "widest", folder.out / STATUS, 4)
    fields = {name: counts[name] for name in ("series", "rows", "shards", "statuses")}
    return Result(folder.out, **fields, computed=computed)
