"""`tsengine check`."""

import contextlib
from pathlib import Path
from typing import Annotated

from typer import Argument

from tsengine.cli import options
from tsengine.cli.errors import flag
from tsengine.cli.output.terminal import show, stdout
from tsengine.errors import InputError

_MOST_COLUMNS = 20


def check(
    file: Annotated[Path, Argument(metavar="FILE", help="A table, or a saved model.")],
    *,
    columns: options.ColumnOptions,
    file_options: options.FileOptions,
    time_options: options.TimeOptions,
) -> None:
    """Says how a table is read or which option it needs, or verifies a saved model."""
    file = file.expanduser()
    if not _is_model(file):
        show(_table(file, columns, file_options, time_options), stdout)
    elif given := columns.given | file_options.given | time_options.given:
        raise InputError(f"{file} is a model, to which {', '.join(map(flag, given))} cannot apply")
    else:
        show(_model(file), stdout)


def _is_model(file: Path) -> bool:
    """A safetensors file starts with the size of its JSON header, in eight bytes."""
    if not file.is_file():
        return False
    with file.open("rb") as opened:
        return opened.read(9)[4:] == b"\0\0\0\0{" or file.suffix == ".safetensors"


def _table(
    file: Path,
    columns: options.ColumnOptions,
    file_options: options.FileOptions,
    time_options: options.TimeOptions,
) -> dict[str, str]:
    from tsengine.cli.input_table import InputTable
    from tsengine.cli.output import summary
    from tsengine.data.messages import format_names

    try:
        data = InputTable.open(file, columns, file_options, time_options)
    except ValueError:
        with contextlib.suppress(ValueError):  # which would be the same error
            show(_contents(file, file_options) if file.is_file() else {}, stdout)
        raise
    panel, table = data.panel, data.panel.table
    facts = summary.of_table(data)
    facts["Season"] = summary.season(usual) if (usual := panel.grid.season) else "found by the fit"
    facts["Ids"] = format_names(panel.labels, 5)
    facts["Values"] = summary.of_values(panel)
    used = {*table.id_cols, panel.time_name, table.target_col, *table.inputs, *table.static}
    if unused := [name for name in data.frame.columns if name not in used]:
        facts["Not used"] = format_names(unused)
    return facts


def _contents(file: Path, file_options: options.FileOptions) -> dict[str, str]:
    """What each column holds, for choosing among them."""
    from tsengine.data.infer.column_types import column_type
    from tsengine.data.io.files import load

    table = load(
        file, file_options.encoding, file_options.separator, file_options.header, file_options.sheet
    )[0]

    facts = {}
    for number, name in enumerate(table.column_names[:_MOST_COLUMNS], 1):
        kind, first = column_type(table[name]), table[name].drop_null()[:1].to_pylist()
        example = f", such as {str(first[0])[:40]!r}" if first else ""
        facts[f"Column {number}"] = f"{name!r}: {kind}{example}"
    return facts


def _model(file: Path) -> dict[str, str]:
    from tsengine.cli.output import summary
    from tsengine.data.messages import format_names
    from tsengine.engine import load
    from tsengine.engine.files import kind_of
    from tsengine.forecast import Forecaster

    if kind_of(file) == "network":
        network = load(file)
        count, size = network.weights.shape
        return {
            "File": "a network, whose checksum matches",
            "Window": f"{network.window:,} steps",
            "Channels": ", ".join(network.roles or [str(network.channels)]),
            "Layers": ", ".join(map(repr, network.architecture.layers)),
            "Weights": f"{count:,} model(s) of {size:,}, in {network.weights.dtype}",
        }
    fitted = Forecaster.load(file).fitted
    table, model = fitted.table, fitted
    facts = {
        "File": "a forecaster, whose checksum matches",
        "Horizon": f"{model.settings.h:,} steps",
        "Columns": summary.of_columns(
            vars(table) | {"id_col": table.id_cols, "time_col": table.time_cols, "layout": "long"}
        ),
        "Frequency": f"{fitted.grid.description} ({fitted.grid.name})",
        "Reading": f"--gaps {table.gaps} --duplicates {table.duplicates}",
        **summary.of_model(model),
    }
    if labels := [label for ensemble in model.ensembles for label in ensemble.labels or ()]:
        facts["Per series"] = format_names(labels, 5)
    return facts
