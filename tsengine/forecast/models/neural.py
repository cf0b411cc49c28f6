"""An ensemble member that is a network: its training run and its forecast on the engine."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from tsengine.data.arrays import Floats, Ints
from tsengine.engine import Network, rollout, train
from tsengine.engine.transfers import CPU
from tsengine.forecast.models.network_config import NetworkConfig, TrainConfig
from tsengine.forecast.preprocess.context import Context
from tsengine.forecast.preprocess.transforms import TargetTransform
from tsengine.forecast.settings import USER_NETWORK
from tsengine.forecast.window_lengths import Periods
from tsengine.progress import ProgressCallback


@dataclass(frozen=True, eq=False)
class NeuralMember:
    """With a network per series, row `i * copies + c` of the weights is copy c for series i."""

    config: NetworkConfig
    train_config: TrainConfig | None  # None if it is never trained
    network: Network  # before training, a built-in one only gives the architecture
    device: torch.device = CPU  # where it runs; its weights stay on the host

    @property
    def name(self) -> str:
        return self.config.kind

    @property
    def pretrained(self) -> bool:
        """Whether the user trained it, so that it works in the data's own units."""
        return self.config.scaling == "none"

    @property
    def copies(self) -> int:
        return self.train_config.copies if self.train_config else len(self.network)

    def train(
        self,
        context: Context,
        periods: Periods,
        seeds: Ints,
        per_series: bool,
        progress: ProgressCallback,
    ) -> Network:
        """`seeds` holds one number, or with `per_series` one for each row."""
        config, training, copies = self.config, self.train_config, self.copies
        assert training is not None
        model_seeds = torch.from_numpy(seeds[:, None] * 1021 + np.arange(copies)).flatten()
        initial = self._initial_network(model_seeds)
        series, lengths = self._training_series(context, periods, initial.weights.dtype)
        if per_series and copies > 1:
            series, lengths = series.repeat(copies, 1), lengths.repeat(copies)
        model_index = torch.arange(len(initial)).view(-1, copies).T.flatten()
        fit = train(
            initial,
            series,
            offsets=torch.nn.functional.pad(lengths.cumsum(0), (1, 0)),
            model_index=model_index if per_series else None,
            ensemble=not per_series,
            seed=model_seeds,
            steps=training.steps,
            batch_size=training.batch_size,
            unroll=config.unroll,
            loss="mae" if config.point == "median" else "mse",
            lr=training.lr,
            schedule="one_cycle",
            clip=1.0,
            progress=progress,
            warn=False,  # divergence shows in a series' status
            device=self.device,
        )
        return fit.network.requires_grad_(False)

    def forecast(self, context: Context, periods: Periods, label_index: Ints | None) -> Floats:
        """[R, h]. `label_index` picks each row's own networks, if there are some per series."""
        copies, h = self.copies, periods.h
        transform = TargetTransform(self.config, context, periods)
        history, future = self.rollout_inputs(transform.values(self.config.window), context, h)
        total = np.zeros((len(context), h))
        run = partial(rollout, state="window", future=future, device=self.device)
        for copy in range(copies):
            network = self._each_copy[copy] if label_index is None else self.network
            index = None if label_index is None else torch.from_numpy(label_index * copies + copy)
            total += run(network, history, h, model_index=index)[..., 0].numpy()
        return transform.invert(total / copies)

    def rollout_inputs(
        self, values: Floats, context: Context, h: int
    ) -> tuple[Tensor, Tensor | None]:
        """From `values` [R, window]: the history [R, window, 1 + F], and the inputs after it."""
        window = self.config.window
        history = torch.from_numpy(values)[..., None]
        if not self.pretrained:  # values in the data's own units may need float64
            history = history.to(self.network.weights)
        if not self.config.inputs:
            return history, None
        ahead = h + self.network.future_steps  # after a trailing gap, the last pass may end past h
        inputs = self._inputs(context, context.width - window, ahead).to(history)
        return torch.cat([history, inputs[:, :window]], dim=2), inputs[:, window:]

    @cached_property
    def _each_copy(self) -> list[Network]:
        return [self.network[copy] for copy in range(self.copies)]

    def _initial_network(self, seeds: Tensor) -> Network:
        if self.config.kind != USER_NETWORK:
            return self.config.initialize(seeds)
        if self.pretrained:
            return self.network[torch.arange(len(seeds)) % len(self.network)]
        return self.network[0].repeat(len(seeds), seed=seeds)

    def _inputs(self, context: Context, first: int, after: int) -> Tensor:
        """[R, L - first + after, F]. A built-in network's window of known inputs is shifted, so
        that it ends with the steps that it forecasts."""
        lead = 0 if self.config.kind == USER_NETWORK else self.config.outputs
        steps, past = np.arange(first, context.width + after), context.past_channels
        inputs = context.inputs.take(steps + lead, axis=1, mode="clip")
        inputs[..., past] = context.inputs[..., past].take(steps, axis=1, mode="clip")
        return torch.from_numpy(inputs)

    def _training_series(
        self, context: Context, periods: Periods, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        """Flat values [time, channels], and each series' length.

        Padding fills a short row's first windows, but is never a target. NaN after its end lets
        the last origins train on the steps that they do have.
        """
        config = self.config
        values = TargetTransform(config, context, periods).values()
        missing = context.unpadded & ~context.observed
        values[missing if context.closed is None else missing & ~context.closed] = np.nan
        after = (config.unroll or config.outputs) - 1
        padded = np.pad(values, ((0, 0), (0, after)), constant_values=np.nan)
        series = torch.from_numpy(padded).to(dtype)[..., None]
        if config.inputs:
            series = torch.cat([series, self._inputs(context, 0, after).to(dtype)], dim=2)
        warm_up = np.minimum(min(config.window, max(config.lag, 3)), (context.lengths + 1) // 2)
        first = context.width - context.lengths + warm_up - config.window
        kept = torch.from_numpy(np.arange(series.shape[1]) >= first[:, None])
        return series[kept], kept.sum(1)
