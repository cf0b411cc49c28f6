"""An optimiser's step on one model, with the arithmetic of `reference/optimizer.py`."""

from typing import NamedTuple

import triton.language as tl

from tsengine.backends.triton.activations import divide, sqrt_rn
from tsengine.backends.triton.language import Constant, constant, device, no_unroll
from tsengine.backends.triton.training.team import Team, TeamArgs

_ROWS_AT_ONCE = tl.constexpr(16)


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
    block: int  # how many it takes at once; the members of its team take turns
    team: Team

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
    def own_blocks(self) -> tl.tuple:
        """The range in which this program's blocks start."""
        first, stride = self.team.member() * self.block, self.team.size() * self.block
        return first, no_unroll(self.parameters, self.block), stride

    @device
    def sum_over_team(self, rows: tl.tensor, own: tl.tensor) -> None:
        """Puts the sum of the members' `rows` in this one's blocks of its `own`."""
        start, end, stride = self.own_blocks()
        for first in range(start, end, stride):
            indices, total = first + tl.arange(0, self.block), tl.full((self.block,), 0, tl.float64)
            for member in range(0, self.team.size(), _ROWS_AT_ONCE):
                members = member + tl.arange(0, _ROWS_AT_ONCE)[:, None].to(tl.int64)
                inside = (members < self.team.size()) & (indices < self.parameters)[None, :]
                values = tl.load(rows + members * self.parameters + indices[None, :], inside, 0.0)
                total += tl.sum(values, 0)
            tl.debug_barrier()
            tl.store(own + indices, total.to(own.dtype.element_ty), indices < self.parameters)
        tl.debug_barrier()

    @device
    def norm_and_finite(self, team: TeamArgs, row: tl.tensor) -> tl.tuple:
        """The norm of a row's trainable parameters in float64, and whether they are all finite."""
        squares, zeros = (
            tl.full((self.block,), 0, tl.float64),
            tl.full((self.block,), 0, tl.float64),
        )
        start, end, stride = self.own_blocks()
        for first in range(start, end, stride):
            indices = first + tl.arange(0, self.block)
            trainable = (indices >= self.fixed) & (indices < self.parameters)
            values = tl.load(row + indices, trainable, 0.0).to(tl.float64)
            squares, zeros = squares + values * values, zeros + values * 0  # NaN unless finite
        square, zero = self.team.sum(team, tl.sum(squares, 0), tl.sum(zeros, 0))
        return tl.sqrt(square), zero == 0

    @device
    def clear(self, row: tl.tensor) -> None:
        tl.debug_barrier()
        for first in range(0, no_unroll(self.parameters, self.block), self.block):
            indices = first + tl.arange(0, self.block)
            tl.store(row + indices, 0.0, indices < self.parameters)
        tl.debug_barrier()

    @device
    def copy(self, row: tl.tensor, source: tl.tensor) -> None:
        start, end, stride = self.own_blocks()
        for first in range(start, end, stride):
            indices = first + tl.arange(0, self.block)
            inside = indices < self.parameters
            tl.store(row + indices, tl.load(source + indices, inside), inside)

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
        powers: tl.tuple,
    ) -> None:
        """`gradients`, whose norm is given, are to be divided by `count`. The team must meet before
        it reads the new weights."""
        dtype: tl.constexpr = weights.dtype.element_ty
        norm = norm / count + 1e-6
        scale = (tl.where(args.clip < norm, args.clip / norm, 1.0) / count).to(dtype)
        decay_factor = (1 - lr * args.weight_decay).to(dtype)
        correction = lr
        if self.name != "sgd":
            lr, correction = lr / (1 - powers[0]), tl.sqrt(1 - powers[1])

        start, end, stride = self.own_blocks()
        for first in range(start, end, stride):
            indices = first + tl.arange(0, self.block)
            inside = (indices >= self.fixed) & (indices < self.parameters)
            own = model * self.parameters + indices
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
            tl.debug_barrier()
            if self.name != "sgd":
                tl.store(args.square + own, square, inside)
            tl.store(args.mean + own, mean, inside)
            tl.store(weights + indices, weight, inside)
