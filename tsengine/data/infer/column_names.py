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
CYCLE_NAME = re.compile(r"shift|weekday|season|half|.* of (the )?(day|week|year)")
SUBJECT_NAME = re.compile(  # what a series may be about
    r"(shop|store|branch|outlet|site|location|town|city|region|country|market|warehouse|customer"
    r"|product|item|article|station|sensor|meter|device|machine|ticker|symbol)( ?(name|code))?"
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
