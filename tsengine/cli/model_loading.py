"""What `--model` stands for: a name, a saved network or a saved forecaster."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from tsengine.backends import backend_for, forced
from tsengine.cli.input_table import InputTable
from tsengine.cli.options import NO_HORIZON, ColumnOptions, InputOptions, ModelOptions
from tsengine.cli.output import summary
from tsengine.data.messages import format_names
from tsengine.data.table_options import COVARIATE_OPTIONS
from tsengine.engine import load
from tsengine.engine.files import kind_of
from tsengine.engine.transfers import resolve_device
from tsengine.errors import InputError
from tsengine.forecast import Forecaster, leakage
from tsengine.forecast.comparison import check_same_series, data_for, naming, options_for
from tsengine.model_names import model_path


class Entry(NamedTuple):
    """A forecaster, which is fitted if it was saved so, and the table as it reads it."""

    forecaster: Forecaster
    data: InputTable


def open_models(
    file: Path, h: int | None, table: InputOptions, options: ModelOptions
) -> tuple[dict[str, Entry], int]:
    """Each `--model` under its label, with the options that apply to it; and the horizon."""
    device = _checked_device(options)
    models = {label: _load(one, device) for label, one in options.labelled().items()}
    new = [one for one in models.values() if not isinstance(one, Forecaster)]
    if h is None and new:
        raise InputError(NO_HORIZON)
    h = min(m.settings.h for m in models.values() if isinstance(m, Forecaster)) if h is None else h
    given = {name: value for name, value in options.given.items() if name != "model"}
    shared = InputTable.open(file, table.columns, table.file, table.time) if new else None

    entries = {}
    for label, model in models.items():
        with naming(label, models):
            if isinstance(model, Forecaster):
                model.settings.horizon(h)
                model.settings.check_unchanged(() if new else table.given | given)
                entries[label] = Entry(model, _as_in_the_fit(file, table, model))
            else:
                assert shared is not None
                data = replace(shared, panel=data_for(model, new, shared.panel))
                own = options_for(model, new, given) | asdict(data.panel.table)
                own["device"] = device
                entries[label] = Entry(Forecaster(h, model=model, **own), data)
    check_same_series({label: one.data.panel for label, one in entries.items()})
    return entries, h


def fullest_table(entries: dict[str, Entry]) -> InputTable:
    """The one to describe: some models read no covariates."""
    return max((one.data for one in entries.values()), key=lambda d: len(d.panel.table.used_cols))


def _load(model: str, device: torch.device) -> Any:
    """A name stays as it is."""
    if (path := model_path(model)) is None:
        return model
    return Forecaster.load(path, device=device) if kind_of(path) == "forecaster" else load(path)


def _as_in_the_fit(file: Path, table: InputOptions, saved: Forecaster) -> InputTable:
    """Covariates that are given are for other models."""
    columns = ColumnOptions(**table.columns.given | dict.fromkeys(COVARIATE_OPTIONS))
    return InputTable.open(file, columns, table.file, table.time, saved.table, saved.fitted.grid)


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
    table, end = model.table, model.trained_until
    columns = vars(table) | {"id_col": table.id_cols, "time_col": table.time_cols, "layout": "long"}
    labels = [label for ensemble in model.ensembles for label in ensemble.labels or ()]
    return {
        "File": "a forecaster, whose checksum matches",
        "Horizon": f"{model.settings.h:,} steps",
        "Trained to": "" if end is None else leakage.last_seen(model.grid, end),
        "Columns": summary.format_columns(columns),
        "Frequency": f"{model.grid.description} ({model.grid.name})",
        "Options": f"--gaps {table.gaps or 'missing'} --duplicates {table.duplicates}",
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
