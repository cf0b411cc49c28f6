"""Which column holds what: named by the caller, or inferred where only one choice is possible."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tsengine.data.arrays import Ints
from tsengine.data.frames import Column, InputFrame, decoded
from tsengine.data.infer.column_names import (
    CYCLE_NAME,
    ID_NAME,
    SUBJECT_NAME,
    TIME_NAME,
    at_most_one,
    is_unnamed,
    normalize_name,
)
from tsengine.data.infer.column_types import SAMPLE_CELLS, column_type
from tsengine.data.infer.time_column import check_row_order, infer_times, reject_possible_times
from tsengine.data.messages import format_names
from tsengine.data.parse.ids import factorize
from tsengine.data.parse.missing import without_marks
from tsengine.data.parse.time_columns import parse_times
from tsengine.data.table_options import (
    COLUMN_OPTIONS,
    COVARIATE_OPTIONS,
    STANDARD_NAMES,
    Names,
    Table,
    column_names,
)
from tsengine.errors import InputError, option

_MIN_SERIES_ROWS = 8  # on average, for a column that only its order makes look like an id


class AmbiguousIdError(InputError):
    """No time repeats, so nothing shows whether one of `columns` is the id."""

    columns: Sequence[str] = ()


def resolve_columns(source: InputFrame, table: Table, from_file: bool = False) -> Table:
    """The table with every column named as it is in the frame."""
    names, source = source.names, source.map(lambda cells: without_marks(cells, table.marks))
    table = find_covariates(names, table)
    ids, times, target = (
        None if getattr(table, key) is None else find_columns(names, getattr(table, key), key)
        for key in STANDARD_NAMES
    )
    inputs = {"inputs": table.inputs, "past_inputs": table.past_inputs}
    _check_roles(id_col=ids, time_col=times, target_col=target, **inputs)

    def free() -> list[str]:
        roles = ids, times, target, table.input_cols, table.static
        taken = {name for role in roles for name in role or ()}
        return [name for name in names if name not in taken]

    if ids is None and (ids := _with_name(free(), "unique_id")) and len(source.key) > 1:
        ids += source.key if set(source.key) <= set(names) else ()
    times = _with_name(free(), "ds") if times is None else times
    target = target or _with_name(free(), "y")
    if times is None:
        times = infer_times(source, free(), targeted=target is not None)
    if by_default := not times and table.time_col is None:
        reject_possible_times(source, free(), targeted=target is not None)
    if ids is None:
        timing = Table(time_col=times, date_format=table.date_format)
        ids = _infer_ids(source, free(), timing, targeted=target is not None)
    target = target or _infer_target(source, free(), bool(times), from_file and not ids)
    if by_default:
        check_row_order(source, free(), ids)
    return dataclasses.replace(table, id_col=ids, time_col=times, target_col=target[0])


def find_covariates(names: Sequence[str], table: Table) -> Table:
    """The table with its inputs and static columns named as they are among `names`."""
    given = (key for key in COVARIATE_OPTIONS if getattr(table, key))
    found: dict[str, Any] = {key: find_columns(names, getattr(table, key), key) for key in given}
    table = dataclasses.replace(table, **found)
    for key, static in ("categorical", table.static), ("zero_if_empty", ()):
        if unused := [
            name for name in found.get(key, ()) if name not in (*table.input_cols, *static)
        ]:
            raise InputError(
                f"{option(key)} names {unused[0]!r}, which is not an input: also pass it as "
                f"{option('inputs')} or {option('past_inputs')}"
            )
    return table


def find_column(names: Sequence[str], name: str, key: str) -> str:
    """The column of that name, whatever its case or padding."""
    if len(matches := _matches(names, name)) == 1:
        return matches[0]
    problem = f"{'could be' if matches else 'is not among'} {format_names(matches or names)}"
    raise InputError(f"{option(key)} names the column {name!r}, which {problem}")


def find_columns(names: Sequence[str], wanted: Names | None, key: str) -> list[str]:
    return [find_column(names, name, key) for name in column_names(key, wanted)]


def resolve_positions(names: Sequence[str], options: Mapping[str, Any]) -> dict[str, Any]:
    """The column options that are given, `by_position`."""
    given = (key for key in COLUMN_OPTIONS if options.get(key) is not None)
    return {key: by_position(names, key, options[key]) for key in given}


def by_position(names: Sequence[str], key: str, columns: object) -> list[str]:
    """A number that is no column's name is a position, from 1."""
    known = {str(n): name for n, name in enumerate(names, 1)} | {name: name for name in names}
    return [known.get(name, name) for name in column_names(key, columns)]


def _matches(names: Sequence[str], name: str) -> list[str]:
    if name in names:
        return [name]
    return [other for other in names if normalize_name(other) == normalize_name(name)]


def _with_name(names: list[str], name: str) -> list[str] | None:
    return matches if len(matches := _matches(names, name)) == 1 else None


def _check_roles(**roles: Sequence[str] | None) -> None:
    for one, other in itertools.combinations(roles, 2):
        if both := [name for name in roles[one] or () if name in (roles[other] or ())]:
            raise InputError(f"{option(one)} and {option(other)} both name the column {both[0]!r}")


def _infer_ids(source: InputFrame, free: list[str], timing: Table, targeted: bool) -> list[str]:
    """Where the target is known, the last column of numbers may be an id."""
    types = {name: column_type(source[name]) for name in free}
    numeric = [name for name in free if types[name] in ("integers", "numbers")]
    possible = [n for n in free if types[n] in ("text", "integers") or _is_float_id(n, source[n])]
    codes = {name: _codes(source[name]) for name in possible if targeted or [name] != numeric}
    repeating = [name for name in codes if codes[name].max() + 1 < source.rows]
    named = [name for name in repeating if ID_NAME.fullmatch(normalize_name(name))]
    varying = [name for name in repeating if codes[name].any()]
    varying = [name for name in varying if not is_row_number(name, source[name])] or varying
    texts = [name for name in varying if types[name] == "text"]
    if not timing.time_cols:
        return at_most_one(list(dict.fromkeys(texts + named)), "id", "id_col")
    advice = f"with {option('id_col')}, or pass {option('id_col', '')} for a single series"
    time_codes = _codes(*(source[name] for name in timing.time_cols))
    if time_codes.max() + 1 >= 0.9 * source.rows:  # hardly a time repeats
        apart = [name for name in texts if _may_split_series(source, name, codes[name], timing)]
        if ambiguous := [name for name in varying if name in named + apart]:
            shown = format_names(ambiguous)
            problem = f"no time repeats, so {shown} may be an id or not"
            (error := AmbiguousIdError(f"{problem}: name it {advice}")).columns = ambiguous
            raise error
        return at_most_one(named, "id", "id_col")
    if len(varying) == 1 and texts:
        return texts
    keys = [name for name in varying if _is_unique_key(codes[name], time_codes)]
    likely = [name for name in keys if name in texts + named or _is_dense(codes[name], time_codes)]
    if varying and not likely:
        raise InputError(
            f"timestamps repeat, and no single column identifies the series: name one or more of "
            f"{format_names(varying)} {advice}"
        )
    return at_most_one(likely, "id", "id_col")


def _may_split_series(source: InputFrame, name: str, codes: Ints, timing: Table) -> bool:
    """Whether a text may name shops whose dates never coincide: two or three values take turns, or
    each has a block of rows. Blocks that follow each other in time could as well be promotions,
    or "final" and "provisional", so there the column's name decides."""
    count, called = codes.max() + 1, normalize_name(name)
    if len(codes) < _MIN_SERIES_ROWS * count or source[name].null_count:
        return False
    if TIME_NAME.fullmatch(called) or CYCLE_NAME.fullmatch(called):
        return False
    if np.count_nonzero(np.diff(codes)) < count:
        return bool(SUBJECT_NAME.fullmatch(called)) or _overlap_in_time(source, codes, timing)
    return bool(count <= 3 and (codes[count:] == codes[:-count]).all())


def _overlap_in_time(source: InputFrame, groups: Ints, timing: Table) -> bool:
    try:
        times = parse_times(source, timing, groups).codes
    except InputError:  # it is reported once the times are read
        return False
    spans = pd.Series(times).where(times >= 0).groupby(groups).agg(["min", "max"])
    spans = spans.sort_values(["min", "max"])
    return bool((spans["min"] < spans["max"].shift()).any())


def _is_float_id(name: str, column: Column) -> bool:
    """Such as store 1.0, which is how a column that once had an empty cell is saved."""
    if not ID_NAME.fullmatch(normalize_name(name)) or column_type(column) != "numbers":
        return False
    cells = decoded(column[:SAMPLE_CELLS]).cast(pa.string())
    return bool(pc.all(pc.match_substring_regex(cells, r"^\d+(\.0+)?$")).as_py())


def _is_unique_key(series: Ints, time_codes: Ints) -> bool:
    pairs = series * (time_codes.max() + 1) + time_codes
    return bool((np.diff(pairs) > 0).all() or pd.Index(pairs).is_unique)


def _is_dense(series: Ints, time_codes: Ints) -> bool:
    """Whether the rows fill much of series by times, as ids do and counts or prices do not."""
    return bool(2 * len(series) > (series.max() + 1) * (time_codes.max() + 1))


def _infer_target(source: InputFrame, free: list[str], timed: bool, may_be_wide: bool) -> list[str]:
    candidates = [name for name in free if column_type(source[name]) in ("integers", "numbers")]
    if len(candidates) > 1:
        candidates = [name for name in candidates if not is_row_number(name, source[name])]
    if len(candidates) == 1:
        return candidates
    if not candidates:
        raise InputError(
            f"no column of numbers is left to forecast among {format_names(source.names)}: "
            f"name it with {option('target_col')}"
        )
    advice = option("target_col")
    advice += f" (and {option('time_col')} if some hold the time)" * (not timed)
    if may_be_wide:
        advice += f", or pass {option('layout', 'columns')} for a series in each"
        advice += f", or {option('layout', 'rows')} for one in each row" * (not timed)
    raise InputError(f"the target could be in {format_names(candidates)}: choose with {advice}")


def is_row_number(name: str, column: Column) -> bool:
    """Whether a column is the unnamed index that pandas and R write."""
    return is_unnamed(name) and column_type(column) == "integers"


def _codes(*columns: Column) -> Ints:
    """Dense codes of the rows' distinct values, of which a missing one is the first."""
    codes = factorize({str(n): column for n, column in enumerate(columns)}, "value")[0]
    return np.asarray(codes - codes.min(), np.int64)
