"""A job's input files as one long table with ids, whatever their format and layout."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import pyarrow as pa

from tsengine.data import Table
from tsengine.data.frames import InputFrame
from tsengine.data.infer.column_roles import (
    AmbiguousIdError,
    find_columns,
    find_covariates,
    resolve_positions,
)
from tsengine.data.infer.decimal_marks import DecimalMarks
from tsengine.data.io.wide import has_series_in_rows
from tsengine.data.table_options import STANDARD_NAMES
from tsengine.jobs.context import JobContext
from tsengine.jobs.input import conventions, ingest, whole_files
from tsengine.jobs.input.dataset import ParquetDataset
from tsengine.jobs.input.file_options import separator_of
from tsengine.jobs.plan.columns import resolve_roles
from tsengine.jobs.spec import JobSpec


@dataclass(frozen=True)
class HistoryInput:
    dataset: ParquetDataset
    table: Table  # with the columns of the dataset
    own: Table  # with those of the files, which may have no ids
    marks: DecimalMarks
    read_whole: bool

    @classmethod
    def open(cls, spec: JobSpec, context: JobContext) -> Self:
        options, table = spec.file_options, spec.given_table
        if _must_be_read_whole(spec):
            return cls._of_whole_files(spec, context)
        first = options.first_rows(spec.files)
        table = replace(table, **resolve_positions(first.column_names, vars(table)))
        for key in STANDARD_NAMES:  # before any file is copied
            find_columns(first.column_names, getattr(table, key), key)
        table = find_covariates(first.column_names, table)
        if options.layout is None and has_series_in_rows(InputFrame(first), table):
            return cls._of_whole_files(spec, context)

        dataset = ingest.open_dataset(spec.files, options, "rows", context)
        try:
            own, settled = resolve_roles(dataset, table, context), True
        except AmbiguousIdError as error:  # times may repeat once the files write them alike
            if len(dataset.files) == 1:
                raise
            own = resolve_roles(dataset, replace(table, id_col=error.columns), context)
            settled = False
        spec.check_table(own)
        dataset.select(own.used_cols)  # which every file must have
        has_text = pa.string() in dataset.select(own.value_cols).schema.types
        cells = first if has_text else first.select([])  # typed files are spared the search
        marks = DecimalMarks.of(cells, options.decimal, separator_of(first), table.marks)
        if len(dataset.files) > 1:
            unsure = replace(marks, inferred=None)
            uniform, mark, form = conventions.harmonized(dataset, own, unsure, "uniform", context)
            if uniform is not dataset or not settled:
                own = resolve_roles(uniform, table, context)
            dataset, own, marks = (
                uniform,
                replace(own, date_format=form),
                replace(marks, given=mark),
            )
        dataset, table = dataset.select(own.used_cols), own
        if not table.id_cols:
            named = [partial(_with_id, str(table.target_col))] * len(dataset.files)
            dataset, table = (
                ingest.rewritten(dataset, named, "named", context),
                replace(table, id_col="unique_id"),
            )
        return cls(
            dataset.select(table.used_cols, table.key_cols), table, own, marks, read_whole=False
        )

    @classmethod
    def _of_whole_files(cls, spec: JobSpec, context: JobContext) -> Self:
        options = whole_files.read_options(spec.given_table, spec.file_options)
        dataset, own = whole_files.open_whole(spec.files, options, "rows", context)
        table = find_covariates(dataset.schema.names, whole_files.long_table(spec.given_table, own))
        spec.check_table(table)
        return cls(
            dataset.select(table.used_cols, table.key_cols),
            table,
            own,
            DecimalMarks(),
            read_whole=True,
        )

    def open_future(
        self, spec: JobSpec, decimal: str | None, context: JobContext
    ) -> ParquetDataset:
        """The future inputs, with this decimal mark. They have ids if the history's files do."""
        table, options = (
            self.table,
            replace(spec.file_options, layout=None, sheet=None, fill_down=None, target_cols=None),
        )
        names = [*self.own.id_cols, *table.time_cols, *table.inputs]
        if self.read_whole or spec.future[0].is_workbook():
            inputs = [name for name in table.inputs if name in table.categorical]
            own = replace(
                self.own, past_inputs=(), static=(), categorical=inputs, zero_if_empty=None
            )
            given = whole_files.read_options(own, options) | {"target_col": ""}
            return whole_files.open_whole(spec.future, given, "future-rows", context)[0].select(
                names
            )
        dataset = ingest.open_dataset(spec.future, options, "future-rows", context).select(names)
        marks = DecimalMarks(options.decimal, decimal or ".", na_values=table.marks)
        return conventions.harmonized(dataset, table, marks, "future-uniform", context)[0]


def _must_be_read_whole(spec: JobSpec) -> bool:
    options, file = spec.file_options, spec.files[0]
    wide = options.layout in ("columns", "rows") or options.target_cols
    skips = (options.skip_rows or options.skip_footer) and file.is_parquet()
    return bool(wide or skips or options.fill_down or options.sheet or file.is_workbook())


def _with_id(label: str, rows: pa.Table) -> pa.Table:
    """A lone series is named after its values."""
    return rows.append_column("unique_id", pa.repeat(label, len(rows)))
