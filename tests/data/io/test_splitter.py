import io

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tsengine.data import Dialect
from tsengine.data.io import splitter
from tsengine.data.io.sheet import trim

bare = st.text("a1é \\,", max_size=3)
quoted = st.text('a ;\n"\\', max_size=4).map(lambda cell: '"' + cell.replace('"', '""') + '"')
stray = st.text('a "', max_size=4)
rows = st.lists(st.one_of(bare, bare, quoted, stray), min_size=2, max_size=2).map(";".join)


@pytest.fixture(scope="module")
def cells():
    with splitter.CellSplitter() as opened:
        yield opened


@settings(max_examples=60)
@given(st.lists(rows | st.just(""), min_size=1, max_size=3).map("\n".join))
def test_arrow_splits_a_regular_text_as_duckdb_does(cells, text):
    if (regular := splitter._split_regular(text, ";", 2)) is not None:
        irregular = cells._split_irregular(text, ";", '"', 2, 0)
        assert trim(regular).to_pylist() == trim(irregular).to_pylist()


@pytest.mark.parametrize("text", ["a;1\nb;\n", '"a;""b""";1\n"c\nd";2'])
def test_a_regular_text_needs_no_database(text):
    with splitter.CellSplitter() as fresh:
        _, table = fresh.sniff(text, ";", 0)
        assert table.schema.types == [pa.string()] * 2
        assert len(table) == 2
        assert "_connection" not in vars(fresh)


def test_a_lone_column_keeps_the_blanks_at_the_edge_of_a_batch():
    values = [None if n % 7 == 3 else str(n) for n in range(300)]
    text = "\n".join(["y", *(value or "" for value in values)]).encode()
    dialect = Dialect.sniff(io.BytesIO(text))
    for size in range(60, 66):
        assert pa.concat_tables(dialect.batches(io.BytesIO(text), size))["y"].to_pylist() == values


def test_an_escaped_quote_does_not_end_a_batch_inside_a_cell():
    text = b'y,note\n1,"a 12\\" pipe"\n' + b'2,"two\nlines"\n' * 5 + b'3,"a 6\\" pipe"\n'
    dialect = Dialect.sniff(io.BytesIO(text))
    notes = [note for rows in dialect.batches(io.BytesIO(text), 20) for note in rows["note"]]
    assert list(map(str, notes)) == ['a 12" pipe', *["two\nlines"] * 5, 'a 6" pipe']
