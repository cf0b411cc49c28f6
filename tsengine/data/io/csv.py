"""CSV files, as batches of text cells. DuckDB splits them; it never chooses a type."""

import codecs
import contextlib
import dataclasses
import io
import itertools
import json
import re
import tempfile
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from tsengine.data.infer.column_types import SAMPLE_COLUMNS, column_type
from tsengine.data.io import formula_escaping
from tsengine.data.io.header import Header
from tsengine.data.io.sheet import SEARCH_ROWS, check_skips, check_width, split_footer, trim
from tsengine.errors import InputError, option

SEPARATORS = ("\t", ";", "|", ",")  # a comma wins no tie: it may be a decimal mark
_SNIFF_CHARACTERS = 2**18
_BATCH_CHARACTERS = 2**26
MAX_LINE_BYTES = 2**23
_END = "\x02"  # a last row of ours: DuckDB drops what follows an open quote, without an error


@dataclasses.dataclass(frozen=True)
class Dialect:
    """How a CSV file is written. Found from its start, it serves a file of any size.

    >>> text = b"day;kg\\n1;2,5\\n2;3,0\\n"
    >>> dialect = Dialect.sniff(io.BytesIO(text))
    >>> dialect.separator, next(dialect.batches(io.BytesIO(text)))["kg"].to_pylist()
    (';', ['2,5', '3,0'])
    """

    encoding: str
    separator: str
    escape: str
    width: int
    heading: Header
    skip_rows: int = 0  # lines, blank ones too
    skip_footer: int = 0  # rows that are not blank

    @classmethod
    def sniff(
        cls,
        file: IO[bytes],
        *,
        encoding: str | None = None,
        separator: str | None = None,
        header: bool | None = None,
        skip_rows: int | None = None,
        skip_footer: int | None = None,
    ) -> "Dialect":
        encoding, (lines, footer) = _encoding(encoding), check_skips(skip_rows, skip_footer)
        separator = {"tab": "\t", r"\t": "\t"}.get(separator or "", separator)
        if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
            raise InputError(f'{option("separator")} is one character or "tab", not {separator!r}')
        with contextlib.closing(_blocks(file, encoding, _SNIFF_CHARACTERS, lines)) as blocks:
            sample = next(blocks, "")
        if not sample.strip():
            raise InputError("it is empty" + f" after {option('skip_rows', lines)}" * bool(lines))
        with _CellSplitter() as splitter:
            splitter.load(sample)
            choices = [separator] if separator else [s for s in SEPARATORS if s in sample] or [","]
            splits, errors = [], []
            for choice in choices:
                try:
                    splits.append((choice, *splitter.sniff(choice, lines)))
                except InputError as error:
                    errors.append((sample.count(choice), error))
        if errors:  # the wrong separator often fails; the commonest one must not
            count, likeliest = max(errors, key=lambda failure: failure[0])
            better = (_typed_columns(c) > 1 or sample.count(s) > count for s, _, c in splits)
            if not any(better):
                raise likeliest
        separator, escape, cells = max(splits, key=lambda split: _typed_columns(split[2]))
        heading = Header.of(cells, header, on_top=skip_rows is not None)
        return cls(encoding, separator, escape, cells.num_columns, heading, lines, footer)

    def batches(self, file: IO[bytes], size: int = _BATCH_CHARACTERS) -> Iterator[pa.Table]:
        """The file's rows as named columns of text, about `size` characters at a time."""
        skip, rows, lines, held = self.heading.skip, 0, self.skip_rows, list[pa.Table]()
        with _CellSplitter() as splitter:
            for block in _blocks(file, self.encoding, size, self.skip_rows):
                # DuckDB passes over blank lines, which in a lone column are missing values.
                splitter.load(re.sub(r"(?m)^$\n", '""\n', block) if self.width == 1 else block)
                cells = splitter.split(self.separator, self.escape, self.width, lines)
                body, skip = cells.slice(min(skip, len(cells))), max(0, skip - len(cells))
                body, last = split_footer(pa.concat_tables([*held, body]), self.skip_footer)
                held = [last] if len(last) else []  # until more rows follow them
                yield self.heading.name(body, rows)
                rows, lines = rows + len(body), lines + block.count("\n")

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Dialect":
        fields = json.loads(text)
        heading = fields.pop("heading")
        return cls(**fields, heading=Header(tuple(heading["names"]), heading["skip"]))


def _typed_columns(cells: pa.Table) -> int:
    """The columns of numbers or dates. The right separator gives the most."""
    lower = cells.slice(min(len(cells) // 2, SEARCH_ROWS), SEARCH_ROWS)
    types = map(column_type, lower.columns[:SAMPLE_COLUMNS])
    return sum(found not in ("text", "empty") for found in types)


def _encoding(name: str | None) -> str:
    try:
        "".encode(name or "utf-8")
        return codecs.lookup(name or "utf-8").name
    except (LookupError, UnicodeError):
        example = option("encoding", "cp1252")
        raise InputError(f"{name!r} is not an encoding: pass a name, as in {example}") from None


def _blocks(file: IO[bytes], encoding: str, size: int, skip: int) -> Generator[str, None, None]:
    """The text, in pieces that end where a row does."""
    text = io.TextIOWrapper(file, "utf-8-sig" if encoding == "utf-8" else encoding)
    try:
        for _ in itertools.islice(text, skip):
            pass
        while block := text.read(size):
            lines = [block, text.readline()]
            quotes = block.count('"') + lines[1].count('"')
            while quotes % 2 and len(lines) < 1000 and lines[-1]:  # a cell of several lines
                lines.append(text.readline())
                quotes += lines[-1].count('"')
            block = "".join(lines)
            if "\0" in block:
                raise UnicodeError
            yield block
    except UnicodeError:
        examples = " or ".join(option("encoding", name) for name in ("cp1252", "gbk", "utf-16"))
        raise InputError(f"it is not {encoding} text: try {examples}") from None
    finally:
        text.detach()


class _CellSplitter(contextlib.ExitStack):
    """DuckDB, on a copy of the text in its own folder: it would read `*` in a name as a glob."""

    def __enter__(self) -> "_CellSplitter":
        import duckdb

        folder = self.enter_context(tempfile.TemporaryDirectory(prefix="tsengine-"))
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": folder,
        }
        self._connection = self.enter_context(duckdb.connect(config=config))
        self._connection.execute("SET enable_progress_bar = false")
        self._path = Path(folder, "cells.csv")
        self._error = duckdb.Error
        return self

    def load(self, text: str) -> None:
        self._text = text
        self._path.write_text(f"{text}\n{_END}\n", "utf-8", newline="\n")

    def sniff(self, separator: str, lines_before: int) -> tuple[str, pa.Table]:
        """The character that escapes a quote, and the cells."""
        query = """SELECT Escape, len(Columns) FROM sniff_csv(?, delim = ?, quote = '"',
            comment = '', header = false, all_varchar = true, null_padding = true, skip = 0)"""
        try:
            result = self._connection.execute(query, [str(self._path), separator])
            [(escape, width)] = result.fetchall()
        except self._error:
            escape, width = '"', 1  # splitting says on which line the trouble is
        unquoted = re.sub(r'"[^"\n]*"', "", self._text)
        width = max(width, *(line.count(separator) + 1 for line in unquoted.split("\n")))
        check_width(width)
        escape = escape if escape == "\\" else '"'
        return escape, self.split(separator, escape, width, lines_before)

    def split(self, separator: str, escape: str, width: int, lines_before: int) -> pa.Table:
        """The cells: "" where one is empty, and null past the end of a short row."""
        query = """FROM read_csv(?, delim = ?, escape = ?, columns = ?, max_line_size = ?,
            quote = '"', comment = '', header = false, auto_detect = false, null_padding = true,
            nullstr = chr(1), parallel = false, hive_partitioning = false)"""
        columns = {f"c{number}": "VARCHAR" for number in range(width)}
        arguments = [str(self._path), separator, escape, columns, MAX_LINE_BYTES]
        advice = f"correct it, or pass {option('separator')}"
        advice += f", or {option('skip_rows')} if it is above the header" * (
            lines_before < SEARCH_ROWS
        )
        try:
            cells = pa.table(self._connection.sql(query, params=arguments))
        except (self._error, OSError, pa.ArrowException) as error:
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
        cells = trim(cells.slice(0, len(cells) - 1))
        if not formula_escaping.may_be_escaped(self._text):
            return cells
        return pa.table(
            list(map(formula_escaping.unescape, cells.columns)), names=cells.column_names
        )
