"""Plots of history, forecasts and intervals. matplotlib is imported only to draw."""

import math
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tsengine.atomic import replacing
from tsengine.data import Panel
from tsengine.data.arrays import Ints
from tsengine.forecast.prediction import Predictions
from tsengine.forecast.request import intervals_in
from tsengine.quiet import ignoring_warnings

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Models = dict[str, Predictions]  # by name, all from the same origins

MAX_SERIES = 12
_MAX_ORIGINS = 50  # the latest of each series
_STYLE: Any = {
    "text.parse_math": False,  # an id may hold dollar signs
    "text.usetex": False,
    "svg.fonttype": "none",
    "date.converter": "concise",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-5, 10),
}


def save(path: Path, panel: Panel, models: Models, season: int, series: Ints | None = None) -> None:
    """Draws `series`, or else some from large to small. The path's suffix sets the format."""
    import matplotlib

    series = _select(panel, next(iter(models.values()))) if series is None else series
    titles = [_title(label) for label in panel.labels[series]]
    fonts, missing = _fonts_for("".join(titles))
    if missing and path.suffix.lower() != ".svg":
        warnings.warn(
            f"no installed font has {min(missing)!r}, so the plot shows boxes for some letters: "
            "install one that has, or draw to .svg",
            stacklevel=2,
        )
    about_glyphs = "Glyph .* missing|Matplotlib currently does not support"
    with matplotlib.rc_context(_STYLE | {"font.family": fonts}), ignoring_warnings(about_glyphs):
        figure = _figure(panel, models, season, series, titles)
        with replacing(path) as staged:
            figure.savefig(staged, format=path.suffix[1:].lower(), dpi=110)


def _select(panel: Panel, result: Predictions) -> Ints:
    """Evenly spaced by forecast size. All-zero forecasts are left out if enough others remain."""
    if len(panel) <= MAX_SERIES:
        return np.arange(len(panel))
    sizes = np.zeros(len(panel))
    sizes[result.series] = np.nan_to_num(abs(result.columns["forecast"]).mean(axis=1))
    ranked = np.argsort(-sizes, kind="stable")[: max(MAX_SERIES, np.count_nonzero(sizes))]
    return ranked.take(np.linspace(0, len(ranked) - 1, MAX_SERIES).round().astype(np.int64))


def _figure(panel: Panel, models: Models, season: int, series: Ints, titles: list[str]) -> "Figure":
    from matplotlib.figure import Figure

    columns = 1 if len(series) <= 3 else 2 if len(series) <= 8 else 3
    rows = math.ceil(len(series) / columns)
    figure = Figure(figsize=(8 + 2 * columns, 2 + 2 * rows), layout="constrained")
    legend: dict[str, Any] = {}
    for number, (one, title) in enumerate(zip(series, titles, strict=True), 1):
        axes = figure.add_subplot(rows, columns, number)
        axes.set_title(title, loc="left")
        _draw(axes, panel, models, int(one), season)
        handles, labels = axes.get_legend_handles_labels()
        legend |= dict(zip(labels, handles, strict=True))
    some = f"{len(series)} of {len(panel):,} series" if len(series) < len(panel) else None
    figure.legend(
        legend.values(), legend, loc="outside upper center", ncols=6, frameon=False, title=some
    )
    return figure


def _draw(axes: "Axes", panel: Panel, models: Models, series: int, season: int) -> None:
    """Only the first model's intervals are shaded."""
    result = next(iter(models.values()))
    rows = np.flatnonzero(result.series == series)[-_MAX_ORIGINS:]
    h, origin = result.h, result.origins[rows].min(initial=2**62)
    _draw_history(axes, panel.take([series]), origin, max(3 * h, 3 * season, 40))
    for row in rows:
        times = _times(panel, result.origins[row] + np.arange(h))
        for level, low, high in intervals_in(result.columns):
            shade = 0.1 + 0.6 * (1 - float(level) / 100)
            edge = 6 if h == 1 else 0  # a band of one step has no width of its own
            axes.fill_between(
                times, low[row], high[row], color="C0", alpha=shade, lw=edge, label=f"{level}%"
            )
        marker = "." if h <= 3 else None
        for number, (name, one) in enumerate(models.items()):
            axes.plot(times, one.columns["forecast"][row], f"C{number}", marker=marker, label=name)


def _draw_history(axes: "Axes", one: Panel, origin: int, before: int) -> None:
    """Starts `before` steps earlier than the last value that the first forecast saw."""
    positions = np.arange(one.starts[0], one.ends[0])
    seen = np.flatnonzero(~np.isnan(one.values) & (positions < origin))
    shown = slice(max(0, seen.max(initial=0) - before), None)
    times, values = _times(one, positions[shown]), one.values[shown]
    known = np.pad(~np.isnan(values), 1)
    alone = ~known[:-2] & ~known[2:]  # no line would show these
    axes.plot(times, values, color="0.2", lw=1, label="history")
    axes.plot(times[alone], values[alone], ".", color="0.2", ms=3)


def _times(panel: Panel, positions: Ints) -> Any:
    """In local time."""
    stamps = panel.grid.stamps(positions)
    return (stamps.tz_localize(None) if isinstance(stamps, pd.DatetimeIndex) else stamps).to_numpy()


def _title(label: str) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in label)
    return text if len(text) <= 50 else text[:49] + "…"


def _fonts_for(text: str) -> tuple[list[str], set[str]]:
    """The default font, then installed ones that add glyphs; and the letters that none has."""
    from matplotlib import font_manager

    default = font_manager.findfont(font_manager.FontProperties())
    installed = {font.name: font.fname for font in font_manager.fontManager.ttflist}
    names, missing = list[str](), set(text)
    for name, file in {"sans-serif": default, **installed}.items():
        if (missing or not names) and "Last Resort" not in name and Path(file).exists():
            font = font_manager.get_font(file)
            found = {letter for letter in missing if font.get_char_index(ord(letter))}
            names += [name] if found or not names else []
            missing -= found
    return names, missing
