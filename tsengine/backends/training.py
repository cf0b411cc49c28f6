"""What a backend is given to train, and what it gives back."""

import json
import math
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, lru_cache
from numbers import Real
from typing import Literal, NamedTuple, get_args

from torch import Tensor

from tsengine.errors import InputError
from tsengine.layers import Chain
from tsengine.layers.limits import MAX_WINDOW, check_choice, check_int

Loss = Literal["mse", "mae", "huber", "pinball", "cross_entropy"]
Optimizer = Literal["adam", "adamw", "sgd"]
Schedule = Literal["constant", "cosine", "one_cycle"]

MAX_BUDGET = 2**31 - 1
_PERIODS_OF_STEPS = 100


@dataclass(frozen=True)
class TrainOptions:
    """The settings of `tsengine.train`, which gives their meaning."""

    epochs: int | None = None
    steps: int | None = None
    batch_size: int | None = 128
    shuffle: bool | Literal["once"] = True
    unroll: int | None = None
    loss: Loss = "mse"
    delta: float = 1.0
    quantile: float = 0.5
    reduction: Literal["mean", "sum"] = "mean"
    optimizer: Optimizer = "adam"
    lr: float = 1e-3
    schedule: Schedule = "constant"
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    momentum: float = 0.0
    weight_decay: float = 0.0
    clip: float | None = None
    patience: int | None = None

    def __post_init__(self) -> None:
        if (self.epochs is None) == (self.steps is None):
            raise InputError("give the budget as epochs= or as steps=, and not both")
        for name in ("epochs", "steps", "batch_size", "patience", "unroll"):
            if (value := getattr(self, name)) is not None:
                most = MAX_WINDOW if name == "unroll" else MAX_BUDGET
                self._settle(name, check_int(name, value, 1, most))
        check_choice("shuffle", self.shuffle, (True, False, "once"))
        self._settle("shuffle", "once" if self.shuffle == "once" else bool(self.shuffle))
        check_choice("loss", self.loss, get_args(Loss))
        check_choice("reduction", self.reduction, ("mean", "sum"))
        check_choice("optimizer", self.optimizer, get_args(Optimizer))
        check_choice("schedule", self.schedule, get_args(Schedule))

        for name in ("lr", "eps", "weight_decay"):
            self._settle(name, _number(name, getattr(self, name), "[0, inf)"))
        self._settle("delta", _number("delta", self.delta, "(0, inf]"))
        self._settle("quantile", _number("quantile", self.quantile, "(0, 1)"))
        self._settle("momentum", _number("momentum", self.momentum, "[0, 1)"))
        if self.clip is not None:
            self._settle("clip", _number("clip", self.clip, "(0, inf]"))
        if not isinstance(self.betas, tuple | list) or len(self.betas) != 2:
            raise TypeError(f"betas must be a pair of numbers, got {self.betas!r}")
        self._settle("betas", tuple(_number("betas", beta, "[0, 1)") for beta in self.betas))
        self._refuse_idle_settings()

    def _settle(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def _refuse_idle_settings(self) -> None:
        for name, applies, condition in (
            ("delta", self.loss == "huber", "loss='huber'"),
            ("quantile", self.loss == "pinball", "loss='pinball'"),
            ("momentum", self.optimizer == "sgd", "optimizer='sgd'"),
            ("betas", self.optimizer != "sgd", "Adam"),
            ("eps", self.optimizer != "sgd", "Adam"),
            ("unroll", self.loss != "cross_entropy", "forecasts of values, not of classes"),
        ):
            if not applies and getattr(self, name) != getattr(TrainOptions, name):
                raise InputError(f"{name}= applies only to {condition}")

    @property
    def steps_per_period(self) -> int | None:
        """A period ends with a point on the loss curves. None means that it is an epoch."""
        return self.steps and -(-self.steps // _PERIODS_OF_STEPS)

    @property
    def periods(self) -> int:
        return self.epochs or -(-(self.steps or 0) // (self.steps_per_period or 1))

    def to_json(self) -> str:
        return json.dumps(vars(self))


@lru_cache(maxsize=256)
def parse_recipe(text: str) -> TrainOptions:
    try:
        return TrainOptions(**json.loads(text))
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise InputError(f"not a training recipe: {error}") from error


def _number(name: str, value: object, interval: str) -> float:
    """`value` as a float, if it lies in an interval written like "[0, 1)"."""
    if isinstance(value, bool) or not isinstance(value, (float, Real)):  # the first is quicker
        raise TypeError(f"{name} must be a number, got {value!r}")
    least, most = _ends(interval)
    if not least <= (number := float(value)) <= most:
        raise InputError(f"{name} must lie in {interval}, got {value}")
    return number


@cache
def _ends(interval: str) -> tuple[float, float]:
    """The least and the greatest float in it."""
    low, high = map(float, interval[1:-1].split(","))
    return (
        math.nextafter(low, high) if interval[0] == "(" else low,
        math.nextafter(high, low) if interval[-1] == ")" else high,
    )


@dataclass(slots=True)
class Training:
    """One training job for M models. Example r is `inputs[r]` with `targets[r]`.

    For series both are overlapping views, so windows are read in place. A span is a run of
    consecutive examples, and a model's examples are those of its spans, in order.
    """

    chain: Chain  # with `unroll`, one step of a rollout
    known: tuple[int, ...]  # the known-future channels
    recipe: TrainOptions
    weights: Tensor  # [M, parameters], the start
    inputs: Tensor  # [R, steps, C]: the window, then the steps that an unrolled one slides over
    targets: Tensor  # [R, output steps, values], or a class for each step; NaN is missing
    first_rows: Tensor  # [S]: the example at which each span starts
    counts_before: Tensor  # [S + 1]: the examples in all the spans before each
    training_spans: Tensor  # [M, 2]: a model's first span, and one past its last
    validation_spans: Tensor  # [M, 2], likewise
    seeds: Tensor  # [M], which shuffle

    def examples_in(self, spans: Tensor) -> Tensor:
        return self.counts_before[spans[:, 1]] - self.counts_before[spans[:, 0]]


class TrainStatus(IntEnum):
    TRAINED = 0
    STOPPED = 1  # early, for lack of progress on its validation examples
    DIVERGED = 2
    NO_DATA = 3


class Trained(NamedTuple):
    """A curve is NaN in a period that had no target, or that its model did not reach."""

    weights: Tensor  # [M, parameters]
    losses: Tensor  # [M, periods]
    validation_losses: Tensor  # [M, periods]
    status: Tensor  # [M], int64
