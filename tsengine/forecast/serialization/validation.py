"""Checks that the parts of a loaded model agree with each other. Messages use the saved keys."""

import math

import numpy as np
from msgspec.structs import replace

from tsengine.data import Grid
from tsengine.data.time.frequency import DAY
from tsengine.errors import InputError, check_choice, check_int
from tsengine.forecast.ensemble.ensemble import Ensemble
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.intervals.spread import KNOT_LEVELS
from tsengine.forecast.models.classical import METHODS, ClassicalMember
from tsengine.forecast.models.neural import NeuralMember
from tsengine.forecast.models.tabular import TabularMember
from tsengine.forecast.models.tabular_features import Layout, step_features
from tsengine.forecast.preprocess.context import Context, Effects
from tsengine.forecast.preprocess.events import Events
from tsengine.forecast.preprocess.timeline import Timeline
from tsengine.forecast.settings import MAX_SEASON
from tsengine.layers.limits import MAX_WINDOW

_MAX_CALENDAR_STEP = 10**7  # business days or months: more than any timestamp can span


def check_consistent(model: FittedModel) -> None:
    periods, features, grid = model.periods, model.features, model.grid
    season = periods.season
    _check_grid(grid)
    _equal("scope.h", periods.h, model.settings.h)
    check_int("scope.season", season, 1, max(MAX_SEASON, grid.season or 1))
    check_choice("scope.lag", periods.lag, (1, season))
    check_int("scope.reach", periods.context_length, season + 1, 3 * max(MAX_WINDOW, season))
    check_int("whole_window", model.pretrained_window, 0, periods.context_length)

    statics = len(features.static) + len(features.categories)
    calendar = grid.calendar([0]).shape[-1] if model.settings.calendar else 0
    _check_inputs(model)
    _check_decomposition(model)
    _equal("the number of static columns", statics, len(model.table.static))
    _equal("the number of calendar channels", features.calendar, calendar)
    for ensemble in model.ensembles:
        _check_ensemble(ensemble, model)


def _check_grid(grid: Grid) -> None:
    by_calendar = grid.unit in ("business", "month")
    check_int("grid.step", grid.step, 1, _MAX_CALENDAR_STEP if by_calendar else None)
    check_int("grid.phase", grid.phase, 0, grid.step - 1)
    check_int("grid.clock", grid.clock, 0, DAY - 1)
    check_int("grid.day", grid.day, 1, 31)
    try:
        grid.stamps([0])
    except (KeyError, ValueError, OSError, IndexError) as error:
        raise InputError(f"the grid's timezone {grid.timezone!r} is unknown") from error


def _check_inputs(model: FittedModel) -> None:
    features, table = model.features, model.table
    categorical = [n for n, name in enumerate(table.input_cols) if name in table.categorical]
    _equal("the categorical inputs", sorted(features.input_codes), categorical)
    known, every = (features.channels(len(names)) for names in (table.inputs, table.input_cols))
    _equal(
        "the number of inputs", len(features.inputs), every + len(Events.of(model.settings).names)
    )
    _equal("the number of past inputs", features.past, every - known)
    check_choice("the number of inputs' ranges", len(features.ranges), (0, len(features.inputs)))


def _check_decomposition(model: FittedModel) -> None:
    decomposition, known = model.decomposition, model.features.known
    check_int("decomposition.history_length", decomposition.history_length, 0, 8 * MAX_SEASON)
    for number, _ in decomposition.closing_flags:
        check_int("a closing flag's input", number, 0, known - 1)
    for period in decomposition.closing_periods:
        check_int("a closing period", period, 1, model.history_length)
    if decomposition.typical_year and not model.grid.steps_per_week:
        raise InputError(f"a typical year does not fit the grid ({model.grid.description})")
    if decomposition.local_time:
        _equal("the unit of a grid in local time", model.grid.unit, "elapsed")
    for regression in filter(None, decomposition.regressions):
        _equal("the number of a regression's terms", len(regression.terms), known)
        check_int("a regression's lag", regression.lag, 1, model.periods.context_length - 1)
    for cycle in decomposition.cycles:
        check_int("a cycle's period", int(cycle.period), 1, model.history_length)
        if model.grid.unit == "integer":
            _equal("a cycle's alignment", cycle.alignment, "steps")


def _check_ensemble(ensemble: Ensemble, model: FittedModel) -> None:
    weights, labels, calibration = ensemble.weights, ensemble.labels, ensemble.calibration
    _equal("the number of ensemble weights", len(weights), len(ensemble.members))
    if not math.isclose(sum(weights), 1, rel_tol=1e-6):
        raise InputError(f"the ensemble weights must sum to one, got {weights}")
    if labels is not None:
        _equal("the number of distinct labels", len(set(labels)), len(labels))
    for member in ensemble.members:
        if isinstance(member, ClassicalMember):
            check_choice("a member's method", member.name, METHODS)
        elif isinstance(member, NeuralMember):
            _check_neural(member, labels, model)
        else:
            _check_tabular(member, 1, model)
    if ensemble.quantiles:
        _check_tabular(ensemble.quantiles, len(KNOT_LEVELS), model)
    _equal("the shape of a row of errors", calibration.errors.shape[1:], (model.periods.h,))
    if calibration.strata is not None:
        _equal("the shape of the strata", calibration.strata.shape, calibration.errors.shape[:1])


def _check_neural(member: NeuralMember, labels: list[str] | None, model: FittedModel) -> None:
    config, network = member.config, member.network
    _equal("design.window", config.window, network.window)
    _equal("design.head", config.outputs, network.architecture.outputs)
    check_int("design.window", config.window, 1, model.periods.context_length)
    check_int("design.lag", config.lag, int(config.scaling == "change"), config.window)
    check_choice("design.inputs", config.inputs, (0, model.features.count))
    _equal("a network's roles", network.roles, ("target", *["future"] * config.inputs))
    if member.train_config and labels != []:  # a job keeps its per-series weights elsewhere
        models = member.copies * (1 if labels is None else len(labels))
        _equal("the number of a member's models", len(network), models)


def _check_tabular(member: TabularMember, outputs: int, model: FittedModel) -> None:
    layout, periods, features = member.layout, model.periods, model.features
    assert member.network is not None
    _equal("a tabular network's outputs", member.network.architecture.outputs, outputs)
    _equal("a layout's horizon and inputs", layout[:3], (periods.h, features.known, features.past))
    check_int("a layout's week", layout.week, 0, periods.context_length - periods.season)
    _equal("a tabular network's features", member.network.window, _feature_count(model, layout))


def _feature_count(model: FittedModel, layout: Layout) -> int:
    """Counted on one step after a row of ones."""
    periods, decomposition = replace(model.periods, h=1), model.decomposition
    width, one = periods.context_length, np.ones((1, 1))
    values, inputs = np.ones((1, width)), np.zeros((1, width + 1, model.features.count), np.float32)
    cycles = np.zeros((1, 1, len(decomposition.cycles) + decomposition.local_time))
    timeline = Timeline(model.grid, Events(), np.zeros(1, np.int64), width, 1)
    context = Context(
        values,
        values > 0,
        np.array([width]),
        inputs,
        periods.lag,
        effects=Effects(one, one, one, cycles, one, one < 0),
        dates=timeline.date_features() if model.reads_dates else None,
    )
    return int(step_features(context, periods, layout).x.shape[2])


def _equal(name: str, value: object, expected: object) -> None:
    if value != expected:
        raise InputError(f"{name} must be {expected}, got {value}")
