"""The options, arguments and result of a training call."""

import json
import math
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache, lru_cache, partial
from numbers import Real
from typing import Any, Literal, NamedTuple, Self, get_args

import torch
from torch import Tensor

from tsengine.errors import InputError, check_choice, check_int
from tsengine.layers import Graph
from tsengine.layers.limits import MAX_WINDOW

Loss = Literal["mse", "mae", "huber", "pinball", "cross_entropy"]
Optimizer = Literal["adam", "adamw", "sgd"]
Schedule = Literal["constant", "cosine", "one_cycle"]

MAX_STEPS = 2**31 - 1
_PERIODS_OF_STEPS = 100  # the points on a loss curve, if the budget is in steps


@dataclass(frozen=True)
class TrainOptions:
    """The options of `tsengine.train`, which gives their meaning. C++ reads them by name."""

    epochs: int | None = None
    steps: int | None = None
    batch_size: int | None = 128
    shuffle: bool | Literal["once"] = True
    unroll: int | None = None
    loss: Loss = "mse"
    delta: float = 1.0
    quantile: float | tuple[float, ...] = 0.5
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
            raise InputError("pass exactly one of epochs= and steps=")
        for name in ("epochs", "steps", "batch_size", "patience", "unroll"):
            if (value := getattr(self, name)) is not None:
                high = MAX_WINDOW if name == "unroll" else MAX_STEPS
                self._set(name, check_int(name, value, 1, high))
        check_choice("shuffle", self.shuffle, (True, False, "once"))
        self._set("shuffle", "once" if self.shuffle == "once" else bool(self.shuffle))
        check_choice("loss", self.loss, get_args(Loss))
        check_choice("reduction", self.reduction, ("mean", "sum"))
        check_choice("optimizer", self.optimizer, get_args(Optimizer))
        check_choice("schedule", self.schedule, get_args(Schedule))

        for name in ("lr", "eps", "weight_decay"):
            self._set(name, _number(name, getattr(self, name), "[0, inf)"))
        self._set("delta", _number("delta", self.delta, "(0, inf]"))
        self._set("quantile", _levels(self.quantile))
        self._set("momentum", _number("momentum", self.momentum, "[0, 1)"))
        if self.clip is not None:
            self._set("clip", _number("clip", self.clip, "(0, inf]"))
        if not isinstance(self.betas, tuple | list) or len(self.betas) != 2:
            raise TypeError(f"betas must be a pair of numbers, got {self.betas!r}")
        self._set("betas", tuple(_number("betas", beta, "[0, 1)") for beta in self.betas))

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
        if self.unroll and isinstance(self.quantile, tuple):
            raise InputError("unroll= feeds back one forecast, so quantile= must be one number")

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    @property
    def quantiles(self) -> tuple[float, ...]:
        """One level for all the outputs, or one for each output of a step."""
        return self.quantile if isinstance(self.quantile, tuple) else (self.quantile,)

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
def parse_options(text: str) -> TrainOptions:
    try:
        return TrainOptions(**json.loads(text))
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise InputError(f"not valid training options: {error}") from error


def _levels(quantile: Any) -> float | tuple[float, ...]:
    quantile = quantile.tolist() if hasattr(quantile, "tolist") else quantile
    if isinstance(quantile, tuple | list):
        return tuple(_number("quantile", level, "(0, 1)") for level in quantile)
    return _number("quantile", quantile, "(0, 1)")


def _number(name: str, value: object, interval: str) -> float:
    """`value` as a float, if it lies in an interval written like "[0, 1)"."""
    if isinstance(value, bool) or not isinstance(value, (float, Real)):  # the first is quicker
        raise TypeError(f"{name} must be a number, got {value!r}")
    low, high = _ends(interval)
    if not low <= (number := float(value)) <= high:
        raise InputError(f"{name} must lie in {interval}, got {value}")
    return number


@cache
def _ends(interval: str) -> tuple[float, float]:
    """The smallest and the largest float in the interval."""
    low, high = map(float, interval[1:-1].split(","))
    return (
        math.nextafter(low, high) if interval[0] == "(" else low,
        math.nextafter(high, low) if interval[-1] == ")" else high,
    )


@dataclass(slots=True)
class TrainCall:
    """The train op's arguments, for M models. Example r is `inputs[r]` with `targets[r]`.

    For series both are overlapping views, so windows are read in place. A span is a run of
    consecutive examples, and a model's examples are those of its spans, in order.
    """

    inputs: Tensor  # [R, steps, C]: the graph's input, then the steps that it slides over
    targets: Tensor  # [R, output steps, values], or a class for each step; NaN is missing
    weights: Tensor  # [M, parameters], the initial ones
    spec: str  # the architecture as JSON
    options_json: str
    first_rows: Tensor  # [S]: the example at which each span starts
    counts_before: Tensor  # [S + 1]: the examples in all the spans before each
    training_spans: Tensor  # [M, 2]: a model's first span, and one past its last
    validation_spans: Tensor  # [M, 2], likewise
    seeds: Tensor  # [M], for shuffling
    local: bool = False  # the models are from a fleet, even if there is only one here

    # The checks fill these in.
    graph: Graph = field(init=False)  # with `unroll`, one step of a rollout
    options: TrainOptions = field(init=False)

    @property
    def shared(self) -> bool:
        """Whether it has one model, which no other call need match to the bit."""
        return len(self.weights) == 1 and not self.local

    def examples_in(self, spans: Tensor) -> Tensor:
        return self.counts_before[spans[:, 1]] - self.counts_before[spans[:, 0]]

    def batch_size(self) -> int:
        """Needs data: the largest batch of any model."""
        longest = max(1, int(self.examples_in(self.training_spans).max()))
        return min(self.options.batch_size or longest, longest)

    def step_counts(self, batch: int) -> tuple[Tensor, Tensor]:
        """Each model's steps in a period, and in all."""
        options, examples = self.options, self.examples_in(self.training_spans)
        if options.steps and options.steps_per_period:
            ones = torch.ones_like(examples)
            return ones * options.steps_per_period, ones * options.steps
        per_epoch = ((examples + batch - 1) // batch).clamp(min=1)
        return per_epoch, per_epoch * options.periods

    def empty_result(self) -> "TrainResult":
        new_empty, curve = self.weights.new_empty, (self.weights.shape[0], self.options.periods)
        weights, status = new_empty(*self.weights.shape), self.seeds.new_empty(curve[0])
        return TrainResult(weights, new_empty(*curve), new_empty(*curve), status)


class TrainStatus(IntEnum):
    TRAINED = 0
    STOPPED = 1  # early, as its validation loss no longer fell
    DIVERGED = 2
    NO_DATA = 3


class TrainResult(NamedTuple):
    """A curve is NaN in a period that had no target, or that its model did not reach."""

    weights: Tensor  # [M, parameters]
    losses: Tensor  # [M, periods]
    validation_losses: Tensor  # [M, periods]
    status: Tensor  # [M], int64


class TrainState(NamedTuple):
    """What the reference and Triton loops update in place. Each has a row for each model."""

    status: Tensor
    loss_sum: Tensor  # in this period
    target_count: Tensor  # in this period
    targets_seen: Tensor  # in all periods
    losses: Tensor
    validation_losses: Tensor
    best_weights: Tensor
    best_loss: Tensor
    bad_periods: Tensor  # since the best one

    @classmethod
    def initial(cls, call: TrainCall) -> Self:
        new_full, (models, parameters) = call.weights.new_full, call.weights.shape
        each = partial(new_full, (models,), dtype=torch.float64)
        return cls(
            status=each(TrainStatus.TRAINED, dtype=torch.int64),
            loss_sum=each(0),
            target_count=each(0),
            targets_seen=each(0),
            losses=new_full((models, call.options.periods), math.nan),
            validation_losses=new_full((models, call.options.periods), math.nan),
            best_weights=new_full((models, parameters), math.nan),
            best_loss=each(math.inf),
            bad_periods=each(0, dtype=torch.int64),
        )

    def result(self, weights: Tensor, fixed: int) -> TrainResult:
        """A model that diverged gets its best weights, which without validation are NaN."""
        diverged = self.status == TrainStatus.DIVERGED
        status = self.status.masked_fill((self.targets_seen == 0) & ~diverged, TrainStatus.NO_DATA)
        use_best = self.best_loss.isfinite() | diverged
        weights[:, fixed:] = torch.where(use_best[:, None], self.best_weights, weights)[:, fixed:]
        return TrainResult(weights, self.losses, self.validation_losses, status)
