"""CSV files, as batches of text cells."""

import codecs
import contextlib
import dataclasses
import io
import itertools
import json
import re
from collections.abc import Generator, Iterator
from typing import IO

import pyarrow as pa

from tsengine.data.infer.column_types import SAMPLE_COLUMNS, column_type
from tsengine.data.io.header import Header
from tsengine.data.io.sheet import SEARCH_ROWS, check_skips, split_footer
from tsengine.data.io.splitter import CellSplitter
from tsengine.errors import InputError, option

SEPARATORS = ("\t", ";", "|", ",")  # a comma wins no tie: it may be a decimal mark
_SNIFF_CHARACTERS = 2**18
_BATCH_CHARACTERS = 2**22  # the copies of a larger one would each take fresh memory
_COLUMN_CHARACTERS = 2**13  # a batch has at least, as each column costs a few calls to Arrow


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
        with CellSplitter() as splitter:
            choices = [separator] if separator else [s for s in SEPARATORS if s in sample] or [","]
            splits, errors = [], []
            for choice in choices:
                try:
                    splits.append((choice, *splitter.sniff(sample, choice, lines)))
                except InputError as error:
                    errors.append((sample.count(choice), error))
        if errors:  # the wrong separator often fails; the commonest one must not
            count, likeliest = max(errors, key=lambda failure: failure[0])
            better = (_typed_columns(c) > 1 or sample.count(s) > count for s, _, c in splits)
            if not any(better):
                raise likeliest
        if len(splits) > 1:
            splits.sort(key=lambda split: -_typed_columns(split[2]))
        separator, escape, cells = splits[0]
        heading = Header.of(cells, header, on_top=skip_rows is not None)
        return cls(encoding, separator, escape, cells.num_columns, heading, lines, footer)

    def batches(self, file: IO[bytes], size: int | None = None) -> Iterator[pa.Table]:
        """The file's rows as named columns of text, about `size` characters at a time."""
        size = size or max(_BATCH_CHARACTERS, _COLUMN_CHARACTERS * self.width)
        skip, rows, lines, held = self.heading.skip, 0, self.skip_rows, list[pa.Table]()
        blocks = _blocks(file, self.encoding, size, self.skip_rows, self.escape)
        with contextlib.closing(blocks), CellSplitter() as splitter:
            for block in _cut_between_numbers(blocks) if self.width == 1 else blocks:
                # Splitting passes over blank lines, which in a lone column are missing values.
                text = re.sub(r"(?m)^$\n", '""\n', block) if self.width == 1 else block
                cells = splitter.split(text, self.separator, self.escape, self.width, lines)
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


def _blocks(
    file: IO[bytes], encoding: str, size: int, skip: int, escape: str = '"'
) -> Generator[str, None, None]:
    """The text, in pieces that end where a row does."""
    text = io.TextIOWrapper(file, "utf-8-sig" if encoding == "utf-8" else encoding)
    try:
        for _ in itertools.islice(text, skip):
            pass
        while block := text.read(size):
            lines = [block + text.readline()]
            quotes = _count_quotes(lines[0], escape)
            while quotes % 2 and len(lines) < 1000 and lines[-1]:  # a cell of several lines
                lines.append(text.readline())
                quotes += _count_quotes(lines[-1], escape)
            block = "".join(lines)
            if "\0" in block:
                raise UnicodeError
            yield block
    except UnicodeError:
        examples = " or ".join(option("encoding", name) for name in ("cp1252", "gbk", "utf-16"))
        raise InputError(f"it is not {encoding} text: try {examples}") from None
    finally:
        text.detach()


def _count_quotes(text: str, escape: str) -> int:
    if '"' not in text:  # which is far faster than counting
        return 0
    return (re.sub(r"\\.", "", text) if escape == "\\" else text).count('"')


def _cut_between_numbers(blocks: Iterator[str]) -> Iterator[str]:
    """For a lone column, where a blank is a missing value only between numbers of its block.

    Half of each block moves on to the next, so that the last is long enough to judge.
    """
    text = next(blocks, "")
    for block in blocks:
        found = re.match(r'(?s).*\d"?\n(?="?-?\d)', text[: len(text) // 2])
        cut = found.end() if found else len(text)
        yield text[:cut]
        text = text[cut:] + block
    if text:
        yield text
