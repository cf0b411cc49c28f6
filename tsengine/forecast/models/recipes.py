"""Which members a model has. One recipe serves all data: it looks only at sizes and the season."""

import math
from dataclasses import dataclass, replace

from tsengine.engine import Network
from tsengine.forecast.models.members import Classical, Member, Neural, Periods, TrainConfig
from tsengine.forecast.models.network_config import NetworkConfig
from tsengine.forecast.settings import USER_NETWORK, ForecasterSettings, Point

#: Seasons that are a day of hours or minutes, whose weeks matter too.
_DAYS = (24, 48, 96)
_LONGEST_WINDOW = 768
_LONGEST_HEAD = 96
_FEWEST_EXAMPLES = 40  # for a network to be worth trying beside the classical methods
_WEIGHT_STEPS = (
    6e7  # steps times the weights that an example meets, in one training run: about a second
)

# The classical methods, with their shares.
_FOR_OTHERS = {"theta": 0.58, "damped": 0.2, "smoothing": 0.1}
_FOR_OTHERS |= {"seasonal_naive": 0.08, "drift": 0.02, "growth": 0.02}
_FOR_SPARSE = {"level": 0.5, "recent_mean": 0.2, "smoothing": 0.2, "seasonal_mean": 0.1}


@dataclass(frozen=True)
class DataProfile:
    settings: ForecasterSettings
    periods: Periods
    window: int
    sparse: bool  # the series are intermittent
    examples: int  # about how many values a model can learn from
    inputs: int
    given: Network | None

    @property
    def point(self) -> Point:
        return self.settings.point or ("mean" if self.sparse else "median")


def usual_window(settings: ForecasterSettings, season: int, length: int) -> int:
    """Whole seasons that span two horizons, for series of a typical `length`."""
    if settings.window:
        return settings.window
    if settings.per_series:
        wanted = max(season, 7)
    elif season in _DAYS and length >= 3 * 7 * season:
        wanted = 7 * season
    else:
        wanted = max(2 * settings.h, 12, season * (3 if season <= 24 else 1))
    return max(4, min(math.ceil(wanted / season) * season, length, _LONGEST_WINDOW))


def reach_for(settings: ForecasterSettings, season: int, window: int, known: int) -> int:
    """Enough history for the longest window, for a row's statistics, and to meet a rare input."""
    least = 400 if known else 100 if settings.model == "auto" else 64
    if settings.model != "auto":
        return max(window, 3 * season, least)
    seasons = min(8 * season, max(3 * season, 1000))
    return max(2 * window, seasons, min(6 * settings.h, 1000), least)


def candidates(case: DataProfile) -> list[tuple[Member, float]]:
    """The members, each with the weight that it has before any evidence."""
    settings = case.settings
    if not settings.learns:
        return [(Classical(settings.model), 1.0)]
    if settings.model == USER_NETWORK:
        return [(_given(case), 1.0)]
    if settings.model != "auto":
        return [(_neural(case, _plain(case, settings.model), settings.members or 1), 1.0)]

    methods = _FOR_SPARSE if case.sparse else _FOR_OTHERS
    designs = _varied(case) if case.examples >= _FEWEST_EXAMPLES else []
    trust = 0.65 * case.examples / (case.examples + 500) if designs else 0
    copies = settings.members or (1 if settings.per_series else 2)
    networks = [(_neural(case, design, copies), trust / len(designs)) for design in designs]
    return [*networks, *((Classical(name), (1 - trust) * share) for name, share in methods.items())]


def _plain(case: DataProfile, body: str) -> NetworkConfig:
    """One step at a time if inputs change from step to step, or data are few; else all at once."""
    alone, recurrent = case.settings.per_series, body in ("rnn", "gru", "lstm")
    head = 1 if alone or case.inputs else min(case.periods.h, _LONGEST_HEAD)
    units = (8 if recurrent else 16) if alone else (32 if recurrent else 64)
    lag = case.periods.lag if case.periods.lag <= case.window else 1
    design = NetworkConfig(
        body, case.window, head, units, 1 if alone else 2, lag, case.point, case.inputs
    )
    return replace(design, lag=0, unit="spread") if case.sparse else design


def _varied(case: DataProfile) -> list[NetworkConfig]:
    """Networks that err in different ways, so that their average errs less."""
    plain, window, season = _plain(case, "mlp"), case.window, case.periods.season
    if case.settings.per_series:
        return [plain, _plain(case, "linear")]
    direct = replace(plain, head=min(case.periods.h, _LONGEST_HEAD), inputs=0)
    short, long = max(3, window // 2), min(2 * window, _LONGEST_WINDOW)
    if case.settings.window:
        short = long = window
    if case.sparse:
        return [plain, replace(direct, window=short), replace(direct, window=long)]

    log = case.point == "median"  # a mean of logarithms is not the logarithm of a mean
    stepwise = replace(plain, head=1, log=log, by_level=0.5)
    adjusted = replace(direct, lag=1, adjust=True, by_level=0.5)
    designs = [
        replace(direct, by_level=0.5),
        replace(direct, log=log, by_level=0.5, depth=3, lag=season if season <= window else 1),
        replace(adjusted, log=log, depth=3),
        stepwise,
        replace(adjusted, window=short),
        replace(direct, window=long, log=log, by_level=1.0),
    ]
    if case.inputs:
        designs[0] = replace(plain, body="linear")
        designs[4] = replace(
            plain, window=max(min(window, 4), plain.lag), unroll=min(case.periods.h, 4)
        )
    return designs


def _neural(case: DataProfile, design: NetworkConfig, copies: int) -> Neural:
    return Neural(design, _effort(case, design.build(), design.unroll or 1, copies))


def _effort(case: DataProfile, network: Network, passes: int, copies: int) -> TrainConfig:
    """About 30 epochs, within bounds. A series' own model must not depend on the others."""
    if case.settings.per_series:
        return TrainConfig(copies, case.settings.steps or 200, 32, 1e-2)
    batch = 256 if case.examples >= 2048 else 64
    stages = network.architecture.chain.stages
    work = sum(
        stage.output.steps * block.size for stage in stages for block in stage.parameters.values()
    )
    most = min(2000, max(300, _WEIGHT_STEPS / (passes * max(1, work))))
    steps = int(min(max(30 * case.examples / batch, 200), most))
    return TrainConfig(copies, case.settings.steps or steps, batch, 6e-3)


def _given(case: DataProfile) -> Neural:
    network, settings = case.given, case.settings
    assert network is not None
    head, fresh = network.architecture.outputs, network.untrained
    unit = "spread" if fresh else "none"
    design = NetworkConfig(
        USER_NETWORK, network.window, head, point=case.point, inputs=case.inputs, unit=unit
    )  # type: ignore[arg-type]
    effort = _effort(case, network, 1, settings.members or len(network))
    if fresh:
        return Neural(design, effort, network)
    return Neural(design, replace(effort, lr=1e-3) if settings.retrain else None, network)
