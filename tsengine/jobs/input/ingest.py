"""Opens files as a `ParquetDataset`. CSV files are first copied to Parquet."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain

import pyarrow as pa

from tsengine.errors import InputError
from tsengine.jobs.context import JobContext
from tsengine.jobs.input.dataset import BATCH_ROWS, ParquetDataset, RowRange
from tsengine.jobs.input.file_options import CSV_BATCH, FileOptions
from tsengine.jobs.input.files import File
from tsengine.jobs.location import Location
from tsengine.jobs.output.parquet import parquet_writer
from tsengine.jobs.run.executors import between_steps

Change = Callable[[pa.Table], pa.Table]

_COPYING_BYTES = 16 * CSV_BATCH


def open_dataset(
    files: list[File], options: FileOptions, name: str, context: JobContext
) -> ParquetDataset:
    """`name` is that of the copies."""
    kinds = {file.is_parquet(): file.path for file in files}
    if len(kinds) > 1:
        raise InputError(
            f"{kinds[True]} is Parquet and {kinds[False]} is not: name one kind with a glob"
        )
    if True in kinds:
        return ParquetDataset.open(files, context)
    return copied(files, [partial(_copy_csv, options, file) for file in files], name, context)


def rewritten(
    dataset: ParquetDataset, changes: Sequence[Change], name: str, context: JobContext
) -> ParquetDataset:
    """A copy in small row groups, with a change to the rows of each file."""
    numbers = [number for number, footer in enumerate(dataset.footers) if sum(footer.row_groups)]
    writers = [
        partial(_rewrite, dataset.file_range(n, BATCH_ROWS // 4), changes[n]) for n in numbers
    ]
    copy = copied([dataset.files[number] for number in numbers], writers, name, context)
    return copy.select(copy.schema.names, dataset.repeating)


def copied(
    files: list[File],
    writers: Sequence[Callable[[Location], None]],
    name: str,
    context: JobContext,
    task_bytes: int = _COPYING_BYTES,
) -> ParquetDataset:
    """Each of the `writers` makes the copy of a file, unless an earlier run did."""
    copies, done = (
        [context.folder.copy(name, n) for n in range(len(files))],
        set(context.folder.scratch.names()),
    )
    tasks = [
        (write, copy) for write, copy in zip(writers, copies, strict=True) if copy.name not in done
    ]
    advance = context.stage("Copying", "files", len(files), len(files) - len(tasks))
    with context.workers(task_bytes) as pool:
        for _ in pool.map(_write, tasks):
            advance(1)
    return ParquetDataset.open(list(map(File.at, copies, files)), context)


def _write(task: tuple[Callable[[Location], None], Location]) -> None:
    write, copy = task
    write(copy)


def _copy_csv(options: FileOptions, file: File, copy: Location) -> None:
    _write_batches(options.csv_batches(file), copy)


def _rewrite(rows: RowRange, change: Change, copy: Location) -> None:
    _write_batches((change(batch) for batch in rows.batches()), copy)


def _write_batches(batches: Generator[pa.Table, None, None], copy: Location) -> None:
    with closing(batches), parquet_writer(copy, (first := next(batches)).schema) as writer:
        for batch in chain([first], batches):
            between_steps()
            writer.write_table(batch)
