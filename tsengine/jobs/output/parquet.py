"""Writes and reads a job's own Parquet files."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tsengine.atomic import replacing
from tsengine.jobs.input.files import File


@contextmanager
def parquet_writer(path: Path, schema: pa.Schema, **options: Any) -> Iterator[pq.ParquetWriter]:
    """Writes atomically: the file appears when the block ends without an error."""
    with replacing(path) as staged, pq.ParquetWriter(staged, schema, **options) as writer:
        yield writer


def write_parquet(
    path: Path, schema: pa.Schema, tables: Iterable[pa.Table], **options: Any
) -> None:
    with parquet_writer(path, schema, **options) as writer:
        for table in tables:
            writer.write_table(table.cast(schema))


def read_batches(
    paths: Iterable[Path], names: list[str] | None = None, size: int = 1 << 16
) -> Iterator[pa.Table]:
    """The rows of local files, `size` at a time."""
    for path in paths:
        with File.local(path).opened() as source:
            reader = pq.ParquetFile(source, pre_buffer=False)
            for batch in reader.iter_batches(size, columns=names, use_threads=False):
                yield pa.table(batch)
