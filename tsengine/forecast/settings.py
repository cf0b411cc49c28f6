"""What a user may choose about a forecaster, other than how its table is read."""

from dataclasses import dataclass
from typing import Literal, get_args

from tsengine.errors import InputError, option
from tsengine.layers.limits import MAX_WINDOW, check_choice, check_int
from tsengine.model_names import MODEL_NAMES

Point = Literal["median", "mean"]

USER_NETWORK = "given"  # stands for a model that is the user's own network
MAX_HORIZON = 10_000
MAX_MEMBERS = 256


@dataclass(frozen=True)
class ForecasterSettings:
    """`tsengine.Forecaster` gives the meaning of each."""

    h: int
    model: str = "auto"
    per_series: bool = False
    members: int | None = None
    season_length: int | None = None
    window: int | None = None
    steps: int | None = None
    calendar: bool = False
    point: Point | None = None
    allow_negative: bool = False
    retrain: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        self._whole("h", 1, MAX_HORIZON)
        self._whole("seed", -(2**63), 2**63 - 1)
        limits = {
            "members": MAX_MEMBERS,
            "season_length": 10**5,
            "window": MAX_WINDOW,
            "steps": 10**9,
        }
        for name, most in limits.items():
            if getattr(self, name) is not None:
                self._whole(name, 1, most)
        for name in ("per_series", "calendar", "allow_negative", "retrain"):
            check_choice(option(name), getattr(self, name), (True, False))
            object.__setattr__(self, name, bool(getattr(self, name)))
        check_choice(option("point"), self.point, (*get_args(Point), None))
        if self.model != USER_NETWORK:
            check_choice(option("model"), self.model, MODEL_NAMES)
        self._refuse_idle_settings()

    def _whole(self, name: str, low: int, high: int) -> None:
        object.__setattr__(self, name, check_int(option(name), getattr(self, name), low, high))

    def _refuse_idle_settings(self) -> None:
        idle = ["window", "calendar"] if self.model == USER_NETWORK else ["retrain"]
        if not self.learns:
            idle += ["members", "window", "steps", "calendar", "point", "per_series"]
        for name in idle:
            if getattr(self, name):
                model = (
                    "a network of your own"
                    if self.model == USER_NETWORK
                    else option("model", self.model)
                )
                raise InputError(f"{option(name)} does not apply to {model}")

    @property
    def learns(self) -> bool:
        return self.model not in ("naive", "seasonal_naive")
