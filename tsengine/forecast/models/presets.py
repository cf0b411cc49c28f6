"""The members that each `model=` stands for. A preset looks only at sizes and the season."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from msgspec.structs import replace

from tsengine.backends.passes.prune import prune
from tsengine.engine import Network
from tsengine.engine.transfers import CPU
from tsengine.forecast.ensemble.ensemble import Member
from tsengine.forecast.models.classical import ClassicalMember
from tsengine.forecast.models.network_config import NetworkConfig, TrainConfig
from tsengine.forecast.models.neural import NeuralMember
from tsengine.forecast.models.tabular import Output, TabularMember
from tsengine.forecast.models.tabular_features import Layout
from tsengine.forecast.settings import USER_NETWORK, ForecasterSettings, Point
from tsengine.forecast.window_lengths import MAX_DEFAULT_WINDOW, Periods
from tsengine.layers import Graph

_MAX_OUTPUTS = 96
MIN_EXAMPLES = 40  # for networks to join the classical methods
_TABULAR_SHARES = 0.33, 0.6  # of the networks' prior weight: on plain history, and with inputs
_TRAINING_BUDGET = 6e7  # steps times multiply-adds per example, in one run: about a second
_TCN_BUDGET = 3e8  # on a long window it does ten times an MLP's work, and needs as many steps

# The classical methods, with their prior weights.
_PRIORS = {"theta": 0.5, "damped": 0.18, "log_smoothing": 0.2}
_PRIORS |= {"seasonal_naive": 0.08, "drift": 0.02, "growth": 0.02}
_INTERMITTENT_PRIORS = {"level": 0.5, "recent_mean": 0.2, "smoothing": 0.2, "seasonal_mean": 0.1}


@dataclass(frozen=True)
class DataProfile:
    settings: ForecasterSettings
    periods: Periods
    window: int
    inputs: int  # channels beside the target
    network: Network | None  # the user's own
    intermittent: bool = False
    examples: int = 0  # about how many values a network can train on
    device: torch.device = CPU
    layout: Layout | None = None  # if there are to be tabular networks
    targets: int = 0  # the distinct values among their examples

    @property
    def point(self) -> Point:
        return self.settings.point or ("mean" if self.intermittent else "median")


def candidates(profile: DataProfile) -> list[tuple[Member, float]]:
    """The members, each with its prior weight."""
    settings = profile.settings
    if settings.is_baseline:
        return [(ClassicalMember(settings.method), 1.0)]
    if profile.network is not None:
        return [(_user_member(profile, profile.network), 1.0)]
    if settings.model != "auto":
        config = _base_config(profile, settings.model)
        return [(_neural_member(profile, config, settings.members or 1), 1.0)]

    priors = _INTERMITTENT_PRIORS if profile.intermittent else _PRIORS
    configs = _auto_configs(profile) if profile.examples >= MIN_EXAMPLES else []
    share = 0.75 / (1 + (150 / profile.examples) ** 2) if configs else 0  # of the networks
    copies = settings.members or (1 if settings.per_series else 2)
    tabular = None if profile.intermittent else tabular_member(profile, profile.point)
    own = _TABULAR_SHARES[profile.inputs > 0] if tabular else 0
    each = share * (1 - own) / max(1, len(configs))
    members: list[tuple[Member, float]] = [
        (_neural_member(profile, x, copies), each) for x in configs
    ]
    members += [(tabular, share * own)] if tabular else []
    return [*members, *((ClassicalMember(name), (1 - share) * p) for name, p in priors.items())]


def tabular_member(profile: DataProfile, output: Output) -> TabularMember | None:
    if profile.layout is None:
        return None
    steps = profile.settings.steps or int(np.clip(10 * np.sqrt(profile.targets), 200, 4000))
    copies = profile.settings.members or 2
    training = TrainConfig(copies, steps, 256, 6e-3)
    return TabularMember(output, profile.layout, training, device=profile.device)


def _base_config(profile: DataProfile, kind: str) -> NetworkConfig:
    """Recursive if each series has its own network; otherwise direct."""
    local, recurrent = profile.settings.per_series, kind in ("rnn", "gru", "lstm")
    outputs = 1 if local else min(profile.periods.h, _MAX_OUTPUTS)
    if profile.inputs:  # the window must hold the inputs of all the steps that one pass gives
        outputs = min(outputs, profile.window)
    units = (8 if recurrent else 16) if local else (32 if recurrent else 64)
    window, depth = profile.window, 1 if local else 2
    lag = profile.periods.lag if profile.periods.lag <= window else 1
    config = NetworkConfig(kind, window, outputs, units, depth, lag, profile.point, profile.inputs)
    return replace(config, lag=0, scaling="spread") if profile.intermittent else config


def _auto_configs(profile: DataProfile) -> list[NetworkConfig]:
    """Diverse networks, so that their errors partly cancel in the average."""
    base, window, periods = _base_config(profile, "mlp"), profile.window, profile.periods
    if profile.settings.per_series:
        return [base, _base_config(profile, "linear")]
    direct = replace(base, outputs=min(periods.h, _MAX_OUTPUTS), inputs=0)
    short, long = max(3, window // 2), min(2 * window, MAX_DEFAULT_WINDOW)
    if profile.settings.window:
        short = long = window
    if profile.intermittent:
        return [base, replace(direct, window=short), replace(direct, window=long)]

    log = profile.point == "median"  # a mean of logarithms is not the logarithm of a mean
    seasonal_lag = periods.season if periods.season <= window else 1
    adjusted = replace(direct, lag=1, deseasonalize=True, level_power=0.5)
    configs = [
        replace(direct, level_power=0.5),
        replace(direct, log=log, level_power=0.5, depth=3, lag=seasonal_lag),
        replace(adjusted, log=log, depth=3),
        replace(base, outputs=1, log=log, level_power=0.5),
        replace(adjusted, window=short),
        replace(direct, window=long, log=log, level_power=1.0),
    ]
    if profile.inputs:
        configs[0] = replace(base, kind="linear")
        short = max(min(window, 4), base.lag)
        configs[4] = replace(base, window=short, outputs=1, unroll=min(periods.h, 4))
    return configs


def _neural_member(profile: DataProfile, config: NetworkConfig, copies: int) -> NeuralMember:
    network, unroll = config.build(), config.unroll or 1
    training = _train_config(profile, network, unroll, copies)
    return NeuralMember(config, training, network, profile.device)


def _user_member(profile: DataProfile, network: Network) -> NeuralMember:
    settings, outputs = profile.settings, network.architecture.outputs
    config = NetworkConfig(
        USER_NETWORK, network.window, outputs, point=profile.point, inputs=profile.inputs
    )
    training = _train_config(profile, network, 1, settings.members or len(network))
    if network.untrained:
        return NeuralMember(replace(config, scaling="spread"), training, network, profile.device)
    fine_tuning = replace(training, lr=1e-3) if settings.retrain else None
    return NeuralMember(replace(config, scaling="none"), fine_tuning, network, profile.device)


def _train_config(profile: DataProfile, network: Network, unroll: int, copies: int) -> TrainConfig:
    """About 30 epochs, within bounds. Local models get a fixed count, to stay independent."""
    if profile.settings.per_series:
        return TrainConfig(copies, profile.settings.steps or 200, 32, 1e-2)
    batch = 256 if profile.examples >= 2048 else 64
    work = _multiply_adds(network.architecture.graph)
    budget = _TCN_BUDGET if profile.settings.model == "tcn" else _TRAINING_BUDGET
    limit = min(2000, max(300, budget / (unroll * max(1, work))))
    steps = int(min(max(30 * profile.examples / batch, 200), limit))
    return TrainConfig(copies, profile.settings.steps or steps, batch, 6e-3)


@lru_cache(maxsize=256)
def _multiply_adds(graph: Graph) -> int:
    return prune(graph).multiply_adds
