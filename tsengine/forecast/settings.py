"""A forecaster's model options. Those for reading its table are in `tsengine.data.Table`."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args

from tsengine.data.table_options import COVARIATE_OPTIONS, parse_time_option
from tsengine.errors import InputError, check_choice, check_int, option
from tsengine.forecast.event_table import Event, as_events
from tsengine.forecast.public_holidays import check_region
from tsengine.layers.limits import MAX_WIDTH, MAX_WINDOW
from tsengine.model_names import CLASSICAL_METHODS, MODEL_NAMES

Point = Literal["median", "mean"]

USER_NETWORK = "given"  # the model name of a user's `Network`, as files store it
NEVER = "never"  # as `trained_until`: the network has not seen these series
HOLIDAYS = "holidays"  # the name that public holidays share, among those of events
MAX_SEASON = 10**5
_MAX_SEASONS = 8
SEED_RANGE = (-(2**63), 2**63 - 1)
_CALENDAR = ("calendar", "holidays", "events")
_NEWER = ("holidays", "events", "trained_until")  # than version 0.1.0


@dataclass(frozen=True)
class ForecasterSettings:
    """`tsengine.Forecaster` describes the fields."""

    h: int
    model: str = "auto"
    per_series: bool = False
    members: int | None = None
    season_length: int | tuple[int, ...] | None = None
    window: int | None = None
    steps: int | None = None
    calendar: bool | None = None
    point: Point | None = None
    allow_negative: bool = False
    retrain: bool = False
    seed: int = 0
    holidays: str | None = None
    events: tuple[Event, ...] | None = None
    trained_until: str | int | None = None

    def __post_init__(self) -> None:
        check_integers(self, required=True, h=(1, 10_000), seed=SEED_RANGE)
        check_integers(self, members=(1, 256))
        self._set("season_length", _season_length(self.season_length))
        longest = MAX_WIDTH if self.model == "nbeats" else MAX_WINDOW  # a backcast is a dense layer
        check_integers(self, window=(1, longest), steps=(1, 10**9))
        for name in ("per_series", "allow_negative", "retrain"):
            check_choice(option(name), getattr(self, name), (True, False))
            self._set(name, bool(getattr(self, name)))
        self._check_calendar()
        if self.trained_until not in (None, NEVER):
            self._set("trained_until", parse_time_option("trained_until", self.trained_until))
        check_choice(option("point"), self.point, (*get_args(Point), None))
        if self.model != USER_NETWORK:
            check_choice(option("model"), self.model, MODEL_NAMES)
        for name in unused_options(self.model):
            if (value := getattr(self, name, None)) is not None and value is not False:
                own = self.model == USER_NETWORK
                model = "a network of your own" if own else option("model", self.model)
                raise InputError(f"{option(name)} does not apply to {model}")

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def _check_calendar(self) -> None:
        check_choice(option("calendar"), self.calendar, (True, False, None))
        self._set("calendar", None if self.calendar is None else bool(self.calendar))
        self._set("holidays", None if self.holidays is None else check_region(self.holidays))
        self._set("events", as_events(self.events))
        if self.holidays and any(event.name == HOLIDAYS for event in self.events or ()):
            raise InputError(f"beside {option('holidays')}, no event may be called {HOLIDAYS!r}")

    @property
    def seasons(self) -> tuple[int, ...]:
        """The season lengths that were given. The first is the shortest, and the main one."""
        lengths = self.season_length or ()
        return lengths if isinstance(lengths, tuple) else (lengths,)

    @property
    def is_baseline(self) -> bool:
        """Whether the model is one classical method."""
        return self.model in CLASSICAL_METHODS

    @property
    def method(self) -> str:
        """A baseline's key in `classical.METHODS`."""
        return CLASSICAL_METHODS[self.model]

    def to_dict(self) -> dict[str, Any]:
        """As files store it. Newer options appear only if set, so old files keep their text."""
        fields = asdict(self).items()
        return {key: value for key, value in fields if value is not None or key not in _NEWER}

    def horizon(self, h: int | None) -> int:
        """How far a fitted model is to forecast: `h`, which is at most its own."""
        if (h := self.h if h is None else check_int(option("h"), h, 1)) > self.h:
            raise InputError(
                f"the model was fitted for {option('h', self.h)}, and cannot forecast {h:,} steps: "
                "ask for fewer, or fit a new model"
            )
        return h

    def check_unchanged(self, given: Iterable[str]) -> None:
        """For a fitted model: refuses those `given` options that its fit fixed."""
        advice = "leave that out, or fit a new model"
        fixed = {*COVARIATE_OPTIONS, "freq", *vars(self)} - {"model"}
        if refused := ", ".join(option(name) for name in given if name in fixed):
            raise InputError(f"the model is fitted already, so {refused} cannot apply: {advice}")


def unused_options(model: str) -> list[str]:
    """The options of a `Forecaster` that do not apply to this model."""
    if model == USER_NETWORK:
        return ["window", *_CALENDAR]
    of_networks = ["members", "window", "steps", *_CALENDAR, "point", "per_series"]
    classical = [*of_networks, *COVARIATE_OPTIONS] if model in CLASSICAL_METHODS else []
    return ["retrain", "trained_until", *classical]


def _season_length(given: Any) -> int | tuple[int, ...] | None:
    given = given.tolist() if hasattr(given, "tolist") else given
    listed = given if isinstance(given, list | tuple | set) else [] if given is None else [given]
    lengths = sorted({check_int(option("season_length"), one, 1, MAX_SEASON) for one in listed})
    check_int(f"the number of seasons in {option('season_length')}", len(lengths), 0, _MAX_SEASONS)
    return tuple(lengths) if len(lengths) > 1 else min(lengths, default=None)


def check_integers(
    options: object, required: bool = False, **ranges: tuple[int, int | None]
) -> None:
    """Checks these fields of a frozen dataclass against (min, max), and makes them Python ints."""
    for name, (low, high) in ranges.items():
        if (value := getattr(options, name)) is not None or required:
            object.__setattr__(options, name, check_int(option(name), value, low, high))
