"""The decimal mark of a file, for the columns that do not show their own."""

import dataclasses
from collections.abc import Callable

import pyarrow as pa

from tsengine.data import messages
from tsengine.data.arrays import Floats
from tsengine.data.frames import Column, is_text
from tsengine.data.infer.column_types import SAMPLE, column_type
from tsengine.data.io.header import SAMPLE_COLUMNS
from tsengine.data.parse.numbers import decimal_mark, refuse_ambiguous, to_numbers
from tsengine.errors import InputError, option


def check_decimal(decimal: str | None) -> None:
    if decimal not in (None, ".", ","):
        raise InputError(f'{option("decimal")} is "." or ",", not {decimal!r}')


@dataclasses.dataclass(frozen=True)
class DecimalMarks:
    given: str | None = None
    usual: str | None = None
    semicolons: bool = False  # in such a file 1.234 is as likely to be a whole number

    @classmethod
    def of(cls, columns: pa.Table, decimal: str | None, separator: str | None) -> "DecimalMarks":
        samples = [
            column[:SAMPLE] for column in columns.columns[:SAMPLE_COLUMNS] if is_text(column)
        ]
        shown = {decimal_mark(cells) for cells in samples if column_type(cells) == "numbers"} - {
            None
        }
        return cls(decimal, shown.pop() if len(shown) == 1 else None, separator == ";")

    def numbers(
        self, column: Column, name: str, where: Callable[[int], str] = messages.format_row
    ) -> Floats:
        if not is_text(column):
            return to_numbers(column, name, where)
        mark = self.given or decimal_mark(column[:SAMPLE])
        if mark is None and (self.usual or self.semicolons):
            mark = decimal_mark(column) or self.usual
            if mark is None:
                refuse_ambiguous(column, name, ".,", where)
        return to_numbers(column, name, where, mark)
