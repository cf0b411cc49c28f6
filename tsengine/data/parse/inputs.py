"""The cells of an input as floats: numbers, booleans as 1 and 0, or categories as hashes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tsengine.data.arrays import Floats, Indices
from tsengine.data.frames import Column, converting, decoded, is_text, null_where
from tsengine.data.parse.ids import factorize, labels_of, seeds_of

BOOLEANS = {"false": "0", "no": "0", "true": "1", "yes": "1"}


def category_labels(column: Column, name: str) -> Column:
    """Null where a cell is empty. 7, 7.0 and "7" are one label, as are True and "TRUE"."""
    codes, distinct, _ = factorize({name: _nullable(column)}, "category")
    return _labels(distinct).take(pa.array(codes, mask=codes < 0))


def category_codes(column: Column, name: str) -> Floats:
    """A hash of each label from 1 to 2**52, or NaN. Saved models depend on it: never change it."""
    codes, distinct, _ = factorize({name: _nullable(column)}, "category")
    labels = _labels(distinct)
    hashes = (seeds_of(labels.fill_null("")) >> 11) + 1
    return np.append(np.where(labels.is_null(), np.nan, hashes), np.nan)[codes]


def booleans_as_digits(column: Column, name: str, series: Indices) -> Column:
    """In a series that also has other numbers than 0 and 1, they stay words, and so faults."""
    with converting(name):
        encoded = pa.chunked_array(decoded(column).fill_null("").dictionary_encode())
        encoded = encoded.combine_chunks()
        cells, codes = encoded.dictionary, encoded.indices.to_numpy()
        word = pc.index_in(pc.utf8_lower(pc.utf8_trim_whitespace(cells)), pa.array(list(BOOLEANS)))
    if word.null_count == len(word):
        return column
    other = pc.and_not(
        pc.match_substring_regex(cells, r"\d"), pc.match_substring_regex(cells, r"^[01]([.,]0+)?$")
    )
    numeric = np.isin(series, series[np.asarray(other)[codes]])
    digits = pc.coalesce(pa.array(BOOLEANS.values(), cells.type).take(word), cells)
    return pa.concat_arrays([digits, cells]).take(codes + len(cells) * numeric)


def may_hold_booleans(column: Column) -> bool:
    """A quick test of the text's bytes: numbers have no letters."""
    if not is_text(column := decoded(column)):
        return False
    for chunk in getattr(column, "chunks", [column]):
        _, offsets, text = chunk.buffers()
        bounds = np.frombuffer(offsets or b"", "i4" if chunk.type == pa.string() else "i8")
        if len(chunk) and text is not None:
            first, last = bounds[chunk.offset], bounds[chunk.offset + len(chunk)]
            if np.frombuffer(text, np.uint8)[first:last].max(initial=0) >= ord("A"):
                return True
    return False


def _nullable(column: Column) -> Column:
    column = column if hasattr(column, "chunks") else pa.chunked_array([column])
    return column.cast(pa.string()) if pa.types.is_null(column.type) else column


def _labels(distinct: pa.Table) -> Column:
    labels = pc.utf8_trim_whitespace(labels_of(distinct))
    labels = pc.replace_substring_regex(labels, r"^(-?\d+)\.0+$", r"\1")
    lower = pc.utf8_lower(labels)
    labels = pc.if_else(pc.is_in(lower, pa.array(["true", "false"], lower.type)), lower, labels)
    return null_where(labels, pc.equal(labels, ""))
