"""The members of an ensemble: classical methods, and networks on the engine."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from tsengine.data.arrays import Floats, Ints
from tsengine.engine import Network, rollout, train
from tsengine.forecast.models import classical
from tsengine.forecast.models.network_config import NetworkConfig
from tsengine.forecast.preprocess.context import Context
from tsengine.forecast.preprocess.transforms import Units
from tsengine.forecast.settings import USER_NETWORK
from tsengine.progress import ProgressCallback


@dataclass(frozen=True)
class Periods:
    """What all the members of a forecaster share."""

    h: int
    season: int
    lag: int  # the season if the series follow it, or else one
    reach: int  # how much history a forecast reads


@dataclass(frozen=True)
class Classical:
    name: str

    def forecast(self, context: Context, periods: Periods, owners: Ints | None) -> Floats:
        return classical.METHODS[self.name](context, periods.h, periods.season)


@dataclass(frozen=True)
class TrainConfig:
    copies: int  # independently started, whose forecasts are averaged
    steps: int
    batch_size: int
    lr: float


@dataclass(frozen=True, eq=False)
class Neural:
    """Per series, the copies of each series' model lie side by side in `network`."""

    design: NetworkConfig
    effort: TrainConfig | None  # None if it is never trained
    network: Network | None = None  # before training, only the user's own

    @property
    def name(self) -> str:
        return self.design.body

    def trained(
        self,
        context: Context,
        periods: Periods,
        seeds: Ints,
        per_series: bool,
        progress: ProgressCallback,
    ) -> "Neural":
        """`seeds` holds one number, or one for each series."""
        design, effort = self.design, self.effort
        if effort is None:
            return self
        model_seeds = torch.from_numpy(seeds[:, None] * 1021 + np.arange(effort.copies)).flatten()
        start = self._start(model_seeds)
        series, lengths = _training_series(design, context, periods, start.weights.dtype)
        if per_series and effort.copies > 1:
            series, lengths = series.repeat(effort.copies, 1), lengths.repeat(effort.copies)
        owners = torch.arange(len(start)).view(-1, effort.copies).T.flatten()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # the guard reports these by series
            fit = train(
                start,
                series,
                offsets=torch.nn.functional.pad(lengths.cumsum(0), (1, 0)),
                model_index=owners if per_series else None,
                ensemble=not per_series,
                seed=model_seeds,
                steps=effort.steps,
                batch_size=effort.batch_size,
                unroll=design.unroll,
                loss="mae" if design.point == "median" else "mse",
                lr=effort.lr,
                schedule="one_cycle",
                clip=1.0,
                progress=progress,
            )
        return replace(self, network=fit.network.requires_grad_(False))

    def _start(self, seeds: Tensor) -> Network:
        if self.network is None or self.design.body != USER_NETWORK:
            fleet = self.design.build().repeat(len(seeds), seed=seeds)
            self.design.zero_head(fleet)
            return fleet
        if self.design.unit == "none":  # trained already, so it goes on from there
            return self.network[torch.arange(len(seeds)) % len(self.network)]
        return self.network[0].repeat(len(seeds), seed=seeds)

    def forecast(self, context: Context, periods: Periods, owners: Ints | None) -> Floats:
        """`owners` gives each row's place among the series that have models."""
        design, network = self.design, self.network
        assert network is not None
        units = Units(design, context, periods.season, periods.reach)
        values = units.values(design.window)
        history = torch.from_numpy(values).to(network.weights.dtype)[..., None]
        future = None
        if design.inputs:
            inputs = _inputs(design, context, periods.h).to(history.dtype)[
                :, -design.window - periods.h :
            ]
            past, future = inputs.tensor_split([design.window], dim=1)
            history = torch.cat([history, past], dim=2)

        copies = self.effort.copies if self.effort else len(network)
        total = np.zeros((len(context), periods.h))
        for copy in range(copies):
            models, index = (
                (network[copy], None)
                if owners is None
                else (network, torch.from_numpy(owners * copies + copy))
            )
            with torch.no_grad():
                ahead = rollout(
                    models, history, periods.h, state="window", model_index=index, future=future
                )
            total += ahead[..., 0].numpy()
        return units.restore(total / copies)


Member = Classical | Neural


def _inputs(design: NetworkConfig, context: Context, after: int) -> Tensor:
    """[R, L + after, F]. Our own networks get them early, to see the steps that they forecast."""
    lead = 0 if design.body == USER_NETWORK else design.head
    steps = np.minimum(lead + np.arange(context.width + after), context.inputs.shape[1] - 1)
    return torch.from_numpy(context.inputs[:, steps])


def _training_series(
    design: NetworkConfig, context: Context, periods: Periods, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """Flat values [time, channels], and each series' length.

    Padding fills a short row's first windows, but is never a target. Missing values after its end
    let the last origins train on the steps that they do have.
    """
    values = Units(design, context, periods.season, periods.reach).values()
    values[context.inside & ~context.observed] = np.nan
    after = (design.unroll or design.head) - 1
    padded = np.pad(values, ((0, 0), (0, after)), constant_values=np.nan)
    series = torch.from_numpy(padded).to(dtype)[..., None]
    if design.inputs:
        series = torch.cat([series, _inputs(design, context, after).to(dtype)], dim=2)
    known_first = np.minimum(min(design.window, max(design.lag, 3)), (context.lengths + 1) // 2)
    first = context.width - context.lengths + known_first - design.window
    kept = torch.from_numpy(np.arange(series.shape[1]) >= first[:, None])
    return series[kept], kept.sum(1)
