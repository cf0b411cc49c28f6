"""The history and the future inputs that a fitted model is to forecast from, checked against it."""

from dataclasses import replace
from typing import Any

import numpy as np

from tsengine.data import Panel, to_panel
from tsengine.data.arrays import Floats
from tsengine.errors import InputError, option
from tsengine.forecast import leakage
from tsengine.forecast.fitted_model import FittedModel


def history_for(model: FittedModel, df: Any, as_of: Any = None) -> Panel:
    """A frame is read as in the fit. A panel must have been."""
    if df is None:
        raise InputError("a loaded forecaster has no history: pass a frame, as in predict(df)")
    if not isinstance(df, Panel):
        df = to_panel(df, replace(model.table, as_of=as_of), model.grid)
    elif as_of is not None:
        raise InputError(f"{option('as_of')} needs the history, as in predict(df)")
    panel: Panel = df
    if panel.grid != model.grid:
        raise InputError(
            f"the panel is on another time grid ({panel.grid.description}) than the fitted one "
            f"({model.grid.description}): give `to_panel` the fitted grid"
        )
    for role in ("inputs", "past_inputs", "static", "categorical"):
        found, expected = getattr(panel.table, role), getattr(model.table, role)
        if len(found) != len(expected):
            raise InputError(f"the panel needs the fitted {option(role, expected)}, got {found}")
    leakage.check_as_of(model, panel.table)
    return panel


def future_for(panel: Panel, future: Any, h: int) -> Floats | None:
    """[N, h, F], from a frame or an array; or None for a panel without `inputs`."""
    panel.grid.check_horizon(panel.ends, h)
    name, inputs = option("future"), ", ".join(panel.table.inputs)
    if future is None and inputs:
        raise InputError(f"{name} must give the inputs ({inputs}) of the steps ahead")
    if future is not None and not inputs:
        raise InputError(f"{name} was given, but the forecaster has no {option('inputs')}")
    if not isinstance(future, np.ndarray):
        return None if future is None else panel.future_inputs(future, h)
    if future.shape != (shape := (len(panel), h, len(panel.table.inputs))):
        raise InputError(f"{name} must have the shape {shape}, got {future.shape}")
    if future.dtype.kind not in "biuf" or not np.isfinite(future).all():
        raise InputError(
            f"as an array, {name} must hold finite numbers: fill them, or pass a frame"
        )
    return future
