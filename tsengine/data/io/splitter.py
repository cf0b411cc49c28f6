"""Splits CSV text into cells, which stay text.

Arrow splits a regular text. DuckDB, which takes 20 ms to start, splits any other: it pads short
rows, knows backslash escapes, and says where a quote is out of place.
"""

import contextlib
import re
import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from tsengine.data.io import formula_escaping
from tsengine.data.io.sheet import SEARCH_ROWS, check_width, trim
from tsengine.errors import InputError, option

MAX_LINE_BYTES = 2**23
_END = "\x02"  # a last row of ours: DuckDB drops what follows an open quote, without an error


class CellSplitter(contextlib.ExitStack):
    """Lines end in a line feed."""

    def sniff(self, text: str, separator: str, lines_before: int) -> tuple[str, pa.Table]:
        """The character that escapes a quote, and the cells."""
        escape, width, quoted = '"', 1, r'"[^"]*"'
        if not _is_well_quoted(text, separator):
            (escape, width), quoted = self._sniff_irregular(text, separator), r'"[^"\n]*"'
        lines = re.sub(quoted, "", text).split("\n")
        check_width(width := max(width, *(line.count(separator) + 1 for line in lines)))
        return escape, self.split(text, separator, escape, width, lines_before)

    def split(
        self, text: str, separator: str, escape: str, width: int, lines_before: int
    ) -> pa.Table:
        """The cells: "" where one is empty, and null past the end of a short row."""
        cells = _split_regular(text, separator, width) if escape == '"' else None
        if cells is None:
            cells = self._split_irregular(text, separator, escape, width, lines_before)
        cells = trim(cells)
        if not formula_escaping.may_be_escaped(text):
            return cells
        columns = list(map(formula_escaping.unescape, cells.columns))
        return pa.table(columns, names=cells.column_names)

    def _sniff_irregular(self, text: str, separator: str) -> tuple[str, int]:
        import duckdb

        query = """SELECT Escape, len(Columns) FROM sniff_csv(?, delim = ?, quote = '"',
            comment = '', header = false, all_varchar = true, null_padding = true, skip = 0)"""
        try:
            result = self._connection.execute(query, [self._copy(text), separator])
            [(escape, width)] = result.fetchall()
        except duckdb.Error:
            return '"', 1  # splitting says on which line the trouble is
        return escape if escape == "\\" else '"', width

    def _split_irregular(
        self, text: str, separator: str, escape: str, width: int, lines_before: int
    ) -> pa.Table:
        import duckdb

        query = """FROM read_csv(?, delim = ?, escape = ?, columns = ?, max_line_size = ?,
            quote = '"', comment = '', header = false, auto_detect = false, null_padding = true,
            nullstr = chr(1), parallel = false, hive_partitioning = false)"""
        columns = dict.fromkeys(_names(width), "VARCHAR")
        arguments = [self._copy(text), separator, escape, columns, MAX_LINE_BYTES]
        advice = f"correct it, or pass {option('separator')}"
        if lines_before < SEARCH_ROWS:
            advice += f", or {option('skip_rows')} if it is above the header"
        try:
            cells = pa.table(self._connection.sql(query, params=arguments))
        except (duckdb.Error, OSError, pa.ArrowException) as error:
            line = re.search(r"Line: (\d+)", str(error))
            place = f"line {int(line[1]) + lines_before}" if line else "a line"
            problem = "has a quote that is not closed at the end of its cell"
            if "Expected Number of Columns" in str(error):
                problem = "has more cells than the lines before it"
            elif "Maximum line size" in str(error):
                problem = f"is longer than {MAX_LINE_BYTES:,} bytes"
            raise InputError(f"{place} {problem}: {advice}") from None
        if not len(cells) or cells[0][-1].as_py() != _END:
            start = lines_before + len(cells) + 1
            raise InputError(f"a quote on line {start} or later is never closed: {advice}")
        return cells.slice(0, len(cells) - 1)

    def _copy(self, text: str) -> str:
        """The path of one, in a folder of its own: DuckDB would read `*` in a name as a glob."""
        path = Path(self._folder, "cells.csv")
        path.write_text(f"{text}\n{_END}\n", "utf-8", newline="\n")
        return str(path)

    @cached_property
    def _folder(self) -> str:
        return self.enter_context(tempfile.TemporaryDirectory(prefix="tsengine-"))

    @cached_property
    def _connection(self) -> Any:
        import duckdb

        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": self._folder,
        }
        connection = self.enter_context(duckdb.connect(config=config))
        connection.execute("SET enable_progress_bar = false")
        return connection


def _split_regular(text: str, separator: str, width: int) -> pa.Table | None:
    """None unless the quotes are in place, and every row has `width` cells."""
    if not separator.isascii() or not _is_well_quoted(text, separator):
        return None
    names = _names(width)
    try:
        return csv.read_csv(
            pa.py_buffer(text.encode()),
            # Arrow rejects a row that spans a whole block.
            csv.ReadOptions(column_names=names, block_size=MAX_LINE_BYTES // 2, use_threads=False),
            csv.ParseOptions(delimiter=separator, newlines_in_values='"' in text),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None


def _is_well_quoted(text: str, separator: str) -> bool:
    """As in RFC 4180: quotes enclose whole cells, and are doubled inside them."""
    if '"' not in text:
        return True
    end = rf"\x{{{ord(separator):x}}}\n"
    cell = rf'(?:(?:"[^"]*")+|[^"{end}]*)'
    whole = pc.match_substring_regex(pa.scalar(text), rf"^{cell}(?:[{end}]{cell})*$")
    return bool(whole.as_py()) and '\\"' not in text


def _names(width: int) -> list[str]:
    return [f"c{number}" for number in range(width)]
