"""What to forecast: interval levels, quantiles and backtest windows, and their column names."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from tsengine.data.arrays import Floats
from tsengine.errors import InputError, check_int, option
from tsengine.forecast.settings import SEED_RANGE, check_integers

Levels = float | Sequence[float] | None


@dataclass(frozen=True)
class ForecastRequest:
    """`tsengine.jobs.rollout` describes the fields. By default, just the point forecast."""

    levels: list[float] = field(default_factory=list)  # from `as_levels`
    quantiles: list[float] = field(default_factory=list)  # from `as_quantiles`
    paths: int | None = None
    noise: float | None = None
    n_windows: int | None = None
    step_size: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        check_integers(self, paths=(1, 2**20), n_windows=(1, None), step_size=(1, 2**40))
        check_integers(self, required=True, seed=SEED_RANGE)
        if self.noise is not None and not 0 <= self.noise < math.inf:
            raise InputError(f"{option('noise')} is a standard deviation, not {self.noise!r}")
        if not self.quantiles and (self.paths or self.noise is not None):
            names, example = f"{option('paths')} and {option('noise')}", option("quantiles", 0.9)
            raise InputError(f"{names} apply only to quantiles: add some, as in {example}")
        if not self.samples and {0, 1} & set(self.quantiles):
            raise InputError(
                f"{option('quantiles')} of 0 and 1 are the extremes of sample paths, which a job "
                f"draws with {option('paths')}: give fractions between them, such as 0.99"
            )
        if self.step_size and not self.n_windows:
            raise InputError(f"{option('step_size')} is for a backtest: pass {option('n_windows')}")

    @property
    def samples(self) -> bool:
        """Whether the quantiles are over sample paths, and not of the calibrated distribution."""
        return bool(self.paths or self.noise is not None)

    @property
    def widest_level(self) -> float:
        """In per cent: the level up to which the columns should be calibrated, or 0."""
        exact = [] if self.samples else self.quantiles
        return max([*self.levels, *(round(200 * abs(q - 0.5), 9) for q in exact)], default=0.0)

    @property
    def path_count(self) -> int:
        return self.paths or 100

    @property
    def needs_calibration(self) -> bool:
        """Whether a column is computed from the model's holdout errors."""
        return bool(self.levels or (self.quantiles and self.noise is None))

    @property
    def quantile_names(self) -> list[str]:
        percents = (np.format_float_positional(100 * q, 10, trim="-") for q in self.quantiles)
        return [f"forecast-q-{percent}" for percent in percents]

    @property
    def quantile_columns(self) -> dict[str, float]:
        """The quantile that each column holds. An interval's bounds are two."""
        columns = dict(zip(self.quantile_names, self.quantiles, strict=True))
        for level in self.levels:
            low, high = bound_names(level)
            columns |= {low: 0.5 - level / 200, high: 0.5 + level / 200}
        return columns

    @property
    def column_names(self) -> list[str]:
        """The forecast, the interval bounds from lowest to highest, and the quantiles."""
        pairs = [bound_names(level) for level in self.levels]
        bounds = [low for low, _ in reversed(pairs)] + [high for _, high in pairs]
        return ["forecast", *bounds, *self.quantile_names]


def bound_names(level: float) -> tuple[str, str]:
    percent = np.format_float_positional(level, trim="-")
    return f"forecast-lo-{percent}", f"forecast-hi-{percent}"


def intervals_in(columns: Mapping[str, Floats]) -> list[tuple[str, Floats, Floats]]:
    """The level, lower bound and upper bound of each interval in the columns, widest first."""
    levels = [name.removeprefix("forecast-lo-") for name in columns if "-lo-" in name]
    return [(p, columns[f"forecast-lo-{p}"], columns[f"forecast-hi-{p}"]) for p in levels]


def backtest_request(
    n_windows: int, step_size: int | None, level: Levels, quantiles: Levels
) -> ForecastRequest:
    windows = check_int(option("n_windows"), n_windows, 1)
    outputs = as_levels(level), as_quantiles(quantiles)
    return ForecastRequest(*outputs, n_windows=windows, step_size=step_size)


def as_levels(level: Levels) -> list[float]:
    expected = "percentages from 1 to below 100, such as 95"
    return _sorted_numbers("level", level, lambda x: 1 <= x < 100, expected)


def as_quantiles(quantiles: Levels) -> list[float]:
    expected = "fractions from 0 to 1, such as 0.9"
    return _sorted_numbers("quantiles", quantiles, lambda x: 0 <= x <= 1, expected)


def _sorted_numbers(
    name: str, given: Any, in_range: Callable[[float], bool], expected: str
) -> list[float]:
    given = [] if given is None else given.tolist() if hasattr(given, "tolist") else given
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for value in values:
        if isinstance(value, bool) or not isinstance(value, Real) or not in_range(float(value)):
            raise InputError(f"{option(name)} takes {expected}; got {value!r}")
    return sorted({float(value) for value in values})
