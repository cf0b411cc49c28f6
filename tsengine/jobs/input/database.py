"""DuckDB, for joins that may not fit in memory.

Tables go in and out as Arrow streams, under generated column names. So a query never contains
a path, id or column name from the user, and DuckDB needs no extension.
"""

import errno
import os
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from tsengine.errors import option
from tsengine.jobs.run.memory import MB

_MEMORY_PER_THREAD = 200 * MB  # with less, DuckDB's sort fails where it should spill


@dataclass(frozen=True)
class Database:
    spill: str | None  # a local folder. With None, a temporary one.
    memory: int

    def query(
        self, sql: str, size: int, **tables: Iterable[pa.Table]
    ) -> Generator[pa.Table, None, None]:
        """The result, `size` rows at a time. Each of `tables` is read once, and is not empty."""
        import duckdb  # most jobs on Parquet need none, and it is slow to load

        if self.spill is None:
            with TemporaryDirectory(prefix="tsengine-") as folder:
                yield from replace(self, spill=folder).query(sql, size, **tables)
            return
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": self.spill,
            "memory_limit": f"{self.memory}B",
            "threads": max(1, min(torch.get_num_threads(), self.memory // _MEMORY_PER_THREAD)),
        }
        failures: list[BaseException] = []
        with duckdb.connect(config=config) as connection:
            connection.execute("SET enable_progress_bar = false")
            try:
                for name, rows in tables.items():
                    connection.register(name, _ArrowStream(iter(rows), failures))
                yield from map(pa.table, connection.sql(sql).to_arrow_reader(size))
            except (duckdb.Error, OSError) as error:
                raise (failures[0] if failures else self._translate(error)) from None

    def _translate(self, error: Exception) -> Exception:
        if os.strerror(errno.ENOSPC) in str(error) or "max_temp_directory_size" in str(error):
            return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self.spill)
        if "Out of Memory" in str(error):
            limit = f"{self.memory // MB} MB"
            return MemoryError(f"joining by id needs more than {limit}: raise {option('memory')}")
        return OSError(f"joining by id in {self.spill} failed: {error}")


def aliases(count: int) -> list[str]:
    return [f"c{number}" for number in range(count)]


def numbered(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """With `aliases` for the column names, and the row number as a last column `n`."""
    row = 0
    for batch in batches:
        numbers = pa.array(np.arange(row, row := row + len(batch)))
        yield batch.rename_columns(aliases(batch.num_columns)).append_column("n", numbers)


class _ArrowStream:
    """A bare Arrow stream: DuckDB would put a reader behind a scanner that reads far ahead."""

    def __init__(self, tables: Iterator[pa.Table], failures: list[BaseException]) -> None:
        first = next(tables)
        self._schema, self._tables, self._failures = first.schema, chain([first], tables), failures

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        reader = pa.RecordBatchReader.from_batches(self._schema, self._batches())
        return reader.__arrow_c_stream__(requested_schema)

    def _batches(self) -> Iterator[pa.RecordBatch]:
        try:
            for table in self._tables:
                yield from table.to_batches()
        except (Exception, KeyboardInterrupt) as error:  # DuckDB would pass on only its text
            self._failures.append(error)
            raise
