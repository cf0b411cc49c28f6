"""The options of `tsengine.read` and `tsengine.Forecaster`, under the same names."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from tsengine.cli.option_groups import OptionGroup
from tsengine.model_names import MODEL_NAMES, model_path

_column = partial(Option, rich_help_panel="Columns, by name or number", metavar="COLUMN")
_file = partial(Option, rich_help_panel="The file")
_grid = partial(Option, rich_help_panel="The time grid")
_model = partial(Option, rich_help_panel="The model")
_horizon = Option("--h", metavar="STEPS", help="How far ahead to forecast.")

TableFile = Annotated[Path, Argument(metavar="FILE", help="A CSV, Parquet or xlsx table.")]
Horizon = Annotated[int | None, _horizon]
RequiredHorizon = Annotated[int, _horizon]
Levels = Annotated[
    list[float] | None,
    Option(metavar="PERCENT", help="Adds an interval, such as 95. Repeat it for several."),
]
Plot = Annotated[
    Path | None,
    Option(metavar="FILE", help="Draws history, forecast and bands to a .png, .svg or .pdf."),
]
PlotSeries = Annotated[
    list[str] | None, Option(metavar="ID", help="A series to draw. Repeat it for several.")
]
Report = Annotated[
    Path | None, Option(metavar="FILE", help="Writes a table with the status of each series.")
]
Out = Annotated[
    Path | None,
    Option(metavar="FILE", help="A .csv, .parquet or .xlsx file. Else CSV on standard output."),
]


@dataclass(frozen=True)
class ColumnOptions(OptionGroup):
    """For `read`, or a `Table`."""

    id_col: Annotated[
        list[str] | None,
        _column(help='Tells the series apart. Repeat it for a key of several; "" for one series.'),
    ] = None
    time_col: Annotated[
        list[str] | None,
        _column(help='The time. Repeat it for year, month, day; "" for the order of the rows.'),
    ] = None
    target_col: Annotated[
        list[str] | None, _column(help="The values to forecast. Repeat it for a series in each.")
    ] = None
    inputs: Annotated[
        list[str] | None, _column(help="Numbers that are known ahead, such as a price. Repeatable.")
    ] = None
    static: Annotated[
        list[str] | None, _column(help="Holds one value for each series. Repeatable.")
    ] = None


@dataclass(frozen=True)
class FileOptions(OptionGroup):
    """For `read`."""

    layout: Annotated[
        Literal["long", "columns", "rows"] | None,
        _file(metavar="LAYOUT", help="long, or a series in each of the columns or rows."),
    ] = None
    date_format: Annotated[
        str | None, _file(metavar="FORMAT", help="As in %d/%m/%Y; or excel, or unix.")
    ] = None
    encoding: Annotated[str | None, _file(metavar="NAME", help="If it is not UTF-8.")] = None
    separator: Annotated[str | None, _file(metavar="MARK", help="One character, or tab.")] = None
    decimal: Annotated[str | None, _file(metavar="MARK", help="A point or a comma.")] = None
    header: Annotated[
        bool | None, _file("--header/--no-header", help="Whether the first row holds names.")
    ] = None
    sheet: Annotated[str | None, _file(metavar="NAME", help="The sheet of a workbook.")] = None


@dataclass(frozen=True)
class TimeOptions(OptionGroup):
    """For a `Table` or a `Forecaster`."""

    freq: Annotated[
        str | None, _grid(metavar="STEP", help="Such as 15min, h, D, B, W or MS. Else inferred.")
    ] = None
    gaps: Annotated[
        Literal["missing", "zero"] | None,
        _grid(metavar="RULE", help="An absent row is missing (the default), or zero as in sales."),
    ] = None
    duplicates: Annotated[
        Literal["error", "sum", "mean", "last"] | None,
        _grid(metavar="RULE", help="Rows of one id and time: error (default), sum, mean or last."),
    ] = None
    timezone: Annotated[
        str | None, _grid(metavar="ZONE", help="Of local times, such as Europe/Berlin.")
    ] = None
    as_of: Annotated[
        str | None, _grid(metavar="TIME", help="Where every series ends. Later rows are left out.")
    ] = None


@dataclass(frozen=True)
class ModelOptions(OptionGroup):
    """For a `Forecaster`."""

    model: Annotated[
        str | None,
        _model(
            metavar="NAME|FILE",
            help=f"{', '.join(MODEL_NAMES)}; or a saved network or forecaster. Default: auto.",
        ),
    ] = None
    per_series: Annotated[
        bool | None, _model("--per-series", help="Gives each series networks of its own.")
    ] = None
    members: Annotated[
        int | None, _model(metavar="N", help="Copies of each network, which are averaged.")
    ] = None
    season_length: Annotated[
        int | None, _model(metavar="STEPS", help="Else the frequency's, or found in the values.")
    ] = None
    window: Annotated[
        int | None, _model(metavar="STEPS", help="How much history a network sees.")
    ] = None
    steps: Annotated[int | None, _model(metavar="N", help="Training steps.")] = None
    calendar: Annotated[
        bool | None, _model("--calendar", help="Gives the networks the time of day, week and year.")
    ] = None
    point: Annotated[
        Literal["median", "mean"] | None,
        _model(metavar="KIND", help="median or mean. Else only intermittent series get the mean."),
    ] = None
    allow_negative: Annotated[
        bool | None, _model("--allow-negative", help="Even where a history has no negative value.")
    ] = None
    retrain: Annotated[
        bool | None, _model("--retrain", help="Goes on training a saved network.")
    ] = None
    seed: Annotated[int | None, _model(metavar="N", help="Default: 0.")] = None

    def model_file(self) -> Path | None:
        return None if self.model is None else model_path(self.model)
