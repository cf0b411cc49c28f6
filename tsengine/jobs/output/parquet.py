"""Writes and reads a job's own Parquet files."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tsengine.jobs.input.files import File
from tsengine.jobs.location import Location


@contextmanager
def parquet_writer(path: Location, schema: pa.Schema, **options: Any) -> Iterator[pq.ParquetWriter]:
    """Writes atomically: the file appears when the block ends without an error."""
    options = {"write_page_checksum": True} | options
    with path.writing() as staged, pq.ParquetWriter(staged, schema, **options) as writer:
        yield writer


def write_parquet(
    path: Location, schema: pa.Schema, tables: Iterable[pa.Table], **options: Any
) -> None:
    with parquet_writer(path, schema, **options) as writer:
        for table in tables:
            writer.write_table(table.cast(schema))


def read_batches(
    paths: Iterable[Location], names: list[str] | None = None, size: int = 1 << 16
) -> Iterator[pa.Table]:
    """The rows of the files, `size` at a time."""
    for path in paths:
        with File.at(path).opened() as source:
            reader = pq.ParquetFile(source, pre_buffer=False, page_checksum_verification=True)
            for batch in reader.iter_batches(size, columns=names, use_threads=False):
                yield pa.table(batch)
