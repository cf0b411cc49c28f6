"""Whether the parts of a loaded forecaster fit each other, as those of a fitted one do."""

import math

import numpy as np

from tsengine.data import Grid, Table
from tsengine.data.time.frequency import DAY
from tsengine.errors import InputError
from tsengine.forecast.ensemble.ensemble import Ensemble
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.intervals.conformal import Calibration
from tsengine.forecast.intervals.error_scales import STRATA
from tsengine.forecast.models import classical
from tsengine.forecast.models.members import Classical, Neural
from tsengine.layers.limits import MAX_WINDOW, check_choice, check_int

_LONGEST_SEASON = 10**5  # that a user may give
_MOST_DAYS = 10**7  # in a step of the calendar: more than there are


def check_sound(model: FittedModel, table: Table, grid: Grid) -> None:
    """Raises ValueError otherwise."""
    _check_grid(grid)
    periods, features = model.periods, model.features
    _equal("the scope's h", periods.h, model.settings.h)
    check_int("the season", periods.season, 1, max(_LONGEST_SEASON, grid.season or 1))
    check_choice("the lag", periods.lag, (1, periods.season))
    check_int("the reach", periods.reach, periods.season + 1, 3 * max(MAX_WINDOW, periods.season))
    check_int("whole_window", model.whole_window, 0, periods.reach)

    statics = len(features.static) + len(features.categories)
    calendar = grid.calendar([0]).shape[-1] if model.settings.calendar else 0
    _equal("the number of inputs", len(features.inputs), len(table.inputs))
    _equal("the number of static columns", statics, len(table.static))
    _equal("the number of calendar channels", features.calendar, calendar)
    check_int("the number of ensembles", len(model.ensembles), 0, 2)
    for ensemble in model.ensembles:
        _check_ensemble(ensemble, model)


def _check_grid(grid: Grid) -> None:
    in_days = grid.unit in ("business", "month")
    check_int("the grid's step", grid.step, 1, _MOST_DAYS if in_days else None)
    check_int("the grid's phase", grid.phase, 0, grid.step - 1)
    check_int("the grid's clock", grid.clock, 0, DAY - 1)
    check_int("the grid's day", grid.day, 1, 31)
    try:
        grid.stamps([0])
    except (KeyError, ValueError, OSError, IndexError) as error:
        raise InputError(f"the grid's timezone {grid.timezone!r} is unknown") from error


def _check_ensemble(ensemble: Ensemble, model: FittedModel) -> None:
    weights, labels = ensemble.weights, ensemble.labels
    _equal("the number of members' weights", len(weights), len(ensemble.members))
    if not math.isclose(sum(weights), 1, rel_tol=1e-6) or min(weights) < 0:
        raise InputError(f"the members' weights must be shares of one, got {weights}")
    if labels is not None:
        _equal("the number of distinct labels", len(set(labels)), len(labels))
    for member in ensemble.members:
        if isinstance(member, Classical):
            check_choice("a member's method", member.name, classical.METHODS)
        else:
            _check_neural(member, labels, model)
    _check_calibration(ensemble.calibration, model.periods.h)


def _check_neural(member: Neural, labels: list[str] | None, model: FittedModel) -> None:
    design, network = member.design, member.network
    assert network is not None
    _equal("a design's window", design.window, network.window)
    _equal("a design's head", design.head, network.architecture.outputs)
    check_int("a design's window", design.window, 1, model.periods.reach)
    check_int("a design's lag", design.lag, int(design.unit == "change"), design.window)
    check_choice("a design's inputs", design.inputs, (0, model.features.count))
    _equal("a network's roles", network.roles, ("target", *["future"] * design.inputs))
    if not 0 <= design.by_level <= 1:
        raise InputError(f"a design's by_level must lie in [0, 1], got {design.by_level}")
    if member.effort and labels != []:  # a job keeps the models of its series elsewhere
        copies = member.effort.copies * (1 if labels is None else len(labels))
        _equal("the number of a member's models", len(network), copies)


def _check_calibration(calibration: Calibration, h: int) -> None:
    errors, strata = calibration.errors, calibration.strata
    _equal("the shape of a path of errors", errors.shape[1:], (h,))
    if min(calibration.factors.values(), default=1) <= 0:
        raise InputError("the factors of the errors must be positive")
    if strata is not None:
        _equal("the shape of the strata", strata.shape, errors.shape[:1])
        if not np.isin(strata, range(STRATA)).all():
            raise InputError(f"the strata must be whole numbers below {STRATA}")


def _equal(name: str, value: object, expected: object) -> None:
    if value != expected:
        raise InputError(f"{name} must be {expected}, got {value}")
