"""Opens the input as a `ParquetDataset`. CSV files are first copied to Parquet."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise

import pyarrow as pa
import pyarrow.parquet as pq

from tsengine.data import Dialect
from tsengine.data.frames import converting
from tsengine.data.infer.decimal_marks import DECIMAL_MARKS, DecimalMarks
from tsengine.data.io.sheet import drop_margins
from tsengine.errors import InputError, check_choice, option, prefixed
from tsengine.jobs.context import JobContext
from tsengine.jobs.input.dataset import ParquetDataset
from tsengine.jobs.input.files import File
from tsengine.jobs.input.footer import with_partitions
from tsengine.jobs.location import Location
from tsengine.jobs.output.parquet import parquet_writer
from tsengine.jobs.run.executors import stop_if_cancelled

_HEAD_CELLS = 1 << 19  # the first cells, from which columns are inferred
_CSV_BATCH = 1 << 22  # characters
_CSV_BYTES = 16 * _CSV_BATCH


@dataclass(frozen=True)
class CsvOptions:
    """How CSV files are written: see `tsengine.read`."""

    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    skip_footer: int | None = None

    def __post_init__(self) -> None:
        check_choice(option("decimal"), self.decimal, DECIMAL_MARKS)

    def dialect(self, file: File) -> Dialect:
        with file.opened(as_text=True) as stream:
            return Dialect.sniff(
                stream, **{key: value for key, value in vars(self).items() if key != "decimal"}
            )

    def batches(self, file: File) -> Generator[pa.Table, None, None]:
        dialect = self.dialect(file)
        with file.opened(as_text=True) as stream:
            for batch, following in pairwise(chain(dialect.batches(stream, _CSV_BATCH), [None])):
                assert batch is not None
                yield batch if following is not None else batch[: len(drop_margins(batch))]


def first_rows(files: list[File], csv: CsvOptions) -> tuple[pa.Table, DecimalMarks]:
    """The first rows of the first file that has any."""
    for file in files:
        if file.is_parquet():
            with file.opened() as stream:
                reader = pq.ParquetFile(stream, pre_buffer=False, buffer_size=1 << 16)
                size = max(1, _HEAD_CELLS // max(1, reader.metadata.num_columns))
                first, separator = next(reader.iter_batches(size), None), None
        else:
            first, separator = next(csv.batches(file)), csv.dialect(file).separator
        if first is not None and len(first):
            with prefixed(file.path), converting(*first.column_names):
                first.validate(full=True)
            rows = with_partitions(pa.table(first), file)
            return rows, DecimalMarks.of(rows, csv.decimal, separator)
    raise InputError(f"{files[0].path}: it has no rows")


def open_dataset(
    files: list[File], csv: CsvOptions, context: JobContext, first_copy: int = 0
) -> ParquetDataset:
    kinds = {file.is_parquet(): file.path for file in files}
    if len(kinds) > 1:
        raise InputError(
            f"{kinds[True]} is Parquet and {kinds[False]} is not: name one kind with a glob"
        )
    if False in kinds:
        copies = [context.folder.copy(first_copy + number) for number in range(len(files))]
        advance = context.stage("Reading CSV", "files", len(files))
        with context.workers(_CSV_BYTES) as pool:
            for _ in pool.map(partial(_copy_csv, csv), zip(files, copies, strict=True)):
                advance(1)
        files = list(map(File.at, copies, files))
    return ParquetDataset.open(files, context)


def _copy_csv(csv: CsvOptions, task: tuple[File, Location]) -> None:
    """Cells stay text, so that a bad number or date invalidates only its own series."""
    file, copy = task
    if copy.exists():
        return
    with closing(csv.batches(file)) as batches:
        first = with_partitions(next(batches), file)
        with parquet_writer(copy, first.schema) as writer:
            for batch in chain([first], batches):
                stop_if_cancelled()
                writer.write_table(with_partitions(batch, file))
