"""The public holidays of a country or a subdivision. `holidays` is imported only when asked for."""

import re
from functools import lru_cache
from typing import Any

import numpy as np

from tsengine.data.arrays import Ints
from tsengine.data.messages import format_names
from tsengine.errors import InputError, option

_ESTIMATED = re.compile(r" \(estimated\)|, estimated")  # marks the future dates of a lunar feast


def check_region(region: object) -> str:
    """A code such as "US" or "DE-BY", as the `holidays` package spells it."""
    if not isinstance(region, str):
        raise TypeError(
            f'{option("holidays")} takes a code such as "US" or "DE-BY", not a '
            f"{type(region).__name__}: give dates of your own as {option('events')}"
        )
    import holidays

    country, _, part = region.strip().replace("_", "-").partition("-")
    if (country := country.upper()) not in holidays.registry.EntityLoader.get_country_codes():
        raise InputError(
            f"{option('holidays')} takes a country's ISO code, such as US, or one with a "
            f"subdivision, such as DE-BY; got {region!r}"
        )
    parts = {name.upper(): name for name in holidays.country_holidays(country).subdivisions}
    if part and part.upper() not in parts:
        known = f"the subdivisions {format_names(parts.values(), 60)}" if parts else "none"
        raise InputError(f"{option('holidays', region)} names a subdivision: {country} has {known}")
    return f"{country}-{parts[part.upper()]}" if part else country


@lru_cache(maxsize=64)
def holidays_of(region: str, first_year: int, last_year: int) -> tuple[Ints, Ints]:
    """The days, in order and counted from 1970; and for each, a number from 1 for its name."""
    import holidays

    country, _, part = region.partition("-")
    known: Any = holidays.country_holidays(country)
    # Without a language, the names would follow the locale.
    language = "en_US" if "en_US" in known.supported_languages else known.default_language
    years = range(max(first_year, known.start_year), min(last_year, known.end_year) + 1)
    calendar = holidays.country_holidays(country, part or None, years, False, language=language)
    dates = sorted(calendar)
    names = [_ESTIMATED.sub("", calendar.get_list(date)[0]) for date in dates]
    numbers = np.unique(np.array(names, str), return_inverse=True)[1] + 1
    return np.array(dates, "M8[D]").view(np.int64), numbers.astype(np.int64)
