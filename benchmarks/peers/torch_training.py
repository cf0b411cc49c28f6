"""Training in torch: the plain loop, and many models at once on stacked weights."""

import copy
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from benchmarks.workloads.training import Training


def one_epoch(
    job: Training, optimizer: Optimizer, losses_of: Callable, order: Tensor, x: Tensor, y: Tensor
) -> Tensor:
    """The mean losses. `x` and `y` have examples on their last axis but one."""
    epoch = (x[..., order, :], y[..., order, :]) if job.shuffle else (x, y)
    total = 0
    for inputs, targets in zip(*(part.split(job.batch_size, -2) for part in epoch), strict=True):
        losses = losses_of(inputs, targets)
        optimizer.zero_grad()
        losses.sum().backward()
        optimizer.step()
        total = total + losses.detach() * inputs.shape[-2]
    return total / len(order)


def _loop(
    job: Training, parameters: list[Tensor], losses_of: Callable, x: Tensor, y: Tensor
) -> Tensor:
    optimizer = torch.optim.Adam(parameters, job.lr, fused=True)
    curve = [one_epoch(job, optimizer, losses_of, order, x, y) for order in job.orders]
    return torch.stack(curve, dim=-1).view(-1, job.epochs)


def torch_loop(job: Training) -> Callable:
    """The first model alone."""
    x, y = (part[0] for part in job.rows)

    def run() -> Tensor:
        module = copy.deepcopy(job.modules[0]).to(job.device)

        def loss(inputs: Tensor, targets: Tensor) -> Tensor:
            return nn.functional.mse_loss(module(inputs.view(-1, *job.input_shape)), targets)

        return _loop(job, list(module.parameters()), loss, x, y)

    return run


def stacked_leaves(job: Training) -> list[Tensor]:
    """The weights of ReLU RNNs with a head, ready for batched products."""
    blocks = [*job.network.layer_weights(0).values(), *job.network.layer_weights(-1).values()]
    return [torch.atleast_3d(block).mT.contiguous().clone().requires_grad_() for block in blocks]


def stacked_losses(leaves: list[Tensor], inputs: Tensor, targets: Tensor) -> Tensor:
    from_input, from_state, bias, head, head_bias = leaves
    first, *rest = inputs.split(1, dim=2)
    h = torch.addcmul(bias, first, from_input).relu()
    for value in rest:
        h = torch.addcmul(bias, value, from_input).baddbmm(h, from_state).relu()
    return (head_bias.baddbmm(h, head) - targets).square().mean((1, 2))


def torch_stacked(job: Training, losses_of: Callable = stacked_losses) -> Callable:
    def run() -> Tensor:
        leaves = stacked_leaves(job)
        return _loop(job, leaves, partial(losses_of, leaves), *job.rows)

    return run
