"""What the examples share: the command line, reading a file, and the plot."""

import argparse
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import tsengine as te
from tsengine.data import Table, to_panel

Options = argparse.Namespace

_COLUMNS = ("id_col", "time_col", "target_col")
_FILE_OPTIONS = (*_COLUMNS, "layout", "date_format", "encoding", "separator", "decimal", "sheet")
_GRID_OPTIONS = ("freq", "gaps", "duplicates", "timezone", "as_of")
_STYLE: Any = {"date.converter": "concise", "lines.linewidth": 1}


def command_line(
    description: str | None, epochs: int, grid: bool = True
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", nargs="?", type=Path, help="without one, data are generated")
    plot = Path(parser.prog).with_suffix(".png").name
    parser.add_argument("--plot", type=Path, default=plot, help="default: %(default)s")
    parser.add_argument("--epochs", type=int, default=epochs, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="for initialisation and shuffling")
    table = parser.add_argument_group("reading the file, as in docs/tables.md")
    table.add_argument("--header", action=argparse.BooleanOptionalAction)
    for name in _FILE_OPTIONS + _GRID_OPTIONS if grid else _FILE_OPTIONS:
        table.add_argument(_flag(name), action="append" if name in _COLUMNS else "store")
    return parser


def run(example: Callable[[Options, Figure], None], parser: argparse.ArgumentParser) -> None:
    """Calls `example` with the options and a figure to draw on. Bad input ends with one message."""
    options = parser.parse_args()
    source = options.file.name if options.file else "GENERATED data, not real measurements"
    try:
        with matplotlib.rc_context(_STYLE):
            figure = Figure(figsize=(12, 8), layout="constrained")
            kinds = figure.canvas.get_supported_filetypes()
            if options.plot.suffix[1:].lower() not in kinds:
                raise ValueError(f"--plot must end in .png, .svg or .pdf, got {options.plot}")
            options.plot.parent.mkdir(parents=True, exist_ok=True)
            print(f"Data: {source}")
            example(options, figure)
            title(figure, source, "the data file")
            figure.savefig(options.plot)
    except (ValueError, OSError) as error:
        sys.exit(f"{parser.prog}: error: {_with_flags(str(error))}")
    print(f"Saved {options.plot}")


def read(options: Options, **defaults: Any) -> pd.DataFrame:
    """The file in the long format. An option that the user gives overrides its default."""
    return te.read(options.file, **defaults | _given(options, (*_FILE_OPTIONS, "header")))


def all_series(frame: pd.DataFrame, options: Options) -> dict[str, "pd.Series[float]"]:
    """By id, each from its first value on, with NaN at the times that have none."""
    panel, found = to_panel(frame, Table(**_given(options, _GRID_OPTIONS))), {}
    parts = np.split(panel.values, panel.offsets[1:-1])
    for label, start, values in zip(panel.labels, panel.starts, parts, strict=True):
        series = pd.Series(values, panel.grid.stamps(start + np.arange(len(values))))
        found[label] = series[series.ffill().notna()]
    return found


def one_series(frame: pd.DataFrame, options: Options, min_values: int) -> "pd.Series[float]":
    series, *others = all_series(frame, options).values()
    if others:
        raise ValueError(f"this example takes one series, and the file has {len(others) + 1:,}")
    if series.count() < min_values:
        raise ValueError(
            f"this example needs {min_values} values, and the file has {series.count()}"
        )
    return series


@contextmanager
def timed(what: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    print(f"Trained {what} in {time.perf_counter() - start:.3f} s")


def trained(fit: te.Fit) -> te.Network:
    if fit.status != ["trained"]:
        raise ValueError(f"training ended as {fit.status[0]!r}: check the scale of the data")
    return fit.network.requires_grad_(False)


def title(place: Axes | Figure, text: str, fallback: str) -> None:
    """Shows a user's text as it is, in a font that has its characters, or says that none has."""
    show = place.suptitle if isinstance(place, Figure) else place.set_title
    upright = (font for font in font_manager.fontManager.ttflist if font.style == "normal")
    others = [font.fname for font in upright if not font.name.startswith("Last Resort")]  # boxes
    for path in (font_manager.findfont(font_manager.FontProperties()), *others):
        if set(map(ord, text)) <= font_manager.get_font(path).get_charmap().keys():
            font = font_manager.FontProperties(fname=path, size="large")
            show(text, fontproperties=font, parse_math=False)
            return
    print(f"  No installed font can draw {text!r}: the plot calls it {fallback!r}")
    show(f"{fallback} (no font for its name)")


def _given(options: Options, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _with_flags(message: str) -> str:
    """The library's messages name keywords, such as `id_col=` or `layout="rows"`."""
    message = message.replace("header=True", "--header").replace("header=False", "--no-header")
    for name in (*_FILE_OPTIONS, *_GRID_OPTIONS, "epochs"):
        message = re.sub(rf'\b{name}(?:(?==")|=)', _flag(name), message)
    return message
