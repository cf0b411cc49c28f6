"""Trains an ensemble's networks: which values they see, and which seeds they get."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Self

import numpy as np

from tsengine.data.arrays import Bools, Ints
from tsengine.engine import Network, stack
from tsengine.forecast.ensemble.ensemble import Member
from tsengine.forecast.models.classical import ClassicalMember
from tsengine.forecast.models.neural import NeuralMember
from tsengine.forecast.models.tabular import Examples, TabularMember
from tsengine.forecast.models.tabular_features import Layout, step_features, typical_sale
from tsengine.forecast.preprocess.context_builder import History
from tsengine.forecast.preprocess.pipeline import Pipeline
from tsengine.forecast.status import Status
from tsengine.forecast.window_lengths import steps_per_week
from tsengine.progress import ProgressCallback, silent, subtask

_GLOBAL_VALUES = 100_000  # with few series, a global network reads further back to get this many
_PER_SERIES_VALUES = 1000
# For the tabular networks:
_EXAMPLES = 200_000
_EXAMPLE_VALUES = 10_000_000  # in the contexts of their origins
_MIN_ORIGINS = 200
_LEADS = 24  # the most steps of one origin that are examples
_MIN_YEARLY_SERIES = 8
_MAX_TARGET = 30.0


def training_length(model: Pipeline, series: int) -> int:
    """How many of each series' latest values are trained on, with this many series."""
    wanted = _PER_SERIES_VALUES if model.settings.per_series else _GLOBAL_VALUES // series
    return max(10 * model.periods.h, wanted)


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The values of `series` before `ends`."""

    model: Pipeline
    history: History
    series: Ints
    ends: Ints
    examples: Examples | None = None  # for the tabular networks
    layout: Layout | None = None

    def before(self, ends: Ints, kept: Bools) -> Self:
        """With earlier `ends`. Window networks get only the series that are `kept`."""
        examples = self.examples and self._split(ends)[0]
        return replace(self, series=self.series[kept], ends=ends[kept], examples=examples)

    def tuned(self, member: TabularMember) -> TabularMember:
        """On the last quarter of the examples of each series."""
        spans = self.history.lengths(self.series, self.ends).clip(max=self._reach)
        return member.tuned(*self._split(self.ends - spans // 4))

    def trained(
        self, member: TabularMember, number: int = 0, progress: ProgressCallback = silent
    ) -> TabularMember:
        assert self.examples is not None
        return member.trained(self.examples, self.seeds + number, progress)

    @property
    def seeds(self) -> Ints:
        """One, or with a network for each series one for each."""
        settings, panel = self.model.settings, self.history.panel
        seeds = panel.seeds[self.series] if settings.per_series else np.zeros(1, np.int64)
        return (seeds * 31 + settings.seed) * 31

    def with_examples(self, intermittent: bool) -> Self:
        """From a sample of origins. Each is preprocessed by itself, just as in a forecast."""
        model, history, periods = self.model, self.history, self.model.periods
        layout, h = self._layout(intermittent), periods.h
        affordable = min(_EXAMPLE_VALUES // model.row_size(), _EXAMPLES // min(h, _LEADS))
        least, seed = max(periods.lag + 2, 6), model.settings.seed
        series, origins = history.sample_origins(
            self.series, self.ends, self._reach, max(_MIN_ORIGINS, affordable), least, seed
        )
        generator, parts = np.random.default_rng(0), []
        for rows, context in model.contexts(history, series, origins, periods.context_length):
            at = series[rows], origins[rows]
            x, anchor, unit = step_features(context, periods, layout)
            y = (context.remove_effects(history.actuals(*at, h)) - anchor) / unit
            targets = y.clip(-_MAX_TARGET, _MAX_TARGET).astype(np.float32)
            status, sparse = model.initial_status(context)
            valid = sparse & (status != Status.SHORT) if intermittent else status == Status.OK
            used = valid[:, None] & ~np.isnan(y) & (generator.random(y.shape) * h < _LEADS)
            slots = history.flat_index(*at)[:, None] + np.arange(h)
            parts.append(Examples(x, targets, slots).take(used))
        if not parts:
            return self
        examples = Examples(*map(np.concatenate, zip(*parts, strict=True)))
        return replace(self, examples=examples, layout=layout)

    @property
    def _reach(self) -> int:
        return max(training_length(self.model, len(self.series)), self.model.history_length)

    def _layout(self, intermittent: bool) -> Layout:
        model, periods, size = self.model, self.model.periods, 0.0
        if intermittent:
            context = self.history.context(self.series, self.ends, model.history_length)
            size = typical_sale(context) or 1.0
        usual = steps_per_week(model.grid, periods.season) or 0
        week = min(model.settings.seasons[1:], default=usual)
        week *= periods.season < week < periods.context_length - periods.season
        # With few series or years, the time of year would only tell a network which example it is.
        years = [cycle.period for cycle in model.decomposition.cycles if cycle.name == "year"]
        long = self.history.lengths(self.series, self.ends) > 2 * min(years, default=np.inf)
        yearly = bool(long.sum() >= _MIN_YEARLY_SERIES)
        return Layout(periods.h, model.features.known, model.features.past, week, size, yearly)

    def _split(self, ends: Ints) -> tuple[Examples, Examples]:
        """The examples whose targets lie before `ends`, and the others."""
        assert self.examples is not None
        slots = self.examples.slots
        owners = np.searchsorted(self.history.panel.offsets[self.series], slots, "right") - 1
        early = slots < self.history.flat_index(self.series, ends)[owners]
        return self.examples.take(early), self.examples.take(~early)


def train_members(
    members: Sequence[Member], data: TrainingSet, progress: ProgressCallback
) -> list[Member]:
    """The members, with their networks trained."""
    model, history, series, ends = data.model, data.history, data.series, data.ends
    periods, per_series = model.periods, model.settings.per_series
    length = min(training_length(model, len(series)), int(history.lengths(series, ends).max()))
    context = lru_cache(maxsize=1)(partial(model.context, history, series, ends))

    def train(member: NeuralMember, seeds: Ints, task: ProgressCallback) -> Network:
        width = max(member.config.window + length, periods.context_length)
        if not per_series:
            return member.train(context(width), periods, seeds, False, task)
        batches = []
        for rows, batch in model.contexts(history, series, ends, width):
            part = subtask(task, rows.start, len(batch), len(series))
            batches.append(member.train(batch, periods, seeds[rows], True, part))
        return stack(batches)

    result = list(members)
    trained = {
        n: m for n, m in enumerate(members) if not isinstance(m, ClassicalMember) and m.train_config
    }
    for done, (number, member) in enumerate(trained.items()):
        task = subtask(progress, done, 1, len(trained))
        if isinstance(member, NeuralMember):
            result[number] = replace(member, network=train(member, data.seeds + number, task))
        else:
            result[number] = data.trained(member, number, task)
    return result
