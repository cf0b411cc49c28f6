"""What `--model` stands for: a name, a saved network or a saved forecaster."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Self

import torch

from tsengine.backends import backend_for
from tsengine.cli.errors import flag
from tsengine.cli.input_table import InputTable
from tsengine.cli.options import ColumnOptions, ModelOptions, TimeOptions
from tsengine.engine import load
from tsengine.engine.files import kind_of
from tsengine.errors import InputError, option
from tsengine.forecast import Forecaster
from tsengine.forecast.fitted_model import FittedModel


class Saved(Forecaster):
    """A loaded forecaster that reads frames as its `table` says now, and not as it did then."""

    @property
    def fitted(self) -> FittedModel:
        return replace(super().fitted, table=self.table)

    @classmethod
    def open(
        cls,
        path: Path,
        h: int | None,
        columns: ColumnOptions,
        time_options: TimeOptions,
        model_options: ModelOptions,
    ) -> Self:
        """Refuses the options that only a fit could follow."""
        _check_backend()
        saved = cls.load(path)
        given = columns.given | time_options.given | model_options.given
        fixed = ("inputs", "static", "freq", *vars(model_options))
        if refused := [flag(name) for name in fixed if name in given and name != "model"]:
            raise InputError(
                f"{path} is fitted already, so {', '.join(refused)} cannot apply: "
                "leave that out, or fit a new forecaster"
            )
        if h not in (None, saved.settings.h):
            raise InputError(
                f"{path} was fitted for {option('h', saved.settings.h)}: leave out"
                f" {option('h', h)}, or fit a new forecaster"
            )
        return saved


def unfitted(h: int, model_options: ModelOptions, data: InputTable) -> Forecaster:
    _check_backend()
    options = model_options.given
    if path := model_options.model_file():
        if kind_of(path) == "forecaster":
            raise InputError(
                f"{path} is fitted already, and serves only tsengine forecast: "
                f"give {option('model')} a name or a saved network"
            )
        options["model"] = load(path)
    return Forecaster(h, **options, **asdict(data.panel.table))


def _check_backend() -> None:
    """The environment may force one that cannot run here."""
    try:
        backend_for(torch.empty(0))
    except RuntimeError as error:
        raise InputError(f"TSENGINE_BACKEND is set, and {error}") from None
