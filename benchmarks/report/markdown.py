"""Numbers and tables, as the docs write them."""

import math
from collections.abc import Iterable, Mapping

from benchmarks.report.results import Timing


def number(value: float | None) -> str:
    """Three digits, and no exponent."""
    if not value:
        return "" if value is None else "0"
    value = float(f"{value:.3g}")
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def spread(timing: Timing, unit_ms: float = 1) -> str:
    """The median, and the 10th to the 90th percentile if there were several samples."""
    middle = number(timing.median_ms / unit_ms)
    if timing.samples < 2:
        return middle
    return f"{middle} ({number(timing.p10_ms / unit_ms)} to {number(timing.p90_ms / unit_ms)})"


def speed_up(ratio: float) -> str:
    """A loss is in bold."""
    return number(ratio) if ratio >= 1 else f"**{ratio:.2f}**"


def table(rows: Iterable[Mapping[str, str]]) -> str:
    """The rows' keys are the headings. A column that is empty throughout is left out."""
    if not (rows := list(rows)):
        raise ValueError("the results have no row for one of the tables")
    names = dict.fromkeys(name for row in rows for name in row)
    headings = [name for name in names if any(row.get(name) for row in rows)]
    lines = [
        headings,
        *([row.get(name, "").replace("|", r"\|") for name in headings] for row in rows),
    ]
    first, *rest = ("| " + " | ".join(cells) + " |" for cells in lines)
    return "\n".join([first, "|---" + "|--:" * (len(headings) - 1) + "|", *rest])
