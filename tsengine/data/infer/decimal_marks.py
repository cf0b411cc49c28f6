"""The decimal mark of a file, for the columns that do not show their own."""

import dataclasses
from collections.abc import Callable
from typing import Self

import pyarrow as pa

from tsengine.data.arrays import Floats
from tsengine.data.frames import Column, is_text
from tsengine.data.infer.column_types import SAMPLE_CELLS, SAMPLE_COLUMNS, column_type
from tsengine.data.messages import format_row
from tsengine.data.parse.faults import raise_first
from tsengine.data.parse.missing import without_marks
from tsengine.data.parse.numbers import INFER, ambiguous_numbers, decimal_mark, parse_numbers

DECIMAL_MARKS = (".", ",", None)


@dataclasses.dataclass(frozen=True)
class DecimalMarks:
    given: str | None = None  # by `decimal=`
    inferred: str | None = None  # from the columns that show one, if they agree
    semicolons: bool = False  # in such a file 1.234 is as likely to be an integer
    na_values: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        table: pa.Table,
        decimal: str | None,
        separator: str | None,
        na_values: tuple[str, ...] = (),
    ) -> Self:
        samples = filter(is_text, table[:SAMPLE_CELLS].columns[:SAMPLE_COLUMNS])
        columns = (without_marks(cells, na_values) for cells in samples)
        marks = {decimal_mark(cells) for cells in columns if column_type(cells) == "numbers"}
        marks.discard(None)
        return cls(decimal, marks.pop() if len(marks) == 1 else None, separator == ";", na_values)

    def resolve(self, text: Column, name: str, name_row: Callable[[int], str]) -> str | None:
        """The column's mark. Without one, a cell that would need it is an error."""
        if mark := self.given or decimal_mark(text) or self.inferred:
            return mark
        raise_first(ambiguous_numbers(text, name, ".," if self.semicolons else ","), name_row)
        return None

    def parse(
        self,
        column: Column,
        name: str,
        name_row: Callable[[int], str] = format_row,
        categories: bool = False,
    ) -> Floats:
        mark, column = None, without_marks(column, self.na_values)
        if is_text(column):
            mark = self.given or decimal_mark(column[:SAMPLE_CELLS])
            if mark is None and (self.inferred or self.semicolons):
                mark = self.resolve(column, name, name_row)
        values, faults = parse_numbers(column, name, mark or INFER, categories)
        raise_first(faults, name_row)
        return values
