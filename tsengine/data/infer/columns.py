"""Which column holds what: named by the caller, or inferred where only one choice is possible."""

import dataclasses
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tsengine.data.arrays import Ints
from tsengine.data.frames import Column, InputFrame, decoded
from tsengine.data.infer.column_types import SAMPLE_CELLS, column_type
from tsengine.data.messages import format_names
from tsengine.data.parse.date_parts import PARTS
from tsengine.data.parse.ids import encode
from tsengine.data.table import COLUMN_OPTIONS, Table, column_names
from tsengine.errors import InputError, option

_TIME_NAME = re.compile(
    r"t|(time|date) ?(stamp|time|step|id|idx|index|key)?|step|period|year|quarter|month|week|day"
    r"|hour|datum|jahr|monat|fecha|mes|mois|日期|时间"
)
_ID_NAME = re.compile(r"(.* )?id|series|sku|item|store|product")


class AmbiguousTarget(InputError):
    """More than one column could hold the values."""

    def __init__(self, candidates: list[str], has_ids: bool, has_times: bool) -> None:
        super().__init__(candidates, has_ids, has_times)
        self.candidates, self.has_ids, self.has_times = candidates, has_ids, has_times

    def __str__(self) -> str:
        times = "" if self.has_times else f" (and {option('time_col')} if some hold the time)"
        return (
            f"the values could be in {format_names(self.candidates)}: choose with"
            f" {option('target_col')}{times}"
        )


def resolve_columns(source: InputFrame, table: Table) -> Table:
    """The table with every column named as it is in the frame."""
    names = source.names
    inputs, static = (
        [find_column(names, name, key) for name in getattr(table, key)]
        for key in ("inputs", "static")
    )
    ids = _find_all(names, table.id_col, table.id_cols, "id_col")
    times = _find_all(names, table.time_col, table.time_cols, "time_col")
    target = (
        None if table.target_col is None else [find_column(names, table.target_col, "target_col")]
    )
    _check_roles(id_col=ids, time_col=times, target_col=target, inputs=inputs)

    def free() -> list[str]:
        taken = {*inputs, *static, *(ids or ()), *(times or ()), *(target or ())}
        return [name for name in names if name not in taken]

    if ids is None and (ids := _with_name(free(), "unique_id")) and len(source.key) > 1:
        ids += source.key if set(source.key) <= set(names) else ()
    times = _with_name(free(), "ds") if times is None else times
    target = target or _with_name(free(), "y")
    if times is None:
        times = infer_times(source, free())
        if not times:
            _reject_unparsed_dates(source, free())
    if ids is None:
        ids = _infer_ids(source, free(), times, has_target=target is not None)
    target = target or [_infer_target(source, free(), bool(ids), bool(times))]
    return dataclasses.replace(
        table, id_col=ids, time_col=times, target_col=target[0], inputs=inputs, static=static
    )


def find_column(names: Sequence[str], name: str, key: str) -> str:
    """The column of that name, whatever its case or padding."""
    if name in names:
        return name
    matches = [other for other in names if normalize_name(other) == normalize_name(name)]
    if len(matches) == 1:
        return matches[0]
    problem = (
        f"could be {format_names(matches)}" if matches else f"is not among {format_names(names)}"
    )
    raise InputError(f"{option(key)} names the column {name!r}, which {problem}")


def resolve_positions(names: Sequence[str], options: Mapping[str, Any]) -> dict[str, Any]:
    """The given column options. A number that is no column's name is a position, from 1."""
    by_position = {str(n): name for n, name in enumerate(names, 1)} | {name: name for name in names}
    return {
        key: [by_position.get(name, name) for name in column_names(key, options[key])]
        for key in COLUMN_OPTIONS
        if options.get(key) is not None
    }


def normalize_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def is_time_or_id_name(name: str) -> bool:
    """Whether columns of times or ids are often called so."""
    name = normalize_name(name)
    return name == "ds" or bool(_TIME_NAME.fullmatch(name) or _ID_NAME.fullmatch(name))


def _find_all(names: list[str], given: object, wanted: Sequence[str], key: str) -> list[str] | None:
    return None if given is None else [find_column(names, name, key) for name in wanted]


def _with_name(names: list[str], name: str) -> list[str] | None:
    matches = (
        [name]
        if name in names
        else [other for other in names if normalize_name(other) == normalize_name(name)]
    )
    return matches if len(matches) == 1 else None


def _check_roles(**roles: list[str] | None) -> None:
    role_of: dict[str, str] = {}
    for key, names in roles.items():
        for name in names or ():
            if name in role_of:
                raise InputError(
                    f"{option(role_of[name])} and {option(key)} both name the column {name!r}"
                )
            role_of[name] = key


def infer_times(source: InputFrame, free: list[str]) -> list[str]:
    types = {name: column_type(source[name]) for name in free}
    candidates = [name for name in free if types[name] == "dates"]
    clocks = [name for name in free if types[name] == "times of day"]
    if len(candidates) == 1 and len(clocks) == 1:
        return candidates + clocks
    if not candidates:
        called = {normalize_name(name): name for name in free}
        for parts in (*(PARTS[:n] for n in (5, 4, 3, 2)), ("year", "quarter"), ("year", "week")):
            if all(part in called for part in parts):
                return [called[part] for part in parts]
        candidates = [name for name in free if _TIME_NAME.fullmatch(normalize_name(name))]
    if len(candidates) > 1:
        raise InputError(
            f"the time could be in {format_names(candidates)}: choose with {option('time_col')}"
        )
    return candidates


def _reject_unparsed_dates(source: InputFrame, free: list[str]) -> None:
    """Does not go by the order of the rows beside what may be dates in an unknown format."""
    for name in free:
        column = decoded(source[name][:SAMPLE_CELLS])
        if column_type(column) in ("text", "times of day") and len(column.unique()) > 1:
            digits = pc.match_substring_regex(column.cast(pa.string()), r"\d\d+\D+\d\d|\W\d{4}")
            if pc.all(digits).as_py():
                raise InputError(
                    f"column {name!r} may hold times, such as {column[0].as_py()!r}: name it with"
                    f" {option('time_col')} and {option('date_format')}, or pass"
                    f" {option('time_col', '')} to take the rows in order"
                )


def _infer_ids(
    source: InputFrame, free: list[str], times: list[str], has_target: bool
) -> list[str]:
    """Where the target is known, the last column of numbers may be an id."""
    types = {name: column_type(source[name]) for name in free}
    numeric = [name for name in free if types[name] in ("integers", "numbers")]
    possible = [
        name
        for name in free
        if types[name] in ("text", "integers") or _is_float_id(name, source[name])
    ]
    codes = {name: _codes(source[name]) for name in possible if has_target or [name] != numeric}
    repeating = [name for name in codes if not _distinct(codes[name])]
    named = [name for name in repeating if _ID_NAME.fullmatch(normalize_name(name))]
    varying = [name for name in repeating if codes[name].any()]
    texts = [name for name in varying if types[name] == "text"]
    if not times:
        return only_id(list(dict.fromkeys(texts + named)))
    time_codes = _combined([_codes(source[name]) for name in times])
    if time_codes.max() + 1 >= 0.9 * source.rows:  # hardly a time repeats
        if ambiguous := [name for name in named if name in varying]:
            raise InputError(
                f"no time repeats from series to series, so {format_names(ambiguous)} may be an id "
                f"or not: name it with {option('id_col')}, or pass {option('id_col', '')} for "
                f"a single series"
            )
        return only_id(named)
    if len(varying) == 1 and texts:
        return texts
    keys = [name for name in varying if _is_unique_key(codes[name], time_codes)]
    likely = [name for name in keys if name in texts + named or _is_dense(codes[name], time_codes)]
    if varying and not likely:
        raise InputError(
            f"times repeat, and no one column tells the series apart: name one or more of "
            f"{format_names(varying)} with {option('id_col')}, or pass {option('id_col', '')} for "
            f"a single series"
        )
    return only_id(likely)


def _is_float_id(name: str, column: Column) -> bool:
    """Such as store 1.0, which is how a column that once had an empty cell is saved."""
    if not _ID_NAME.fullmatch(normalize_name(name)) or column_type(column) != "numbers":
        return False
    cells = decoded(column[:SAMPLE_CELLS]).cast(pa.string())
    return bool(pc.all(pc.match_substring_regex(cells, r"^\d+(\.0+)?$")).as_py())


def only_id(candidates: list[str]) -> list[str]:
    if len(candidates) > 1:
        raise InputError(
            f"the id could be in {format_names(candidates)}: choose with {option('id_col')}"
        )
    return candidates


def _distinct(codes: Ints) -> bool:
    return bool(codes.max() + 1 == len(codes))


def _is_unique_key(series: Ints, time_codes: Ints) -> bool:
    pairs = series * (time_codes.max() + 1) + time_codes
    return bool((np.diff(pairs) > 0).all() or pd.Index(pairs).is_unique)


def _is_dense(series: Ints, time_codes: Ints) -> bool:
    """Whether the rows fill much of series by times, as ids do and counts or prices do not."""
    return bool(2 * len(series) > (series.max() + 1) * (time_codes.max() + 1))


def _infer_target(source: InputFrame, free: list[str], has_ids: bool, has_times: bool) -> str:
    candidates = [name for name in free if column_type(source[name]) in ("integers", "numbers")]
    if len(candidates) > 1:
        candidates = [name for name in candidates if not is_row_number(name, source[name])]
    if len(candidates) == 1:
        return candidates[0]
    if not candidates:
        raise InputError(
            f"no column of numbers is left to forecast among {format_names(source.names)}: "
            f"name it with {option('target_col')}"
        )
    raise AmbiguousTarget(candidates, has_ids, has_times)


def is_row_number(name: str, column: Column) -> bool:
    """Whether a column is the unnamed index that pandas and R write."""
    unnamed = re.fullmatch(r"|Unnamed: \d+", name) is not None
    return unnamed and column_type(column) == "integers" and len(column.unique()) == len(column)


def _codes(column: Column) -> Ints:
    if not column.null_count:
        return encode(column)[0].astype(np.int64)
    encoded = decoded(column).dictionary_encode(null_encoding="encode").combine_chunks()
    return np.asarray(encoded.indices, np.int64)


def _combined(codes: list[Ints]) -> Ints:
    combined = codes[0]
    for other in codes[1:]:
        combined = pd.factorize(combined * (other.max() + 1) + other)[0].astype(np.int64)
    return combined
