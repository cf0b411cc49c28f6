"""A network that is asked about each step ahead by itself, from a row of features."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray

from tsengine import layers
from tsengine.data.arrays import Bools, Floats, Ints
from tsengine.engine import Network, rollout, train
from tsengine.engine.transfers import CPU
from tsengine.forecast.intervals.spread import KNOT_LEVELS, KNOT_SCORES
from tsengine.forecast.models.network_config import TrainConfig
from tsengine.forecast.models.tabular_features import Layout, step_features
from tsengine.forecast.preprocess.context import Context
from tsengine.forecast.window_lengths import Periods
from tsengine.progress import ProgressCallback, silent

Output = Literal["median", "mean", "quantiles"]

_DECAY_PREFERENCE = 0.004
_UNITS = 64
#: AdamW's. A few years of one series bear far less freedom than many.
_WEIGHT_DECAYS = (0.25, 1.0, 4.0, 16.0)


class Examples(NamedTuple):
    x: NDArray[np.float32]  # [E, F]
    y: NDArray[np.float32]  # [E]
    slots: Ints  # [E]: where each target lies in the panel's values

    def take(self, rows: Bools) -> "Examples":
        return Examples(self.x[rows], self.y[rows], self.slots[rows])


@dataclass(frozen=True, eq=False)
class TabularMember:
    output: Output
    layout: Layout
    train_config: TrainConfig
    network: Network | None = None  # until it is trained
    device: torch.device = CPU

    name = "tabular"

    def tuned(self, earlier: Examples, later: Examples) -> Self:
        """With the weight decay under which the `earlier` examples best forecast the `later`."""
        if not len(earlier.y) or not len(later.y):
            return self._with(weight_decay=_WEIGHT_DECAYS[-1])

        def loss(decay: float) -> float:
            trial, seed = self._with(copies=1, weight_decay=decay), np.zeros(1, int)
            errors = later.y[:, None] - trial.trained(earlier, seed, silent)._run(later.x)
            slopes = {"quantiles": KNOT_LEVELS - (errors < 0) * 1.0, "mean": errors}
            losses = errors * slopes.get(self.output, np.sign(errors))
            return float(np.nan_to_num(losses.mean(), nan=np.inf))

        # The later examples share their dates and so their luck: less decay must clearly win.
        best = min(_WEIGHT_DECAYS, key=lambda decay: loss(decay) * decay**-_DECAY_PREFERENCE)
        return self._with(weight_decay=best)

    def trained(self, examples: Examples, seed: Ints, progress: ProgressCallback) -> Self:
        config, quantiles = self.train_config, self.output == "quantiles"
        seeds = torch.from_numpy(seed * 1021 + np.arange(config.copies))
        network = self.initialize(examples.x, seeds)
        if len(examples.y):
            y = torch.from_numpy(examples.y)[:, None].expand(-1, network.architecture.outputs)
            network = train(
                network,
                (torch.from_numpy(examples.x)[..., None], y.contiguous()),
                ensemble=True,
                seed=seeds,
                steps=config.steps,
                batch_size=config.batch_size,
                loss="pinball" if quantiles else "mae" if self.output == "median" else "mse",
                quantile=KNOT_LEVELS if quantiles else 0.5,
                optimizer="adamw",
                weight_decay=config.weight_decay,
                lr=config.lr,
                schedule="one_cycle",
                clip=1.0,
                progress=progress,
                warn=False,  # divergence shows in a series' status
                device=self.device,
            ).network
        return replace(self, network=network.requires_grad_(False))

    def initialize(self, x: NDArray[np.float32], seeds: torch.Tensor) -> Network:
        """It starts as the anchor, or as a normal distribution around it. It extrapolates no
        feature beyond its range in `x`."""
        count = len(KNOT_LEVELS) if self.output == "quantiles" else 1
        body = [
            layers.Flatten(),
            layers.Constant(x.min(axis=0, initial=0).tolist()),
            layers.Elementwise("clamp_min", inputs=[-2, -1]),
            layers.Constant(x.max(axis=0, initial=0).tolist()),
            layers.Elementwise("clamp_max", inputs=[-2, -1], name="x"),
            *[layers.Dense(_UNITS, "relu")] * 2,
            layers.Concatenate(inputs=["x", -1], name="all"),
        ]
        exponential = layers.Clamp(-9.0, 6.0), layers.Activate("exp")
        if self.layout.sale_size:  # demand is positive, and may be very near to zero
            body += [layers.Dense(count, name="centre"), *exponential]
        else:
            body.append(layers.Dense(1, name="centre"))
        if count > 1 and not self.layout.sale_size:  # a width may span magnitudes too
            body += [
                layers.Dense(1, inputs="all", name="width"),
                *exponential,
                layers.Dense(count, inputs="all", name="shape"),
                layers.Constant(KNOT_SCORES.tolist()),
                layers.Add(inputs=[-2, -1]),
                layers.Multiply(inputs=[-4, -1]),
                layers.Add(inputs=["centre", -1]),
            ]
        network = Network(x.shape[1], body).repeat(len(seeds), seed=seeds)
        for name in {"centre", "width", "shape"} & {layer.name for layer in body}:
            for block in network.layer_weights(name).values():
                block.zero_()
        return network

    def forecast(self, context: Context, periods: Periods, label_index: Ints | None) -> Floats:
        outputs, anchor, unit = self.outputs(context, periods)
        return anchor + unit * outputs[..., 0]

    def outputs(
        self, context: Context, periods: Periods
    ) -> tuple[NDArray[np.float32], Floats, Floats]:
        """The mean of the copies' outputs [R, h, Q], with their anchor and unit."""
        x, anchor, unit = context.cached(step_features, periods, self.layout)
        return self._run(x.reshape(-1, x.shape[2])).reshape(*anchor.shape, -1), anchor, unit

    def _with(self, **changes: float) -> Self:
        return replace(self, train_config=msgspec.structs.replace(self.train_config, **changes))

    def _run(self, x: NDArray[np.float32]) -> NDArray[np.float32]:
        assert self.network is not None
        count = self.network.architecture.outputs
        by_copy = rollout(self.network, x, count, ensemble=True, device=self.device)
        return np.asarray(by_copy.mean(axis=1))
