"""Training with Adam on the squared error: the job, a torch loop, and torch on stacked weights.

Each peer takes a job, and returns a function that trains and gives the losses [models, epochs].
"""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

import tsengine as te
from tsengine.backends.reference.shuffle import epoch_key, shuffled


@dataclass(frozen=True)
class Job:
    name: str
    build: Callable[[], nn.Module]
    input_shape: tuple[int, ...]  # of one window, as the module takes it
    length: int  # of each series
    batch_size: int
    epochs: int
    target: float
    models: int = 1
    shuffle: bool | str = True
    lr: float = 1e-3
    device: str = "cpu"

    @cached_property
    def modules(self) -> list[nn.Module]:
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return [self.build() for _ in range(min(self.models, 4))]

    @cached_property
    def network(self) -> te.Network:
        """A few different starts, over and over."""
        example = torch.zeros(2, *self.input_shape).to(next(self.modules[0].parameters()))
        starts = te.stack(te.from_torch(module, example) for module in self.modules)
        return starts[torch.arange(self.models) % len(starts)].to(self.device)

    @cached_property
    def series(self) -> Tensor:
        noise = torch.rand(self.models, self.length, generator=torch.Generator().manual_seed(0))
        return (0.5 + 0.3 * torch.arange(self.length).sin() + 0.2 * noise).to(self.network.weights)

    @cached_property
    def rows(self) -> tuple[Tensor, Tensor]:
        """[models, examples, window] and [models, examples, 1]."""
        return te.ops.windows(self.series, math.prod(self.input_shape))

    @cached_property
    def orders(self) -> Tensor:
        """[epochs, examples]: the engine's own."""
        count = self.rows[0].shape[1]
        places = torch.arange(count).expand(self.epochs, -1)
        keys = epoch_key(
            torch.tensor(0), torch.arange(self.epochs)[:, None] * (self.shuffle is True)
        )
        order = shuffled(keys, torch.tensor(count), places) if self.shuffle else places
        return order.to(self.device)


SALES = Job("Sales RNN x 256", te.models.SalesRNN, (7, 1), 821, 128, 300, 12, 256, shuffle=False)
JOBS = [
    SALES,
    replace(SALES, name="Sales RNN x 256, shuffled", shuffle=True, target=10),
    Job("Markov MLP", te.models.MarkovMLP, (4,), 604, 16, 5, target=100, lr=0.01),
    Job("Temperature MLP", lambda: te.models.TemperatureMLP("sigmoid"), (14,), 362, 16, 1000, 40),
    Job("Sunspot CNN", te.models.SunspotCNN, (1, 6), 2308, 128, 100, target=8, shuffle="once"),
]


def engine(job: Job) -> Callable:
    network, data = job.network, job.series
    if network.channels > 1:  # a table's rows
        data = tuple(part[0] for part in job.rows)
    options = {"batch_size": job.batch_size, "shuffle": job.shuffle, "lr": job.lr}
    return lambda: te.train(network, data, epochs=job.epochs, progress=False, **options).losses


def one_epoch(
    job: Job, optimizer: Optimizer, losses_of: Callable, order: Tensor, x: Tensor, y: Tensor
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


def _loop(job: Job, parameters: list[Tensor], losses_of: Callable, x: Tensor, y: Tensor) -> Tensor:
    optimizer = torch.optim.Adam(parameters, job.lr, fused=True)
    curve = [one_epoch(job, optimizer, losses_of, order, x, y) for order in job.orders]
    return torch.stack(curve, dim=-1).view(-1, job.epochs)


def torch_loop(job: Job) -> Callable:
    """The first model alone."""
    x, y = (part[0] for part in job.rows)

    def run() -> Tensor:
        module = copy.deepcopy(job.modules[0]).to(job.device)

        def loss(inputs: Tensor, targets: Tensor) -> Tensor:
            return nn.functional.mse_loss(module(inputs.view(-1, *job.input_shape)), targets)

        return _loop(job, list(module.parameters()), loss, x, y)

    return run


def stacked_leaves(job: Job) -> list[Tensor]:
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


def torch_stacked(job: Job, losses_of: Callable = stacked_losses) -> Callable:
    def run() -> Tensor:
        leaves = stacked_leaves(job)
        return _loop(job, leaves, partial(losses_of, leaves), *job.rows)

    return run
