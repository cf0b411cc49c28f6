"""Trains the networks among some members, on the newest values of some series."""

from dataclasses import replace

import numpy as np

from tsengine.data.arrays import Ints
from tsengine.engine import stack
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.models.members import Member, Neural
from tsengine.forecast.preprocess.history import History
from tsengine.progress import ProgressCallback, subtask

_VALUES_WANTED = 100_000  # where series are few, older values make up this many
_VALUES_OF_ONE = 1000  # for a series' own model


def recent_values(model: FittedModel, series: int) -> int:
    """How many of each series' newest values are learnt from."""
    wanted = _VALUES_OF_ONE if model.settings.per_series else _VALUES_WANTED // series
    return max(10 * model.periods.h, wanted)


def train_members(
    members: list[Member],
    model: FittedModel,
    history: History,
    series: Ints,
    ends: Ints,
    progress: ProgressCallback,
) -> list[Member]:
    """On the values of `series` before `ends`."""
    learners = [
        n for n, member in enumerate(members) if isinstance(member, Neural) and member.effort
    ]
    trained = list(members)
    for turn, number in enumerate(learners):
        member, listener = members[number], subtask(progress, turn, 1, len(learners))
        assert isinstance(member, Neural)
        trained[number] = _train(member, number, model, history, series, ends, listener)
    return trained


def _train(
    member: Neural,
    number: int,
    model: FittedModel,
    history: History,
    series: Ints,
    ends: Ints,
    progress: ProgressCallback,
) -> Neural:
    recent = min(recent_values(model, len(series)), int(history.lengths(series, ends).max()))
    width = max(member.design.window + recent, model.periods.reach)
    per_series = model.settings.per_series
    seeds = history.panel.seeds[series] if per_series else np.zeros(1, np.int64)
    seeds = (seeds * 31 + model.settings.seed) * 31 + number
    if not per_series:
        context = model.context(history, series, ends, width)
        return member.trained(context, model.periods, seeds, False, progress)
    parts = [
        member.trained(
            context,
            model.periods,
            seeds[rows],
            True,
            subtask(progress, rows.start, len(context), len(series)),
        ).network
        for rows, context in model.contexts(history, series, ends, width)
    ]
    return replace(member, network=stack(part for part in parts if part is not None))
