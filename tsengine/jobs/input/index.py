"""One pass over the ids, which proves that rows are grouped by series and cuts them into shards."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tsengine.data.parse.ids import labels_of, seeds_of
from tsengine.jobs.context import JobContext
from tsengine.jobs.input.dataset import ParquetDataset, RowRange
from tsengine.jobs.output.parquet import parquet_writer, read_batches
from tsengine.jobs.run.memory import ROW
from tsengine.jobs.runs import runs

# A forecaster fits on the 10,000 usable series of lowest seed, which these include.
SAMPLE_SERIES = 11_000
SAMPLE_ROWS = 2_500_000  # the least memory that a job accepts must hold them in any order

_AT_ONCE = 1 << 14  # ids, whose hashing takes 40 bytes for each of theirs
_INDEX = pa.schema(
    {"row": pa.int64(), "length": pa.int64(), "seed": pa.int64(), "label": pa.large_string()}
)


@dataclass(frozen=True)
class ShardIndex:
    boundaries: list[int]  # the row at which each shard starts, and then the total
    series: list[int]  # in each shard
    sample: pa.Table  # the `row` and `length` of some series, chosen by a hash of their ids


def build_index(
    dataset: ParquetDataset,
    id_cols: Sequence[str],
    context: JobContext,
    *,
    known_grouped: bool = False,
) -> ShardIndex | None:
    """None if some series has rows in two places."""
    spans = (
        dataset.row_range(*edges) for edges in pairwise(dataset.split_points(context.shard_rows))
    )
    advance = context.stage("Surveying", "rows", len(dataset))
    path, cuts, series, sample = context.folder.index, [], [], _INDEX.empty_table()
    most = max(
        2, context.budget.available // (ROW * context.shard_rows)
    )  # every row may start a run
    with (
        closing(context.pool.map(partial(_runs_in, id_cols, known_grouped), spans, most)) as pieces,
        parquet_writer(path, _INDEX, use_dictionary=False, write_statistics=False) as index,
    ):
        for shard in _whole_series(pieces):
            if shard is None:
                return None
            sample = _lowest(sample, shard)
            if not known_grouped and (np.diff(sample["seed"]) == 0).any():
                return None  # the sample gives away most disorder long before the end
            index.write_table(shard)
            cuts.append(shard["row"][0].as_py())
            series.append(len(shard))
            advance(int(shard["length"].to_numpy().sum()))
    if not known_grouped and len(sample) < sum(series) and _repeats(path, context):
        return None
    fitting = max(1, int(np.searchsorted(np.cumsum(sample["length"]), SAMPLE_ROWS, side="right")))
    return ShardIndex([*cuts, len(dataset)], series, sample[:fitting].sort_by("row"))


def _runs_in(id_cols: Sequence[str], known_grouped: bool, span: RowRange) -> pa.Table | None:
    bounds, keys = runs(span.read(id_cols, id_cols), id_cols)
    labels = labels_of(keys)
    if labels.null_count:  # keys that lack a part still differ in the others
        parts = [labels_of(keys.select([name])).fill_null("\0") for name in id_cols]
        labels = pc.coalesce(labels, labels_of(pa.table(parts, id_cols)))
    if not known_grouped and len(labels[:_AT_ONCE].unique()) < len(labels[:_AT_ONCE]):
        return None
    pieces = (labels[n : n + _AT_ONCE] for n in range(0, len(labels), _AT_ONCE))
    seeds = np.concatenate([seeds_of(piece) for piece in pieces])
    return pa.table([span.start + bounds[:-1], np.diff(bounds), seeds, labels], schema=_INDEX)


def _whole_series(pieces: Iterable[pa.Table | None]) -> Iterator[pa.Table | None]:
    """A series that runs on into the next pieces goes to the one in which it starts."""
    held = None
    for piece in pieces:
        if piece is None:
            yield None
            return
        if held is not None and held["label"][-1].as_py() == piece["label"][0].as_py():
            lengths = held["length"].to_numpy().copy()
            lengths[-1] += piece["length"][0].as_py()
            held, piece = held.set_column(1, "length", pa.array(lengths)), piece[1:]
        if len(piece):
            if held is not None:
                yield held
            held = piece
    if held is not None:
        yield held


def _lowest(sample: pa.Table, shard: pa.Table) -> pa.Table:
    if len(sample) == SAMPLE_SERIES:
        shard = shard.filter(shard["seed"].to_numpy() <= sample["seed"][-1].as_py())
    both = pa.concat_tables([sample, shard])
    return both.take(np.argsort(both["seed"].to_numpy(), kind="stable")[:SAMPLE_SERIES])


def _repeats(index: Path, context: JobContext) -> bool:
    """Two ids with one seed cost a needless sort, and nothing else."""
    query = "SELECT count(*) > count(DISTINCT seed) FROM series"
    [answer] = context.database.query(query, 1, series=read_batches([index], ["seed"]))
    return bool(answer[0][0].as_py())
