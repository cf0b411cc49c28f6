"""Trains an ensemble's networks: which values they see, and which seeds they get."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tsengine.data.arrays import Ints
from tsengine.engine import Network, stack
from tsengine.forecast.ensemble.ensemble import Member
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.models.neural import NeuralMember
from tsengine.forecast.preprocess.context_builder import History
from tsengine.progress import ProgressCallback, subtask

_GLOBAL_VALUES = 100_000  # with few series, a global network reads further back to get this many
_PER_SERIES_VALUES = 1000


def training_length(model: FittedModel, series: int) -> int:
    """How many of each series' latest values are trained on, with this many series."""
    wanted = _PER_SERIES_VALUES if model.settings.per_series else _GLOBAL_VALUES // series
    return max(10 * model.periods.h, wanted)


def train_members(
    members: Sequence[Member],
    model: FittedModel,
    history: History,
    series: Ints,
    ends: Ints,
    progress: ProgressCallback,
) -> list[Member]:
    """The members, with their networks trained on the values of `series` before `ends`."""
    periods, per_series = model.periods, model.settings.per_series
    length = min(training_length(model, len(series)), int(history.lengths(series, ends).max()))
    seeds = history.panel.seeds[series] if per_series else np.zeros(1, np.int64)
    seeds = (seeds * 31 + model.settings.seed) * 31

    def train(member: NeuralMember, seeds: Ints, task: ProgressCallback) -> Network:
        width = max(member.config.window + length, periods.context_length)
        if not per_series:
            context = model.context(history, series, ends, width)
            return member.train(context, periods, seeds, False, task)
        batches = []
        for rows, context in model.contexts(history, series, ends, width):
            part = subtask(task, rows.start, len(context), len(series))
            batches.append(member.train(context, periods, seeds[rows], True, part))
        return stack(batches)

    result = list(members)
    neural = {n: m for n, m in enumerate(members) if isinstance(m, NeuralMember) and m.train_config}
    for done, (number, member) in enumerate(neural.items()):
        network = train(member, seeds + number, subtask(progress, done, 1, len(neural)))
        result[number] = replace(member, network=network)
    return result
