"""A finished job."""

import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tsengine.errors import InputError, option
from tsengine.jobs.input.files import File
from tsengine.jobs.output.folder import MODELS, STATUS, JobFolder
from tsengine.jobs.output.tables import INVALID, JOB

if TYPE_CHECKING:
    import pandas as pd

_WITHOUT_INTERVALS = pa.array(["constant", "empty", INVALID])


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


def count_results(
    folder: JobFolder, job: str, series: list[int], levels: list[float]
) -> dict[str, Any]:
    """What the staged shards hold. Each must account for just the series that it was given."""
    statuses, rows, guesses = Counter[str](), 0, 0
    for kind in ("", STATUS):
        parts = {folder.part(number, kind) for number in range(len(series))}
        if strays := set((folder.staged / kind).glob("[!_.]*")) - parts:
            raise InputError(f"{min(strays)} is no shard of this job: move it, and run this again")
    for number, expected in enumerate(series):
        with File.local(folder.part(number)).opened() as source:
            rows += _written_by(job, source).metadata.num_rows
        with File.local(folder.part(number, STATUS)).opened() as source:
            report = _written_by(job, source).read(["status", "calibrated_to"], use_threads=False)
            if len(report) != expected:
                raise InputError(f"it has {len(report):,} series, not {expected:,}: delete it")
        counts = pc.value_counts(report["status"]).to_pylist()
        statuses.update({one["values"]: one["counts"] for one in counts})
        if levels:
            low = report["status"].filter(pc.less(report["calibrated_to"], levels[-1]))
            guesses += len(low) - (pc.sum(pc.is_in(low, _WITHOUT_INTERVALS)).as_py() or 0)
    models = [folder.absent, *(folder.part(number, MODELS) for number in range(len(series)))]
    return {
        "series": sum(series),
        "rows": rows,
        "shards": len(series),
        "statuses": dict(statuses.most_common()),
        "uncalibrated": guesses,
        "models": [path.name for path in models if path.exists()],
    }


def _written_by(job: str, source: Any) -> pq.ParquetFile:
    file = pq.ParquetFile(source)
    if (file.metadata.metadata or {}).get(JOB) != job.encode():
        raise InputError("another job wrote it: delete it, and run this one again")
    return file


def result_of(folder: JobFolder, counts: dict[str, Any], computed: int) -> Result:
    for number in range(counts["shards"]):
        if not (part := folder.out / folder.part(number).name).exists():
            raise InputError(
                f"{part} has been removed: choose another {option('out')} to run the job again"
            )
    if counts["uncalibrated"]:
        warnings.warn(
            f"{counts['uncalibrated']:,} series had too few past errors to calibrate the widest "
            f"interval, which is a guess there: see calibrated_to in {folder.out / STATUS}",
            stacklevel=4,
        )
    figures = {name: counts[name] for name in ("series", "rows", "shards", "statuses")}
    return Result(folder.out, **figures, computed=computed)
