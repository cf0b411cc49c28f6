"""Which series each row belongs to, and the name and seed of each series."""

import contextlib
import uuid
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tsengine.data.arrays import Indices, Ints
from tsengine.data.frames import Column, converting, decoded, is_binary, take_rising
from tsengine.data.parse.faults import Fault, fault_free, faults_where
from tsengine.errors import InputError, option

_HASHED_BYTES = 2**20  # at a time: each takes several integers of scratch memory


def factorize(columns: Mapping[str, Column], role: str) -> tuple[Indices, pa.Table, list[Fault]]:
    """Each row's code, and the sorted distinct keys. A row that lacks a part has the code -1."""
    if faults := missing_cells(columns, role):
        complete = fault_free(faults, len(faults[0].mask))
        rest = {name: column.filter(complete) for name, column in columns.items()}
        every = np.full(len(complete), -1)
        every[complete], keys, _ = factorize(rest, role)
        return every, keys, faults
    first, *others = columns
    with converting(*columns):
        encoded = {name: encode(column) for name, column in columns.items()}
    codes, keys = encoded[first][0], pa.table({first: encoded[first][1]})
    for name in others:
        own, distinct = encoded[name]
        codes, pairs = encode(pa.chunked_array([codes.astype(np.int64) * len(distinct) + own]))
        earlier, own = np.divmod(pairs.to_numpy(), len(distinct))
        keys = keys.take(earlier).append_column(name, distinct.take(own))
    return codes, keys, []


def missing_cells(columns: Mapping[str, Column], role: str) -> list[Fault]:
    def of(name: str, column: Column) -> list[Fault]:
        if pa.types.is_nested(column.type) or pa.types.is_null(column.type):
            raise InputError(f"column {name!r} holds {column.type}, which is not a valid {role}")
        if not column.null_count and not pa.types.is_floating(column.type):
            return []
        missing = pc.is_null(column, nan_is_null=True)
        problem = (
            f"has no {role} in column {name!r}: write one in every row, or read the file with "
            f"{option('fill_down', name)} if the one above holds"
        )
        return faults_where(missing, lambda _: problem)

    return [fault for name, column in columns.items() for fault in of(name, column)]


def encode(column: Column) -> tuple[Indices, Column]:
    """The sorted distinct values of a column without nulls, and each row's index among them."""
    if not len(column):
        return np.zeros(0, np.intp), decoded(column)
    if pa.types.is_dictionary(column.type):
        combined = column.unify_dictionaries().combine_chunks()
        codes, used = encode(pa.chunked_array([combined.indices]))
        return _sorted(codes, combined.dictionary.take(used))
    changes = pc.not_equal(column[1:], column[:-1])
    if (pc.sum(changes).as_py() or 0) < len(column) // 4:  # grouped: look at one row of each run
        run_starts = np.append(0, np.flatnonzero(changes.to_numpy()) + 1)
        codes, distinct = _hashed(take_rising(column, run_starts))
        return np.repeat(codes, np.diff(run_starts, append=len(column))), distinct
    return _hashed(column)


def _hashed(column: Column) -> tuple[Indices, Column]:
    encoded = column.dictionary_encode().combine_chunks()
    return _sorted(encoded.indices.to_numpy(), encoded.dictionary)


def _sorted(codes: Indices, distinct: Column) -> tuple[Indices, Column]:
    if pa.types.is_string_view(distinct.type):
        distinct = distinct.cast(pa.large_string())
    order = pc.sort_indices(distinct).to_numpy()
    if (order == np.arange(len(order))).all():
        return codes, distinct
    ranks = np.empty(len(order), np.intp)  # NumPy would convert a narrower index at each use
    ranks[order] = np.arange(len(order))
    return ranks.take(codes), distinct.take(order)


def labels_of(keys: pa.Table) -> Column:
    """A string for each key, distinct where the keys are. 7 and "7" have the same."""
    with converting(*keys.column_names):
        parts = [_text(column) for column in keys.columns]
    if len(parts) == 1:
        return parts[0]
    escaped = [pc.replace_substring_regex(part, r"([/\\])", r"\\\1") for part in parts]
    slash = pa.scalar("/", pa.large_string())
    if keys.column_names[0] == "unique_id" and len(parts) > 2:  # as `read` makes them
        joined = pc.binary_join_element_wise(*escaped[1:], slash)
        if joined.equals(parts[0]):
            return joined
    return pc.binary_join_element_wise(*escaped, slash)


def _text(column: Column) -> Column:
    column = decoded(column)
    if is_binary(column):
        uuids = column.type == pa.binary(16)
        return pa.array([_decode(cell, uuids) for cell in column.to_pylist()], pa.large_string())
    column = column.combine_chunks()
    if pa.types.is_floating(column.type):
        numbers = column.to_numpy(zero_copy_only=False)
        integral = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2**63)
        digits = pa.array(np.where(integral, numbers, 0).astype(np.int64)).cast(pa.string())
        column = pc.if_else(integral, digits, column.cast(pa.string()))
    return column.cast(pa.large_string())


def _decode(cell: bytes | None, is_uuid: bool) -> str | None:
    if cell is None:
        return None
    with contextlib.suppress(UnicodeError):
        if not is_uuid:
            return cell.decode()
    return str(uuid.UUID(bytes=cell)) if len(cell) == 16 else cell.hex()


def seeds_of(labels: Column) -> Ints:
    """A 63-bit hash of each label's UTF-8 bytes. Saved results depend on it: never change it."""
    if not len(labels):
        return np.empty(0, np.int64)
    _, offsets, text = labels.buffers()
    bounds = np.frombuffer(offsets, np.int64)[labels.offset :][: len(labels) + 1]
    if bounds[-1] - bounds[0] > _HASHED_BYTES and (half := len(labels) // 2):
        return np.append(seeds_of(labels[:half]), seeds_of(labels[half:]))
    utf8 = np.frombuffer(text or b"", np.uint8)[bounds[0] : bounds[-1]]
    indices = np.arange(bounds[0], bounds[-1]) - np.repeat(bounds[:-1], np.diff(bounds))
    sums = np.append(np.uint64(0), _mix((indices * 256 + utf8).astype(np.uint64)).cumsum())
    return (_mix(np.diff(sums[bounds - bounds[0]])) >> np.uint64(1)).astype(np.int64)


def _mix(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """One step of SplitMix64."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
