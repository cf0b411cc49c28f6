"""What a column's name says of it."""

import re
import unicodedata

from tsengine.data.messages import format_names
from tsengine.errors import InputError, option

# These match a whole name, once it is normalised.
TIME_NAME = re.compile(
    r"t|(time|date) ?(stamp|time|step|id|idx|index|key)?|step|period|year|quarter|month|week|day"
    r"|hour|datum|jahr|monat|fecha|mes|mois|日期|时间"
)
ID_NAME = re.compile(r"(.* )?id|series|sku|item|store|product")
#: And this a cell that names a part of the calendar, such as March, Q1, FY24 or Week 7.
PERIOD_LABEL = re.compile(
    r"((j[aä]n|f[eé][bv]|m[aä]r|apr|ma[iy]|ju[nl]|aug|sep|o[ck]t|nov|de[cz])"
    r"(uary?|ruary?|ch|z|il|[eiy]|ust|t|tember|ober|ember)?|spring|summer|autumn|fall|winter"
    r"|[qhwm]|fy|cy|kw|week|month|quarter|year|[\d\W])+"
)
TOTAL = re.compile(
    r"((.* )?(totals?|sum|summe|gesamt|insgesamt|合计|总计)|average|avg|mean|ytd)\W*|totals? .*"
)


def normalize_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def is_time_or_id_name(name: str) -> bool:
    """Whether columns of times or ids are often called so."""
    name = normalize_name(name)
    return name == "ds" or bool(TIME_NAME.fullmatch(name) or ID_NAME.fullmatch(name))


def is_unnamed(name: str) -> bool:
    """As an index is that pandas or R wrote."""
    return re.fullmatch(r"|Unnamed: \d+|__index_level_\d+__", name) is not None


def at_most_one(candidates: list[str], what: str, key: str) -> list[str]:
    if len(candidates) > 1:
        shown = format_names(candidates)
        raise InputError(f"the {what} could be in {shown}: choose with {option(key)}")
    return candidates
