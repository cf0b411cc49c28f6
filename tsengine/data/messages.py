"""How times, rows and column names appear in messages."""

from collections.abc import Iterable
from typing import SupportsInt

import pandas as pd


def format_time(value: object) -> str:
    if isinstance(value, pd.Timestamp) and value.tz is None:
        return str(value).removesuffix(" 00:00:00")
    return str(value)


def format_row(index: SupportsInt) -> str:
    return f"row {int(index) + 1}"


def format_names(names: Iterable[str], limit: int = 12) -> str:
    shown = [repr(name) for name in names]
    rest = f" and {len(shown) - limit} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + rest
