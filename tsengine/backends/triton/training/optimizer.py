"""An optimiser's step on one model, with the arithmetic of `reference/optimizer.py`."""

from typing import NamedTuple

import triton.language as tl

from tsengine.backends.triton.activations import divide, root
from tsengine.backends.triton.language import Constant, constant, device, publish, rolled


class Settings(NamedTuple):
    """Each is a float64."""

    lr: tl.tensor
    first_beta: tl.tensor  # or SGD's momentum
    second_beta: tl.tensor
    eps: tl.tensor
    weight_decay: tl.tensor
    clip: tl.tensor  # infinity for none


class Moments(NamedTuple):
    mean: tl.tensor  # [models, parameters]
    square: tl.tensor
    powers: tl.tensor  # [models, 2], float64: each beta to the number of steps taken


@device
def is_finite(x: tl.tensor) -> tl.tensor:
    return tl.abs(x) < float("inf")


@device
def _anneal(start: tl.constexpr, end: tl.constexpr, share: tl.tensor) -> tl.tensor:
    return end + (start - end) / 2 * (tl.cos(3.141592653589793 * share) + 1)


@constant
class Optimizer(Constant):
    name: str
    schedule: str
    fixed: int  # the leading parameters, which it leaves alone
    parameters: int
    block: int  # how many it takes at once

    @device
    def rate_share(self, step: tl.tensor, total: tl.tensor) -> tl.tensor:
        step, total = tl.cast(step, tl.float64), total.to(tl.float64)
        if self.schedule == "constant":
            share = tl.full((), 1, tl.float64)
        elif self.schedule == "cosine":
            share = _anneal(1.0, 0.0, step / total)
        else:
            peak = 0.3 * total - 1
            falling = _anneal(1.0, 1 / 25e4, (step - peak) / (total - 1 - peak))
            share = tl.where(step <= peak, _anneal(1 / 25, 1.0, step / peak), falling)
        return share

    @device
    def survey(self, row: tl.tensor) -> tl.tuple:
        """The norm of a row of parameters in float64, and whether they are all finite."""
        squares, faults = tl.full((self.block,), 0, tl.float64), tl.full((self.block,), 0, tl.int32)
        for first in range(0, rolled(self.parameters, self.block), self.block):
            places = first + tl.arange(0, self.block)
            values = tl.load(row + places, places < self.parameters, 0.0).to(tl.float64)
            squares, faults = squares + values * values, tl.where(is_finite(values), faults, 1)
        return tl.sqrt(tl.sum(squares, 0)), tl.max(faults, 0) == 0

    @device
    def fill(self, row: tl.tensor, source: tl.tensor) -> None:
        """Copies a row of parameters, or without a `source` clears it."""
        for first in range(0, rolled(self.parameters, self.block), self.block):
            places = first + tl.arange(0, self.block)
            inside = places < self.parameters
            if source is None:
                publish(row + places, tl.full((self.block,), 0, row.dtype.element_ty), inside)
            else:
                publish(row + places, tl.load(source + places, inside), inside)

    @device
    def step(
        self,
        settings: Settings,
        moments: Moments,
        model: tl.tensor,
        weights: tl.tensor,
        gradients: tl.tensor,
        norm: tl.tensor,
        count: tl.tensor,
        rate: tl.tensor,
    ) -> None:
        """`gradients`, whose norm is given, are to be divided by `count`."""
        dtype: tl.constexpr = weights.dtype.element_ty
        norm = norm / count + 1e-6
        scale = (tl.where(settings.clip < norm, settings.clip / norm, 1.0) / count).to(dtype)
        kept = (1 - rate * settings.weight_decay).to(dtype)
        correction = rate
        if self.name != "sgd":
            first_power = _raise(moments.powers + 2 * model, settings.first_beta)
            second_power = _raise(moments.powers + 2 * model + 1, settings.second_beta)
            rate, correction = rate / (1 - first_power), tl.sqrt(1 - second_power)

        for first in range(self.fixed, rolled(self.parameters, self.block), self.block):
            places = first + tl.arange(0, self.block)
            inside, own = places < self.parameters, model * self.parameters + places
            weight = tl.load(weights + places, inside, 0.0)
            gradient = tl.load(gradients + places, inside, 0.0) * scale
            if self.name == "adamw":
                weight *= kept
            else:
                gradient += settings.weight_decay.to(dtype) * weight
            mean = tl.load(moments.mean + own, inside, 0.0)
            if self.name == "sgd":
                mean = settings.first_beta.to(dtype) * mean + gradient
                weight -= rate.to(dtype) * mean
            else:
                mean += (1 - settings.first_beta).to(dtype) * (gradient - mean)
                square = settings.second_beta.to(dtype) * tl.load(moments.square + own, inside, 0.0)
                square += (1 - settings.second_beta).to(dtype) * gradient * gradient
                spread = divide(root(square), correction.to(dtype)) + settings.eps.to(dtype)
                weight -= divide(rate.to(dtype) * mean, spread)
                publish(moments.square + own, square, inside)
            publish(moments.mean + own, mean, inside)
            publish(weights + places, weight, inside)


@device
def _raise(pointer: tl.tensor, beta: tl.tensor) -> tl.tensor:
    power = tl.load(pointer) * beta
    publish(pointer, power, None)
    return power
