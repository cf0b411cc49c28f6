"""What `--model` stands for: a name, a saved network or a saved forecaster."""

from dataclasses import asdict
from pathlib import Path

import torch

from tsengine.backends import backend_for, forced
from tsengine.cli.input_table import InputTable
from tsengine.cli.options import InputOptions, ModelOptions
from tsengine.cli.output import summary
from tsengine.data.messages import format_names
from tsengine.engine import load
from tsengine.engine.files import kind_of
from tsengine.engine.transfers import resolve_device
from tsengine.errors import InputError, option, prefixed
from tsengine.forecast import Forecaster


def open_for_fit(
    file: Path, h: int, table: InputOptions, model: ModelOptions
) -> tuple[InputTable, Forecaster]:
    """The table, and a new forecaster for it."""
    options = model.given
    options["device"] = _checked_device(model)
    if path := model.path:
        if kind_of(path) == "forecaster":
            raise InputError(
                f"{path} is fitted already, and works only with forecast and rollout: "
                f"give {option('model')} a name or a saved network"
            )
        options["model"] = load(path)
    data = InputTable.open(file, table.columns, table.file, table.time)
    return data, Forecaster(h, **options, **asdict(data.panel.table))


def open_fitted(
    file: Path, h: int | None, table: InputOptions, model: ModelOptions
) -> tuple[InputTable, Forecaster] | None:
    """If `--model` is a saved forecaster: the table, read as in its fit, and that forecaster."""
    if not (path := model.path) or kind_of(path) != "forecaster":
        return None
    saved = Forecaster.load(path, device=_checked_device(model))
    with prefixed(path):
        saved.settings.check_unchanged(h, table.given | model.given)
    grid = saved.fitted.grid
    return InputTable.open(file, table.columns, table.file, table.time, saved.table, grid), saved


def describe_file(path: Path) -> dict[str, str]:
    """For `tsengine check`. Loading the file verifies its checksum."""
    if kind_of(path) == "network":
        network = load(path)
        count, size = network.weights.shape
        return {
            "File": "a network, whose checksum matches",
            "Window": f"{network.window:,} steps",
            "Channels": ", ".join(network.roles or [str(network.channels)]),
            "Layers": ", ".join(map(repr, network.architecture.layers)),
            "Weights": f"{count:,} model(s) of {size:,}, in {network.weights.dtype}",
        }
    model = Forecaster.load(path).fitted
    table = model.table
    columns = vars(table) | {"id_col": table.id_cols, "time_col": table.time_cols, "layout": "long"}
    labels = [label for ensemble in model.ensembles for label in ensemble.labels or ()]
    return {
        "File": "a forecaster, whose checksum matches",
        "Horizon": f"{model.settings.h:,} steps",
        "Columns": summary.format_columns(columns),
        "Frequency": f"{model.grid.description} ({model.grid.name})",
        "Options": f"--gaps {table.gaps} --duplicates {table.duplicates}",
        **summary.describe_model(model),
        "Per series": format_names(labels, 5) if labels else "",
    }


def _checked_device(model: ModelOptions) -> torch.device:
    """The environment may force a backend that cannot run on it."""
    device = resolve_device("cpu" if model.device is None else model.device)
    try:
        if forced():
            backend_for(torch.empty(0, device=device))
    except RuntimeError as error:
        raise InputError(f"TSENGINE_BACKEND is set, and {error}") from None
    return device
