"""One pass over the ids: checks that rows are grouped by series, and splits them into shards."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, starmap
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tsengine.data.parse.ids import labels_of, seeds_of
from tsengine.data.parse.runs import id_runs
from tsengine.jobs.context import JobContext
from tsengine.jobs.input.dataset import ParquetDataset, RowRange
from tsengine.jobs.output.parquet import parquet_writer, read_batches
from tsengine.jobs.run.memory import ROW_BYTES

# A forecaster fits on the 10,000 usable series of lowest seed, which these include.
SAMPLE_SERIES = 11_000
SAMPLE_ROWS = 2_500_000  # these must fit, in any order, in the smallest memory limit

_HASH_BATCH = 1 << 14  # ids; hashing takes 40 bytes of memory for each byte of an id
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
    ranges = starmap(dataset.row_range, pairwise(dataset.split_points(context.shard_rows)))
    advance = context.stage("Indexing", "rows", len(dataset))
    path, starts, series, sample = context.folder.index, [], [], _INDEX.empty_table()
    # At worst, every row has another id than the one before it.
    limit = max(2, context.budget.available // (ROW_BYTES * context.shard_rows))
    with (
        closing(context.pool.map(partial(_index, id_cols, known_grouped), ranges, limit)) as pieces,
        parquet_writer(path, _INDEX, use_dictionary=False, write_statistics=False) as index,
    ):
        for shard in _whole_series(pieces):
            if shard is None:
                return None
            sample = _lowest_seeds(sample, shard)
            if not known_grouped and (np.diff(sample["seed"]) == 0).any():
                return None  # the sample shows most ungrouped inputs long before the end
            index.write_table(shard)
            starts.append(shard["row"][0].as_py())
            series.append(len(shard))
            advance(int(shard["length"].to_numpy().sum()))
    if not known_grouped and len(sample) < sum(series) and _has_duplicates(path, context):
        return None
    count = max(1, int(np.searchsorted(np.cumsum(sample["length"]), SAMPLE_ROWS, side="right")))
    return ShardIndex([*starts, len(dataset)], series, sample[:count].sort_by("row"))


def _index(id_cols: Sequence[str], known_grouped: bool, rows: RowRange) -> pa.Table | None:
    """A row for each run of equal ids. None if an id is seen to repeat."""
    bounds, keys = id_runs(rows.read(id_cols, id_cols), id_cols)
    labels = labels_of(keys)
    if labels.null_count:  # keys that lack a part still differ in the others
        parts = [labels_of(keys.select([name])).fill_null("\0") for name in id_cols]
        labels = pc.coalesce(labels, labels_of(pa.table(parts, id_cols)))
    if not known_grouped and len(labels[:_HASH_BATCH].unique()) < len(labels[:_HASH_BATCH]):
        return None
    pieces = (labels[n : n + _HASH_BATCH] for n in range(0, len(labels), _HASH_BATCH))
    seeds = np.concatenate([seeds_of(piece) for piece in pieces])
    return pa.table([rows.start + bounds[:-1], np.diff(bounds), seeds, labels], schema=_INDEX)


def _whole_series(pieces: Iterable[pa.Table | None]) -> Iterator[pa.Table | None]:
    """A series that continues in the next pieces is moved to the piece in which it starts."""
    current = None
    for piece in pieces:
        if piece is None:
            yield None
            return
        if current is not None and current["label"][-1].as_py() == piece["label"][0].as_py():
            lengths = current["length"].to_numpy().copy()
            lengths[-1] += piece["length"][0].as_py()
            current, piece = current.set_column(1, "length", pa.array(lengths)), piece[1:]
        if len(piece):
            if current is not None:
                yield current
            current = piece
    if current is not None:
        yield current


def _lowest_seeds(sample: pa.Table, shard: pa.Table) -> pa.Table:
    if len(sample) == SAMPLE_SERIES:
        shard = shard.filter(shard["seed"].to_numpy() <= sample["seed"][-1].as_py())
    both = pa.concat_tables([sample, shard])
    return both.take(np.argsort(both["seed"].to_numpy(), kind="stable")[:SAMPLE_SERIES])


def _has_duplicates(index: Path, context: JobContext) -> bool:
    """Compares hashes of the ids. A collision only costs a needless sort."""
    query = "SELECT count(*) > count(DISTINCT seed) FROM series"
    [answer] = context.database.query(query, 1, series=read_batches([index], ["seed"]))
    return bool(answer[0][0].as_py())
