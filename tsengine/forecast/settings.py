"""A forecaster's model options. Those for reading its table are in `tsengine.data.Table`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

from tsengine.errors import InputError, check_choice, check_int, option
from tsengine.layers.limits import MAX_WIDTH, MAX_WINDOW
from tsengine.model_names import MODEL_NAMES

Point = Literal["median", "mean"]

USER_NETWORK = "given"  # the model name of a user's `Network`, as files store it
MAX_SEASON = 10**5
SEED_RANGE = (-(2**63), 2**63 - 1)


@dataclass(frozen=True)
class ForecasterSettings:
    """`tsengine.Forecaster` describes the fields."""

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
        check_integers(self, required=True, h=(1, 10_000), seed=SEED_RANGE)
        check_integers(self, members=(1, 256), season_length=(1, MAX_SEASON))
        longest = MAX_WIDTH if self.model == "nbeats" else MAX_WINDOW  # a backcast is a dense layer
        check_integers(self, window=(1, longest), steps=(1, 10**9))
        for name in ("per_series", "calendar", "allow_negative", "retrain"):
            check_choice(option(name), getattr(self, name), (True, False))
            object.__setattr__(self, name, bool(getattr(self, name)))
        check_choice(option("point"), self.point, (*get_args(Point), None))
        if self.model == USER_NETWORK:
            model, unused = "a network of your own", ["window", "calendar"]
        else:
            check_choice(option("model"), self.model, MODEL_NAMES)
            model, unused = option("model", self.model), ["retrain"]
        if self.is_baseline:
            unused += ["members", "window", "steps", "calendar", "point", "per_series"]
        for name in unused:
            if getattr(self, name):
                raise InputError(f"{option(name)} does not apply to {model}")

    @property
    def is_baseline(self) -> bool:
        return self.model in ("naive", "seasonal_naive")

    def check_unchanged(self, h: int | None, given: Iterable[str]) -> None:
        """For a fitted model: refuses another `h`, and those `given` options that its fit fixed."""
        advice = "leave that out, or fit a new model"
        if h not in (None, self.h):
            raise InputError(f"the model was fitted for {option('h', self.h)}, not {h}: {advice}")
        fixed = {"inputs", "static", "freq", *vars(self)} - {"model"}
        if refused := ", ".join(option(name) for name in given if name in fixed):
            raise InputError(f"the model is fitted already, so {refused} cannot apply: {advice}")


def check_integers(
    options: object, required: bool = False, **ranges: tuple[int, int | None]
) -> None:
    """Checks these fields of a frozen dataclass against (min, max), and makes them Python ints."""
    for name, (low, high) in ranges.items():
        if (value := getattr(options, name)) is not None or required:
            object.__setattr__(options, name, check_int(option(name), value, low, high))
