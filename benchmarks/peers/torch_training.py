"""Training in torch: the plain loop, and many models at once on stacked weights."""

import copy
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from benchmarks.peers.torch_rollout import compile_afresh, weighted_layers
from benchmarks.workloads.training import Training


def _one_epoch(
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
    curve = [_one_epoch(job, optimizer, losses_of, order, x, y) for order in job.orders]
    return torch.stack(curve, dim=-1).view(-1, job.epochs)


def _loss(job: Training, forward: Callable, inputs: Tensor, targets: Tensor) -> Tensor:
    return nn.functional.mse_loss(forward(inputs.view(-1, *job.input_shape)), targets)


def _in_a_graph(
    job: Training, graph: Callable, leaves: list[Tensor], losses_of: Callable, x: Tensor, y: Tensor
) -> Callable:
    """An epoch is one CUDA graph, which `graph` records."""
    starts, order = [leaf.detach().clone() for leaf in leaves], job.orders[0].clone()
    optimizer = torch.optim.Adam(leaves, job.lr, fused=True, capturable=x.is_cuda)
    replay = graph(partial(_one_epoch, job, optimizer, losses_of, order, x, y))

    def run() -> Tensor:
        for leaf, start in zip(leaves, starts, strict=True):
            leaf.detach().copy_(start)
            for moment in optimizer.state[leaf].values():
                moment.zero_()
        curve = []
        for wanted in job.orders:
            order.copy_(wanted)
            curve.append(replay().clone())
        return torch.stack(curve, dim=-1).view(-1, job.epochs)

    return run


def torch_loop(
    job: Training, graph: Callable | None = None, compiler: Callable = lambda loss: loss
) -> Callable:
    """The first model alone."""
    x, y = (part[0] for part in job.rows)
    module = copy.deepcopy(job.modules[0]).to(job.device)
    loss = compiler(partial(_loss, job, module))
    if graph:
        return _in_a_graph(job, graph, list(module.parameters()), loss, x, y)

    def run() -> Tensor:
        module.load_state_dict(job.modules[0].state_dict())
        return _loop(job, list(module.parameters()), loss, x, y)

    return run


def torch_compiled(job: Training) -> Callable:
    return torch_loop(job, compiler=compile_afresh)


def torch_vmap(job: Training) -> Callable:
    """The module, mapped over every model's weights."""
    distinct = [copy.deepcopy(module).to(job.device) for module in job.modules]
    modules = [distinct[model % len(distinct)] for model in range(job.models)]
    initial, _ = torch.func.stack_module_state(modules)

    def loss(weights: dict[str, Tensor], inputs: Tensor, targets: Tensor) -> Tensor:
        return _loss(job, partial(torch.func.functional_call, modules[0], weights), inputs, targets)

    def run() -> Tensor:
        weights = copy.deepcopy(initial)
        return _loop(job, list(weights.values()), partial(torch.vmap(loss), weights), *job.rows)

    return run


def _stacked_leaves(job: Training) -> list[Tensor]:
    """The weights of ReLU RNNs with a head, ready for batched products."""
    blocks = [block for layer in weighted_layers(job.network) for block in layer.values()]
    return [torch.atleast_3d(block).mT.contiguous().clone().requires_grad_() for block in blocks]


def _stacked_losses(leaves: list[Tensor], inputs: Tensor, targets: Tensor) -> Tensor:
    from_input, from_state, bias, head, head_bias = leaves
    first, *rest = inputs.split(1, dim=2)
    h = torch.addcmul(bias, first, from_input).relu()
    for value in rest:
        h = torch.addcmul(bias, value, from_input).baddbmm(h, from_state).relu()
    return (head_bias.baddbmm(h, head) - targets).square().mean((1, 2))


def torch_stacked(
    job: Training, graph: Callable | None = None, losses_of: Callable = _stacked_losses
) -> Callable:
    def arguments() -> tuple:
        leaves = _stacked_leaves(job)
        return leaves, partial(losses_of, leaves), *job.rows

    return _in_a_graph(job, graph, *arguments()) if graph else lambda: _loop(job, *arguments())


def torch_stacked_compiled(job: Training, graph: Callable | None = None) -> Callable:
    return torch_stacked(job, graph, compile_afresh(_stacked_losses))
