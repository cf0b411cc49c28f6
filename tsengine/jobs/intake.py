"""From the input's files to Parquet rows that are grouped by series, copied only if need be."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tsengine.data import Dialect, Table, wording
from tsengine.data.cells import without_margins
from tsengine.data.columns import settle
from tsengine.data.contents import content
from tsengine.data.frames import Column, Source, is_text
from tsengine.data.marks import Marks
from tsengine.data.numerals import decimal_mark, refuse_ambiguous
from tsengine.jobs.dataset import BATCH_ROWS, Dataset, conformed, with_keys, write_all
from tsengine.jobs.files import File
from tsengine.jobs.reading import Columns
from tsengine.jobs.survey import Survey, survey
from tsengine.jobs.workshop import Workshop

_HEAD_CELLS = 1 << 19  # from which columns are inferred
_CSV_BATCH = 1 << 22  # characters
_COPIED_ROWS = 1 << 18
_LARGEST_GROUP = 8 * BATCH_ROWS  # a shard decodes its row group from the start


@dataclass(frozen=True)
class Text:
    """How CSV files are written: see `tsengine.read`."""

    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f'decimal= is "." or ",", not {self.decimal!r}')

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
                yield batch if following is not None else batch[: len(without_margins(batch))]


def head(files: list[File], text: Text) -> tuple[pa.Table, Marks]:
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
            return rows, Marks.of(rows, text.decimal, separator)
    raise ValueError(f"{files[0].path}: it has no rows")


def settle_columns(rows: pa.Table, marks: Marks, table: Table) -> Columns:
    table = settle(Source(rows), table)
    if not table.id_cols:
        raise ValueError(
            "the input's first rows look like a single series: name the column of ids with id_col="
        )
    values, mark = rows[table.target_col], marks.given
    if is_text(values) and not (mark := mark or decimal_mark(values) or marks.usual):
        doubtful = ".," if marks.semicolons else ","
        refuse_ambiguous(values, str(table.target_col), doubtful, wording.row)
    return Columns(table, mark, [name for name in table.static if _holds_numbers(rows[name])])


def _holds_numbers(column: Column) -> bool:
    """Codes such as 007 are text."""
    codes = (
        is_text(column) and pc.any(pc.match_substring_regex(column, r"^(0\d+|\d{16,})$")).as_py()
    )
    return content(column) in ("whole", "numbers") and not codes


def grouped(
    files: list[File], columns: Columns, text: Text, shop: Workshop
) -> tuple[Dataset, Survey]:
    table, regrouped = columns.table, shop.folder.regrouped
    if not regrouped.exists():
        dataset = as_dataset(files, columns.names, text, shop)
        if max(chain(*dataset.groups)) > _LARGEST_GROUP:
            dataset = _with_small_groups(dataset, shop)
        if found := survey(dataset, table.id_cols, shop):
            return dataset, found
        _regroup(dataset, table, shop)
    shop.folder.drop_copies()
    dataset = Dataset.open([File.local(regrouped)], columns.names, shop.pool)
    found = survey(dataset, table.id_cols, shop, known_grouped=True)
    assert found is not None
    return dataset, found


def as_dataset(
    files: list[File], names: list[str], text: Text, shop: Workshop, first_copy: int = 0
) -> Dataset:
    kinds = {file.is_parquet(): file.path for file in files}
    if len(kinds) > 1:
        raise ValueError(
            f"{kinds[True]} is Parquet and {kinds[False]} is not: name one kind with a glob"
        )
    if False in kinds:
        copies = [shop.folder.copy(first_copy + number) for number in range(len(files))]
        advance = shop.stage("Reading CSV", "files", len(files))
        for _ in shop.pool.map(partial(_copy_csv, names, text), zip(files, copies, strict=True)):
            advance(1)
        files = [File.local(copy) for copy in copies]
    return Dataset.open(files, names, shop.pool)


def _copy_csv(names: list[str], text: Text, task: tuple[File, Path]) -> None:
    """Cells stay text, so that one which is no number or date spoils only its own series."""
    file, copy = task
    types = dict.fromkeys(names, pa.string())
    if not copy.exists():
        with closing(text.batches(file)) as batches:
            write_all(copy, pa.schema(types), (conformed(batch, file, types) for batch in batches))


def _with_small_groups(dataset: Dataset, shop: Workshop) -> Dataset:
    copy = shop.folder.copy(0)
    if not copy.exists():
        write_all(copy, dataset.schema, _all_rows(dataset, "Copying", shop))
    return Dataset.open([File.local(copy)], dataset.schema.names, shop.pool)


def _all_rows(dataset: Dataset, stage: str, shop: Workshop) -> Iterator[pa.Table]:
    advance = shop.stage(stage, "rows", len(dataset))
    for batch in dataset.span(0, len(dataset)).batches(dataset.schema.names, size=_COPIED_ROWS):
        yield batch
        advance(len(batch))


def _regroup(dataset: Dataset, table: Table, shop: Workshop) -> None:
    """Sorts by id and time; or by id and row, where the order of a series' rows has a meaning."""
    schema, ids = dataset.schema, len(table.id_cols)
    by_time = len(table.time_cols) == 1 and schema.types[ids] != pa.string()
    by_time &= table.duplicates != "last" and table.timezone is None
    names = [f"c{number}" for number in range(len(schema))]
    order = [*names[:ids], names[ids] if by_time else "place"]
    carried = pa.schema(zip(names, map(_carrier, schema.types), strict=True))

    def numbered() -> Iterator[pa.Table]:
        row = 0
        for batch in _all_rows(dataset, "Sorting", shop):
            batch = batch.rename_columns(names).cast(carried)
            yield batch.append_column("place", pa.array(np.arange(row, row := row + len(batch))))

    def restored(batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
        for number, batch in enumerate(batches):
            if number == 0:
                advance = shop.stage("Merging", "rows", len(dataset))
            yield batch.rename_columns(schema.names)
            advance(len(batch))

    query = f"SELECT {', '.join(names)} FROM input ORDER BY {', '.join(order)}"
    with closing(shop.database.query(query, _COPIED_ROWS, input=numbered())) as batches:
        options = {"use_dictionary": [*table.id_cols, *table.time_cols], "write_statistics": False}
        write_all(shop.folder.regrouped, schema, restored(batches), **options)


def _carrier(kind: pa.DataType) -> pa.DataType:
    """A type that DuckDB gives back with the same bits."""
    if pa.types.is_timestamp(kind):
        return pa.int64()
    return pa.float32() if kind == pa.float16() else kind
