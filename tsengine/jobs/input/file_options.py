"""How the input files are written, and their first rows."""

from collections.abc import Generator
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from typing import get_args

import pyarrow as pa

from tsengine.data import Dialect
from tsengine.data.frames import converting
from tsengine.data.infer.decimal_marks import DECIMAL_MARKS
from tsengine.data.io.files import LOAD_OPTIONS
from tsengine.data.io.reader import Columns, Layout
from tsengine.data.io.sheet import drop_margins
from tsengine.data.pandas_metadata import restored
from tsengine.errors import InputError, check_choice, option, prefixed
from tsengine.jobs.input.files import File
from tsengine.jobs.input.footer import as_read, open_parquet

CSV_BATCH = 1 << 22  # characters
_SEPARATOR = b"tsengine.separator"  # under which a table of a CSV file's cells notes it
_FIRST_CELLS = 1 << 16


@dataclass(frozen=True)
class FileOptions:
    """Those of `tsengine.read` that a `Table` does not have."""

    layout: Layout | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    sheet: str | None = None
    skip_rows: int | None = None
    skip_footer: int | None = None
    fill_down: Columns | None = None
    target_cols: tuple[str, ...] | None = None  # `target_col`, if it names a series in each

    def __post_init__(self) -> None:
        check_choice(option("layout"), self.layout, (*get_args(Layout), None))
        check_choice(option("decimal"), self.decimal, DECIMAL_MARKS)

    def csv_batches(self, file: File) -> Generator[pa.Table, None, None]:
        """Cells stay text, so that a bad number or date invalidates only its own series."""
        options = {key: getattr(self, key) for key in LOAD_OPTIONS if key != "sheet"}
        with file.opened(as_text=True) as stream:
            dialect = Dialect.sniff(stream, **options)
        with file.opened(as_text=True) as stream:
            for batch, following in pairwise(chain(dialect.batches(stream, CSV_BATCH), [None])):
                assert batch is not None
                batch = batch if following is not None else batch[: len(drop_margins(batch))]
                yield as_read(batch, file).replace_schema_metadata({_SEPARATOR: dialect.separator})

    def first_rows(self, files: list[File]) -> pa.Table:
        """Of the first file that has any."""
        for file in files:
            if len(
                first := _first_of_parquet(file)
                if file.is_parquet()
                else next(self.csv_batches(file))
            ):
                with prefixed(file.path), converting(*first.column_names):
                    first.validate(full=True)
                return first
        raise InputError(f"{files[0].path}: it has no rows")


def separator_of(rows: pa.Table) -> str | None:
    """Of the CSV file that they came from."""
    return (rows.schema.metadata or {}).get(_SEPARATOR, b"").decode() or None


def _first_of_parquet(file: File) -> pa.Table:
    with file.opened() as stream:
        reader = open_parquet(stream)
        size = max(1, _FIRST_CELLS // max(1, reader.metadata.num_columns))
        schema = reader.schema_arrow
        first = pa.Table.from_batches(islice(reader.iter_batches(size), 1), schema)
        rows = as_read(restored(first, schema, 0, reader.metadata.num_rows), file)
        separator = (schema.metadata or {}).get(_SEPARATOR, b"")  # which a copy has kept
        return rows.replace_schema_metadata({_SEPARATOR: separator})
