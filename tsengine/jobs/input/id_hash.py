"""A quick hash of each row's ids, which assigns the row to a bucket."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tsengine.data.frames import Column
from tsengine.data.parse.ids import labels_of

Hashes = NDArray[np.uint64]

MAX_BUCKETS = 1 << 16  # their numbers have 16 bits
_BLOCK_ROWS = 1 << 15  # so that the temporaries stay in the L2 cache
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


def buckets_of(keys: pa.Table, count: int) -> NDArray[np.uint16]:
    """Equal keys get the same number below `count`, in any process. A resumed job relies on it."""
    buckets, row = np.empty(len(keys), np.uint16), 0
    for block in keys.to_batches(_BLOCK_ROWS):
        hashes = np.zeros(len(block), np.uint64)
        for column in block.columns if len(block) else ():
            _absorb_column(hashes, column)
        hashes *= _MULTIPLIER
        hashes >>= np.uint64(32)
        hashes *= np.uint64(count)
        buckets[row : (row := row + len(block))] = hashes >> np.uint64(32)
    return buckets


def _absorb(hashes: Hashes, words: Hashes) -> None:
    hashes ^= words
    hashes *= _MULTIPLIER
    hashes ^= hashes >> np.uint64(32)


def _absorb_column(hashes: Hashes, column: Column) -> None:
    if pa.types.is_integer(column.type):
        return _absorb(hashes, column.fill_null(0).to_numpy().astype(np.uint64))
    if column.type != pa.string():
        column = labels_of(pa.table({"id": column})).cast(pa.string())
    _absorb_text(hashes, pc.fill_null(column, "") if column.null_count else column)


def _absorb_text(hashes: Hashes, text: Column) -> None:
    """Eight bytes at a time."""
    _, offsets, data = text.buffers()
    bounds = np.frombuffer(offsets, np.int32)[text.offset :][: len(text) + 1]
    lengths, size = np.diff(bounds), int(bounds[-1] - bounds[0])
    padded = np.zeros(size + 8, np.uint8)
    padded[:size] = np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]]
    words = np.ndarray(size + 1, np.uint64, padded, strides=(1,))  # one starts at every byte
    shortest, longest = int(lengths.min()), int(lengths.max())
    for at in range(0, longest, 8):
        if shortest == longest:  # then a stride finds them
            _absorb(hashes, words[at:size:longest] & _LOW_BYTES[min(8, longest - at)])
            continue
        rows = slice(None) if at < shortest else np.flatnonzero(lengths > at)
        own, starts = hashes[rows], bounds[:-1][rows] + np.intp(at - bounds[0])
        _absorb(own, words[starts] & _LOW_BYTES.take(np.minimum(lengths[rows] - at, 8)))
        hashes[rows] = own
