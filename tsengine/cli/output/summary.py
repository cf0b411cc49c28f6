"""What a command prints: lines that are each a label and its text, and a backtest's scores."""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from rich.cells import cell_len
from rich.text import Text

from tsengine.cli.input_table import InputTable
from tsengine.cli.options import FileOptions
from tsengine.data import Panel, messages
from tsengine.data import Table as TableOptions
from tsengine.data.infer.column_types import column_type
from tsengine.data.io.files import LOAD_OPTIONS, load

if TYPE_CHECKING:
    from tsengine.forecast.fitted_model import FittedModel
    from tsengine.jobs import Result

_MAX_COLUMNS = 20
_SCORES = ("MAE", "RMSE", "MAPE", "sMAPE", "RMSPE", "WAPE", "MASE", "RMSSE", "Bias")
_FALLBACKS = {
    "constant": "with constant recent values, and a constant forecast",
    "floored": "held at zero where the forecast would be negative: see --allow-negative",
    "extrapolated": "with an input or event whose effect is not known",
    "guarded": "with a baseline in place of a network that diverged",
    "short": "with too few recent values, and given a baseline",
    "unseen": "not fitted, and given a baseline",
    "empty": "without a value, and so without a forecast",
}


def describe_table(data: InputTable) -> dict[str, str]:
    panel, grid = data.panel, data.panel.grid
    shortest, longest = int(panel.lengths.min()), int(panel.lengths.max())
    lengths = f"{longest:,}" if shortest == longest else f"{shortest:,} to {longest:,}"
    period = f"{_time(panel, panel.starts.min())} to {_time(panel, panel.ends.max() - 1)}"
    # Series without times of their own all start at zero, and merely differ in length.
    timed = data.origin["time_col"] or grid.unit != "integer" or panel.starts.any()
    return {
        "Columns": format_columns(data.origin),
        "Series": f"{len(panel):,}, of {lengths} steps, from {period}",
        "Frequency": f"{grid.description} ({grid.name})",
        "Categories": messages.format_names(panel.table.categorical),
        "Gaps": _gaps(panel),
        "Duplicates": _format_merged(panel.table, int(panel.merged.sum())),
        "Early ends": _early_ends(panel) if timed else "",
        "Empty ends": _empty_ends(panel),
    }


def describe_contents(data: InputTable) -> dict[str, str]:
    """What `tsengine check` adds."""
    panel = data.panel
    return {
        "Season": format_season(panel.grid.season) if panel.grid.season else "found by the fit",
        "Ids": messages.format_names(panel.labels, 5),
        "Values": _values(panel),
        "Not used": messages.format_names(data.unused) if data.unused else "",
    }


def list_columns(path: Path, file: FileOptions) -> dict[str, str]:
    """The type and first value of each column, for choosing among them."""
    table = load(path, **{key: getattr(file, key) for key in LOAD_OPTIONS}).columns
    lines = {}
    for number, name in enumerate(table.column_names[:_MAX_COLUMNS], 1):
        column, text = table[number - 1], "unreadable"
        with suppress(ValueError, OverflowError):  # such as bad UTF-8, or an unknown time zone
            first = column.drop_null()[:1].to_pylist()
            text = column_type(column) + (f", such as {str(first[0])[:40]!r}" if first else "")
        lines[f"Column {number}"] = f"{name!r}: {text}"
    return lines


def describe_model(model: "FittedModel") -> dict[str, str]:
    ensembles = "; ".join(map(str, model.ensembles)) or "baselines only: no series to train on"
    season = format_season(model.periods.season)
    return {"Season": season, "Effects": str(model.decomposition), "Model": ensembles}


def describe_report(report: pd.DataFrame) -> dict[str, str]:
    """Of several models, it counts each one's fallbacks."""
    counts = report["status"].value_counts()
    found = [f"{counts[name]:,} {text}" for name, text in _FALLBACKS.items() if name in counts]
    return {"Fallbacks": "; ".join(found) + " (--report lists them)" if found else "none"}


def score_table(scores: pd.DataFrame) -> Text:
    """A column for each model. Unlike a `rich.Table`, it is never cut to fit the terminal."""
    rows = {name: [*map(_format_score, scores[name.lower()])] for name in _SCORES}
    for name in scores.filter(regex="^(coverage|pinball)").columns:
        kind, _, level = name.partition("-")
        title = f"{level}% interval" if kind == "coverage" else f"Pinball {level}"
        show = "covers {:.1f}%".format if kind == "coverage" else _format_score
        rows[title] = ["" if np.isnan(score) else show(score) for score in scores[name]]
    names = scores["model"].replace("seasonal_naive", "seasonal naive")
    lines = {"Scores": list(names)} | rows
    widths = [max(map(cell_len, cells)) for cells in zip(*lines.values(), strict=True)]
    first, text = max(10, *map(len, lines)), Text()
    for title, cells in lines.items():
        padded = (" " * (w - cell_len(cell)) + cell for w, cell in zip(widths, cells, strict=True))
        text.append("  ".join([title.ljust(first), *padded]) + "\n", "" if text else "bold")
    return text


def _format_score(score: float) -> str:
    if np.isnan(score):
        return "undefined"
    return f"{score:,.3f}" if 0.01 <= abs(score) < 1e12 else f"{score:.3g}"


def format_season(length: int) -> str:
    return "none" if length == 1 else f"{length:,} steps"


def format_columns(origin: dict[str, Any]) -> str:
    roles = {
        "id": origin["id_col"],
        "time": origin["time_col"],
        "values": [origin["target_col"]],
        "inputs": origin["inputs"],
        "past inputs": origin["past_inputs"],
        "static": origin["static"],
    }
    parts = [f"{role} {messages.format_names(names)}" for role, names in roles.items() if names]
    layout = {"columns": ["a series in each column"], "rows": ["a series in each row"]}
    if origin["layout"] in layout:
        parts = layout[origin["layout"]] + [part for part in parts if part != "values 'y'"]
    elif not origin["time_col"]:
        parts.append("time by the order of the rows")
    return "; ".join(parts)


def _values(panel: Panel) -> str:
    values = panel.values[~np.isnan(panel.values)]
    if not len(values):
        return "none"
    return (
        f"{len(values):,}, from {values.min():.8g} to {values.max():.8g}, with mean "
        f"{values.mean():.8g}; {(values == 0).mean():.0%} are zero"
    )


def describe_job(result: "Result") -> dict[str, str]:
    if (gaps := result.gaps) is None:
        return {}
    return {
        "Gaps": _format_gaps(result.table, gaps.absent_rows, gaps.empty_cells),
        "Duplicates": _format_merged(result.table, gaps.merged_rows),
        "Early ends": _format_early_ends(gaps.early_ends, gaps.last),
    }


def _gaps(panel: Panel) -> str:
    absent, empty = int(panel.filled.sum()), int(np.isnan(panel.values[panel.present]).sum())
    return _format_gaps(panel.table, absent, empty, int(panel.empty_inputs.sum()))


def _format_gaps(table: TableOptions, absent: int, empty: int, unknown: int = 0) -> str:
    taken = "zero" if table.gaps == "zero" else "missing (--gaps zero if nothing was sold)"
    parts = [f"{_count(absent, 'absent row')}, taken as {taken}"] if absent else []
    parts += [f"{_count(empty, 'empty cell')}, taken as missing"] if empty else []
    if unknown:
        rows = _count(unknown, "row")
        parts.append(f"{rows} with an empty input, taken as missing (--zero-if-empty if it is 0)")
    if zeros := table.zero_if_empty:
        parts.append(f"empty cells in {messages.format_names(zeros)}, taken as zero")
    return "; ".join(parts) or "none"


def _format_merged(table: TableOptions, merged: int) -> str:
    return f"{_count(merged, 'row')} merged, by the {table.duplicates}" if merged else ""


def _early_ends(panel: Panel) -> str:
    end = panel.ends.max()
    return _format_early_ends(int((panel.ends < end).sum()), _time(panel, end - 1))


def _format_early_ends(early: int, last: str) -> str:
    if not early:
        return ""
    text = f"{early:,} series, each forecast from its own end"
    return f"{text}. To forecast from {last}, pass --gaps zero, or --as-of {shlex.quote(last)}"


def _empty_ends(panel: Panel) -> str:
    """Series whose last steps have no value. Their forecasts start after those steps."""
    last_slots = panel.offsets[1:] - 1
    known = np.append(-1, np.flatnonzero(~np.isnan(panel.values)))
    last_known = known[np.searchsorted(known, last_slots, side="right") - 1]
    empty = np.where(last_known >= panel.offsets[:-1], last_slots - last_known, 0)
    if not empty.any():
        return ""
    last = _time(panel, (panel.ends - 1 - empty)[empty > 0].max())
    text = (
        f"{np.count_nonzero(empty):,} series, with no value in up to "
        f"{_count(int(empty.max()), 'last step')}, after which the forecast starts"
    )
    if np.count_nonzero(empty) < len(panel):
        return f"{text}. --as-of sets where all series end"
    return f"{text}. To forecast from the last value, pass --as-of {shlex.quote(last)}"


def _time(panel: Panel, position: Any) -> str:
    return messages.format_time(panel.grid.stamps([position])[0])


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
