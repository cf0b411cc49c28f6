"""What a job is to give for each series."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np

from tsengine.data.arrays import Ints
from tsengine.errors import InputError, option
from tsengine.layers.limits import check_int

_MOST_PATHS = 1 << 20


@dataclass(frozen=True)
class JobRequest:
    """`tsengine.jobs.rollout` gives the meaning of each."""

    levels: list[float]
    quantiles: list[float]
    paths: int | None
    noise: float | None
    n_windows: int | None
    step_size: int | None
    seed: int
    save_models: bool

    def __post_init__(self) -> None:
        for name, most in {"paths": _MOST_PATHS, "n_windows": 10**5, "step_size": 2**40}.items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, check_int(option(name), value, 1, most))
        object.__setattr__(self, "seed", check_int(option("seed"), self.seed, -(2**63), 2**63 - 1))
        if self.noise is not None and not 0 <= self.noise < math.inf:
            raise InputError(f"{option('noise')} is a standard deviation, not {self.noise!r}")
        if not self.quantiles and (self.paths or self.noise is not None):
            raise InputError(
                f"{option('paths')} and {option('noise')} serve {option('quantiles')}, as in"
                f" {option('quantiles', 0.9)}"
            )
        if self.step_size and not self.n_windows:
            raise InputError(
                f"{option('step_size')} sets a backtest's cutoffs apart: pass"
                f" {option('n_windows')} too"
            )
        if self.save_models and self.n_windows:
            raise InputError(
                f"a backtest's models miss the newest values: leave out {option('save_models')}"
            )

    @property
    def path_count(self) -> int:
        return self.paths or 100

    @property
    def is_calibrated(self) -> bool:
        """Whether it asks for something that is made from the model's past errors."""
        return bool(self.levels or (self.quantiles and self.noise is None))

    @property
    def quantile_names(self) -> list[str]:
        shares = (np.format_float_positional(100 * q, 10, trim="-") for q in self.quantiles)
        return [f"forecast-q-{share}" for share in shares]

    def steps_back(self, h: int) -> Ints:
        """How far each origin lies before its series' end, oldest first."""
        if not self.n_windows:
            return np.zeros(1, np.int64)
        return h + (self.step_size or h) * np.arange(self.n_windows)[::-1]


def as_quantiles(quantiles: float | Sequence[float] | None) -> list[float]:
    given = np.ravel(np.array([] if quantiles is None else quantiles, object))
    for one in given:
        if isinstance(one, bool) or not isinstance(one, Real) or not 0 <= float(one) <= 1:
            raise InputError(
                f"{option('quantiles')} takes shares from 0 to 1, such as 0.9; got {one!r}"
            )
    return sorted({float(one) for one in given})
