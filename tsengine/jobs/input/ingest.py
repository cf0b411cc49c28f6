"""From Parquet or CSV files to named columns whose rows can be read by range."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tsengine.data import Dialect
from tsengine.data.infer.decimal_marks import DecimalMarks, check_decimal
from tsengine.data.io.sheet import drop_margins
from tsengine.errors import InputError
from tsengine.jobs.context import JobContext
from tsengine.jobs.input.dataset import ParquetDataset, conformed, with_keys
from tsengine.jobs.input.files import File
from tsengine.jobs.output.parquet import write_parquet

_HEAD_CELLS = 1 << 19  # from which columns are inferred
_CSV_BATCH = 1 << 22  # characters


@dataclass(frozen=True)
class CsvOptions:
    """How CSV files are written: see `tsengine.read`."""

    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None

    def __post_init__(self) -> None:
        check_decimal(self.decimal)

    def dialect(self, file: File) -> Dialect:
        with file.opened(as_text=True) as stream:
            return Dialect.sniff(
                stream, encoding=self.encoding, separator=self.separator, header=self.header
            )

    def batches(self, file: File) -> Generator[pa.Table, None, None]:
        dialect = self.dialect(file)
        with file.opened(as_text=True) as stream:
            for batch, following in pairwise(chain(dialect.batches(stream, _CSV_BATCH), [None])):
                assert batch is not None
                yield batch if following is not None else batch[: len(drop_margins(batch))]


def first_rows(files: list[File], text: CsvOptions) -> tuple[pa.Table, DecimalMarks]:
    """The first rows of the first file that has any."""
    for file in files:
        if file.is_parquet():
            with file.opened() as stream:
                reader = pq.ParquetFile(stream, pre_buffer=False, buffer_size=1 << 16)
                size = max(1, _HEAD_CELLS // max(1, reader.metadata.num_columns))
                first, separator = next(reader.iter_batches(size), None), None
        else:
            first, separator = next(text.batches(file)), text.dialect(file).separator
        if first is not None and len(first):
            rows = with_keys(pa.table(first), file)
            return rows, DecimalMarks.of(rows, text.decimal, separator)
    raise InputError(f"{files[0].path}: it has no rows")


def open_dataset(
    files: list[File], names: list[str], text: CsvOptions, context: JobContext, first_copy: int = 0
) -> ParquetDataset:
    kinds = {file.is_parquet(): file.path for file in files}
    if len(kinds) > 1:
        raise InputError(
            f"{kinds[True]} is Parquet and {kinds[False]} is not: name one kind with a glob"
        )
    if False in kinds:
        copies = [context.folder.copy(first_copy + number) for number in range(len(files))]
        advance = context.stage("Reading CSV", "files", len(files))
        for _ in context.pool.map(partial(_copy_csv, names, text), zip(files, copies, strict=True)):
            advance(1)
        files = [File.local(copy) for copy in copies]
    return ParquetDataset.open(files, names, context.pool)


def _copy_csv(names: list[str], text: CsvOptions, task: tuple[File, Path]) -> None:
    """Cells stay text, so that one which is no number or date spoils only its own series."""
    file, copy = task
    types = dict.fromkeys(names, pa.string())
    if not copy.exists():
        with closing(text.batches(file)) as batches:
            write_parquet(
                copy, pa.schema(types), (conformed(batch, file, types) for batch in batches)
            )
