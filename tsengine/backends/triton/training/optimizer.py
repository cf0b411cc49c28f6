"""An optimiser's step on one model, with the arithmetic of `reference/optimizer.py`."""

from typing import NamedTuple

import triton.language as tl

from tsengine.backends.triton.activations import divide, sqrt_rn
from tsengine.backends.triton.language import Constant, constant, device, no_unroll, store_synced


class OptimizerArgs(NamedTuple):
    """Each option is a float64."""

    lr: tl.tensor
    first_beta: tl.tensor  # or SGD's momentum
    second_beta: tl.tensor
    eps: tl.tensor
    weight_decay: tl.tensor
    clip: tl.tensor  # infinity for none
    mean: tl.tensor  # the moments, each [models, parameters]
    square: tl.tensor
    powers: tl.tensor  # [models, 2], float64: each beta to the number of steps taken


@device
def is_finite(x: tl.tensor) -> tl.tensor:
    return tl.abs(x) < float("inf")


@device
def _anneal(start: tl.constexpr, end: tl.constexpr, progress: tl.tensor) -> tl.tensor:
    return end + (start - end) / 2 * (tl.cos(3.141592653589793 * progress) + 1)


@constant
class Optimizer(Constant):
    name: str
    schedule: str
    fixed: int  # the leading parameters, which are not trained
    parameters: int
    block: int  # how many it takes at once

    @device
    def lr_factor(self, step: tl.tensor, total: tl.tensor) -> tl.tensor:
        step, total = tl.cast(step, tl.float64), total.to(tl.float64)
        if self.schedule == "constant":
            factor = tl.full((), 1, tl.float64)
        elif self.schedule == "cosine":
            factor = _anneal(1.0, 0.0, step / total)
        else:
            peak = 0.3 * total - 1
            falling = _anneal(1.0, 1 / 25e4, (step - peak) / (total - 1 - peak))
            factor = tl.where(step <= peak, _anneal(1 / 25, 1.0, step / peak), falling)
        return factor

    @device
    def norm_and_finite(self, row: tl.tensor) -> tl.tuple:
        """The norm of a row's trainable parameters in float64, and whether they are all finite."""
        squares = tl.full((self.block,), 0, tl.float64)
        non_finite = tl.full((self.block,), 0, tl.int32)
        for first in range(0, no_unroll(self.parameters, self.block), self.block):
            indices = first + tl.arange(0, self.block)
            trainable = (indices >= self.fixed) & (indices < self.parameters)
            values = tl.load(row + indices, trainable, 0.0).to(tl.float64)
            squares = squares + values * values
            non_finite = tl.where(is_finite(values), non_finite, 1)
        return tl.sqrt(tl.sum(squares, 0)), tl.max(non_finite, 0) == 0

    @device
    def fill(self, row: tl.tensor, source: tl.tensor) -> None:
        """Copies a row of parameters, or without a `source` clears it."""
        for first in range(0, no_unroll(self.parameters, self.block), self.block):
            indices = first + tl.arange(0, self.block)
            inside = indices < self.parameters
            if source is None:
                store_synced(row + indices, tl.full((self.block,), 0, row.dtype.element_ty), inside)
            else:
                store_synced(row + indices, tl.load(source + indices, inside), inside)

    @device
    def step(
        self,
        args: OptimizerArgs,
        model: tl.tensor,
        weights: tl.tensor,
        gradients: tl.tensor,
        norm: tl.tensor,
        count: tl.tensor,
        lr: tl.tensor,
    ) -> None:
        """`gradients`, whose norm is given, are to be divided by `count`."""
        dtype: tl.constexpr = weights.dtype.element_ty
        norm = norm / count + 1e-6
        scale = (tl.where(args.clip < norm, args.clip / norm, 1.0) / count).to(dtype)
        decay_factor = (1 - lr * args.weight_decay).to(dtype)
        correction = lr
        if self.name != "sgd":
            first_power = _next_power(args.powers + 2 * model, args.first_beta)
            second_power = _next_power(args.powers + 2 * model + 1, args.second_beta)
            lr, correction = lr / (1 - first_power), tl.sqrt(1 - second_power)

        for first in range(self.fixed, no_unroll(self.parameters, self.block), self.block):
            indices = first + tl.arange(0, self.block)
            inside, own = indices < self.parameters, model * self.parameters + indices
            weight = tl.load(weights + indices, inside, 0.0)
            gradient = tl.load(gradients + indices, inside, 0.0) * scale
            if self.name == "adamw":
                weight *= decay_factor
            else:
                gradient += args.weight_decay.to(dtype) * weight
            mean = tl.load(args.mean + own, inside, 0.0)
            if self.name == "sgd":
                mean = args.first_beta.to(dtype) * mean + gradient
                weight -= lr.to(dtype) * mean
            else:
                mean += (1 - args.first_beta).to(dtype) * (gradient - mean)
                square = args.second_beta.to(dtype) * tl.load(args.square + own, inside, 0.0)
                square += (1 - args.second_beta).to(dtype) * gradient * gradient
                denominator = divide(sqrt_rn(square), correction.to(dtype)) + args.eps.to(dtype)
                weight -= divide(lr.to(dtype) * mean, denominator)
                store_synced(args.square + own, square, inside)
            store_synced(args.mean + own, mean, inside)
            store_synced(weights + indices, weight, inside)


@device
def _next_power(pointer: tl.tensor, beta: tl.tensor) -> tl.tensor:
    power = tl.load(pointer) * beta
    store_synced(pointer, power, None)
    return power
