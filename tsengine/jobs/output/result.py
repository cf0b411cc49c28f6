"""The result of a finished job, and the check of its shards before they are published."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tsengine.data import Table
from tsengine.data.messages import format_time
from tsengine.data.parse.ids import labels_of
from tsengine.errors import InputError, option
from tsengine.forecast.prediction import warn_uncalibrated
from tsengine.jobs.context import JobContext
from tsengine.jobs.input.files import File
from tsengine.jobs.location import Location
from tsengine.jobs.output.folder import MODELS, STATUS, JobFolder, part_name
from tsengine.jobs.output.ownership import JOB
from tsengine.jobs.output.tables import INVALID
from tsengine.jobs.plan.plan import JobPlan

_WITHOUT_INTERVALS = pa.array(["constant", "empty", INVALID])


@dataclass(frozen=True)
class Gaps:
    """What the valid series of a job lack, in all."""

    absent_rows: int
    empty_cells: int
    merged_rows: int  # by `duplicates=`
    early_ends: int  # the series that end before `last`
    last: str  # the latest time


@dataclass(frozen=True)
class Result:
    """What `rollout` returns. `pandas.read_parquet(result.path)` gives the forecasts.

    >>> import pandas as pd, tsengine as te
    >>> pd.DataFrame({"unique_id": "a", "ds": range(9), "y": range(9)}).to_parquet("a.parquet")
    >>> result = te.jobs.rollout("a.parquet", model="naive", h=2, out="forecasts")
    >>> result.statuses, pd.read_parquet(result.path)["forecast"].tolist()
    ({'ok': 1}, [8.0, 8.0])
    """

    path: Path | str  # the output folder: a Path if it is local
    series: int
    rows: int  # of forecasts
    shards: int
    statuses: dict[str, int]  # the number of series with each status
    computed: int  # the shards that this call ran; an earlier one finished the rest
    gaps: Gaps | None  # None for a job that version 0.1.0 began, or without a valid series
    table: Table = field(repr=False)  # how the input was read
    location: Location = field(repr=False)

    def report(self) -> pd.DataFrame:
        """A row for each series: its ids, `status` and `reason`, and the counts of its gaps."""
        parts = [(self.location / STATUS / part_name(n)).read_bytes() for n in range(self.shards)]
        tables = (pq.ParquetFile(pa.py_buffer(part)).read() for part in parts)
        frame: pd.DataFrame = pa.concat_tables(tables).to_pandas()
        return frame


def count_results(context: JobContext, job: str, plan: JobPlan, level: float) -> dict[str, Any]:
    """The manifest's counts. Checks that the job wrote every shard, each with all its series."""
    folder, parts = context.folder, [part_name(number) for number in range(len(plan.series))]
    for kind in (folder.staged, folder.staged / STATUS):
        if extra := {name for name in kind.names() if name[0] not in "_."} - set(parts):
            raise InputError(
                f"{kind / min(extra)} is not a shard of this job: move it, and run again"
            )
    statuses, sums, ends = Counter[str](), Counter[str](), Counter[Any]()
    with context.workers() as pool:
        for counts in pool.map(partial(_count, folder, job, level), enumerate(plan.series)):
            for total, own in zip((statuses, sums, ends), counts, strict=True):
                total.update(own)
    gaps, saved = None, set((folder.staged / MODELS).names())
    if ends:
        empty = sums["missing"] - sums["filled"] * (plan.schema.table.gaps != "zero")
        last = max(ends)
        early = (ends.total() - ends[last]) * bool(plan.schema.table.time_cols)
        shown = format_time(last if isinstance(last, int) else pd.Timestamp(last))
        gaps = asdict(Gaps(sums["filled"], empty, sums["merged"], early, shown))
    return {
        "series": sum(plan.series),
        "rows": sums["rows"],
        "shards": len(parts),
        "statuses": dict(statuses.most_common()),
        "uncalibrated": sums["uncalibrated"],
        "gaps": gaps,
        "models": [name for name in (folder.absent.name, *parts) if name in saved],
    }


def _count(
    folder: JobFolder, job: str, level: float, shard: tuple[int, int]
) -> tuple[dict[Any, int], ...]:
    """A shard's series by status, the sums of its counts, and its series by their last time."""
    number, expected = shard
    with _opened(folder.part(number), job) as file:
        sums = {"rows": file.metadata.num_rows}
    with _opened(folder.part(number, STATUS), job) as file:
        names = file.schema_arrow.names
        report = file.read(names[names.index("status") :], use_threads=False)
        if len(report) != expected:
            raise InputError(f"it has {len(report):,} series, not {expected:,}: delete it")
    if level:
        low = report["status"].filter(pc.less(report["calibrated_to"], level))
        sums["uncalibrated"] = len(low) - (pc.sum(pc.is_in(low, _WITHOUT_INTERVALS)).as_py() or 0)
    if "last" not in report.column_names:
        return _value_counts(report["status"]), sums, {}
    sums |= {name: pc.sum(report[name]).as_py() or 0 for name in ("missing", "filled", "merged")}
    return _value_counts(report["status"]), sums, _value_counts(report["last"].drop_null())


def _value_counts(column: pa.ChunkedArray) -> dict[Any, int]:
    return {one["values"]: one["counts"] for one in pc.value_counts(column).to_pylist()}


@contextmanager
def _opened(part: Location, job: str) -> Iterator[pq.ParquetFile]:
    with File.at(part).opened() as source:
        file = pq.ParquetFile(source)
        if (file.metadata.metadata or {}).get(JOB) != job.encode():
            raise InputError("another job wrote it: delete it, and run this one again")
        yield file


def too_many_invalid(folder: JobFolder, counts: dict[str, Any], limit: float) -> str | None:
    """Many invalid series point to a misread input, which must not pass for a success."""
    if (invalid := counts["statuses"].get(INVALID, 0)) <= limit * counts["series"]:
        return None
    for number in range(counts["shards"]):
        report = pq.ParquetFile(pa.py_buffer(folder.part(number, STATUS).read_bytes())).read()
        if len(report := report.filter(pc.equal(report["status"], INVALID))):
            break
    label = labels_of(report.select(range(report.column_names.index("status")))[:1])[0].as_py()
    return (
        f"{invalid:,} of {counts['series']:,} series are invalid, which is more than "
        f"{option('max_invalid', limit)}. Series {label!r}, for one: {report['reason'][0]}. "
        f"{folder.staged / STATUS} has every reason. To publish the other series, run this again "
        f"with {option('max_invalid', 1)}"
    )


def check_published(folder: JobFolder, job: str, shards: int) -> None:
    """That a job which finished earlier still has every shard, up to its footer."""
    for part in (folder.out / kind / part_name(n) for kind in ("", STATUS) for n in range(shards)):
        try:
            with _opened(part, job):
                pass
        except (FileNotFoundError, InputError) as error:
            problem = "has been changed, or is damaged" if part.exists() else "has been removed"
            advice = f"choose another {option('out')} to run the job again"
            raise InputError(f"{part} {problem}: {advice}") from error


def result_of(folder: JobFolder, manifest: dict[str, Any], computed: int) -> Result:
    counts, out = manifest["result"], folder.out
    if counts["uncalibrated"]:
        warn_uncalibrated(f"{counts['uncalibrated']:,} series", "widest", out / STATUS, 4)
    return Result(
        Path(out.path) if out.is_local else str(out),
        **{name: counts[name] for name in ("series", "rows", "shards", "statuses")},
        computed=computed,
        gaps=counts["gaps"] and Gaps(**counts["gaps"]),
        table=Table(**manifest["plan"]["reading"]["table"]),
        location=out,
    )
