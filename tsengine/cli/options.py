"""The options that commands share. Those of `read` and `Forecaster` keep their names."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from tsengine.cli.typer_adapter import OptionGroup, help_panel
from tsengine.errors import InputError
from tsengine.model_names import MODEL_NAMES, model_path

NO_HORIZON = "say how many steps to forecast, as in --h 12"

output_option = help_panel("Output")
_column = help_panel("Columns, by name or number")
_file = help_panel("File format")
_time = help_panel("Frequency and gaps")
_model = help_panel("Model")
_horizon = Option("--h", metavar="STEPS", help="The horizon: how far ahead to forecast.")

TableFile = Annotated[Path, Argument(metavar="FILE", help="A CSV, Parquet or xlsx table.")]
Horizon = Annotated[int | None, _horizon]
RequiredHorizon = Annotated[int, _horizon]
Levels = Annotated[
    list[float] | None,
    Option(metavar="PERCENT", help="Adds a prediction interval, such as 95. Repeatable."),
]
Quantiles = Annotated[
    list[float] | None, Option(metavar="Q", help="Adds a quantile, such as 0.9. Repeatable.")
]


class OutputOptions(OptionGroup):
    out: Path | None = output_option("FILE", ".csv, .parquet or .xlsx. Default: CSV on stdout.")
    report: Path | None = output_option("FILE", "Writes a table with the status of each series.")
    plot: Path | None = output_option("FILE", "Plots the forecast to a .png, .svg or .pdf.")
    plot_series: list[str] | None = output_option("ID", "A series to plot. Repeatable.")

    @property
    def paths(self) -> dict[str, Path]:
        return {name: value for name, value in self.given.items() if isinstance(value, Path)}


class ColumnOptions(OptionGroup):
    id_col: list[str] | None = _column(
        "COLUMN", 'The series id. Repeat it for a composite key; "" for a single series.'
    )
    time_col: list[str] | None = _column(
        "COLUMN", 'The time. Repeat it for year, month, day; "" for the order of the rows.'
    )
    target_col: list[str] | None = _column(
        "COLUMN", "The values to forecast. Repeat it for a series in each."
    )
    inputs: list[str] | None = _column("COLUMN", "A future covariate, such as a price. Repeatable.")
    past_inputs: list[str] | None = _column("COLUMN", "A covariate of the past only. Repeatable.")
    static: list[str] | None = _column("COLUMN", "Holds one value for each series. Repeatable.")
    categorical: list[str] | None = _column("COLUMN", "Its numbers are categories. Repeatable.")
    zero_if_empty: list[str] | None = _column(
        "COLUMN", 'An input whose empty cells mean 0. Repeatable; "" for none.'
    )


class FileOptions(OptionGroup):
    layout: Literal["long", "columns", "rows"] | None = _file(
        "LAYOUT", "long; or wide, with a series in each of the columns or rows."
    )
    date_format: str | None = _file("FORMAT", "As in %d/%m/%Y; or excel, unix or integer.")
    encoding: str | None = _file("NAME", "If it is not UTF-8.")
    separator: str | None = _file("MARK", "One character, or tab.")
    decimal: str | None = _file("MARK", "A point or a comma.")
    header: bool | None = _file("--header/--no-header", "Whether the first row holds names.")
    sheet: str | None = _file("NAME", "The sheet of a workbook.")
    skip_rows: int | None = _file("N", "Lines above the header, blank ones too.")
    skip_footer: int | None = _file("N", "Rows at the end to leave out, such as totals.")
    fill_down: list[str] | None = _file(
        "COLUMN", "Its empty cells repeat the one above. Repeatable."
    )
    na_values: list[str] | None = _file("MARK", "Means a missing value, such as -999. Repeatable.")


class TimeOptions(OptionGroup):
    freq: str | None = _time("STEP", "Such as 15min, h, D, B, W or MS. Default: inferred.")
    gaps: Literal["missing", "zero"] | None = _time(
        "RULE", "An absent row is missing (the default, if few are), or zero as in sales."
    )
    duplicates: Literal["error", "sum", "mean", "last"] | None = _time(
        "RULE", "Rows of one id and time: error (default), sum, mean or last."
    )
    timezone: str | None = _time("ZONE", "Of local times, such as Europe/Berlin.")
    as_of: str | None = _time("TIME", "Where every series ends. Later rows are left out.")


class InputOptions(OptionGroup):
    """All that says how a table is read."""

    columns: ColumnOptions
    file: FileOptions
    time: TimeOptions


class ModelOptions(OptionGroup):
    model: list[str] | None = _model(
        "NAME|FILE",
        f"{', '.join(MODEL_NAMES)}; or a saved network or forecaster. Default: auto. "
        "Repeat it to compare models, in backtest and forecast.",
    )
    per_series: bool | None = _model("--per-series", "Local models: networks for each series.")
    members: int | None = _model("N", "Ensemble size: copies of each network, which are averaged.")
    season_length: list[int] | None = _model(
        "STEPS", "Repeat it for several seasons. Default: the frequency's, or detected."
    )
    window: int | None = _model("STEPS", "Context length: how much history a network sees.")
    steps: int | None = _model("N", "Training steps.")
    calendar: bool | None = _model(
        "--calendar/--no-calendar", "The time of day, week and year. Default: where it validates."
    )
    holidays: str | None = _model("CODE", "Public holidays: of US, say, or of DE-BY.")
    events: Path | None = _model("FILE", "Your own events: name, date, and optionally last_date.")
    point: Literal["median", "mean"] | None = _model(
        "KIND", "median or mean. By default only intermittent series get the mean."
    )
    allow_negative: bool | None = _model("--allow-negative", "Even if no past value is negative.")
    retrain: bool | None = _model("--retrain", "Continues training a saved network.")
    trained_until: str | None = _model(
        "TIME", "The last time that a saved network saw; or never, for none of these series."
    )
    seed: int | None = _model("N", "Default: 0.")
    device: str | None = _model(
        "NAME", "cpu, cuda or cuda:N. Default: cpu; for rollout, a GPU if there is one."
    )

    @property
    def files(self) -> dict[str, Path | None]:
        """Those that are read, by role."""
        models = self.labelled().items()
        paths = {
            "model" + f" {label}" * (len(models) > 1): model_path(one) for label, one in models
        }
        return paths | {"events": self.events}

    def labelled(self) -> dict[str, str]:
        """Each `--model` under its name in results. A single one is called "forecast"."""
        models = self.model or ["auto"]
        if len(set(models)) < len(models):
            raise InputError(f"--model names {max(models, key=models.count)} twice")
        stems = [Path(one).stem for one in models] if len(models) > 1 else ["forecast"]
        pairs = zip(stems, models, strict=True)
        return {stem if stems.count(stem) == 1 else one: one for stem, one in pairs}

    def only_model(self, command: str) -> str:
        first, *others = self.model or ["auto"]
        if others:
            raise InputError(f"{command} takes one --model: backtest and forecast compare several")
        return first
