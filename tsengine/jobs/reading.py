"""How every shard reads its rows. It is settled once, so that no shard infers anything."""

from dataclasses import dataclass
from typing import Any, Self

from tsengine.data import Grid, Table


@dataclass(frozen=True)
class Columns:
    table: Table  # with its columns named
    decimal: str | None  # of numbers that are text; None if nothing has told
    numeric_static: list[str]  # the static columns that hold numbers, perhaps as text

    @property
    def names(self) -> list[str]:
        table = self.table
        names = [*table.id_cols, *table.time_cols, str(table.target_col), *table.inputs]
        return list(dict.fromkeys([*names, *table.static]))

    @property
    def coded(self) -> list[str]:
        return [*self.table.id_cols, *self.table.time_cols]


@dataclass(frozen=True)
class Reading(Columns):
    grid: Grid
    longest_gap: int  # steps; a time that lies further from its series' others is a mistake
    end: int | None = None  # the position before which every series ends, if there is one

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        parts: dict[str, Any] = {"table": Table(**fields["table"]), "grid": Grid(**fields["grid"])}
        return cls(**fields | parts)
