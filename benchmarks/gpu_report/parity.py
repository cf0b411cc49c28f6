"""Every op against the float64 reference. A check yields each error as a share of the allowed."""

import copy
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn

import tsengine as te
from benchmarks.gpu_report.comparing import (
    against_reference,
    by_reference,
    forecasts,
    gradients,
    largest,
    same_bits,
    within,
    within_parity_bound,
)
from benchmarks.gpu_report.machine import Machine
from benchmarks.gpu_report.measuring import Mismatch
from benchmarks.gpu_report.networks import NETWORKS
from benchmarks.workloads.rollouts import Recurrent
from tsengine import layers

Errors = Iterator[float]


def normal(machine: Machine, *size: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """The same on every machine, so that a failure can be tried again in the interpreter."""
    generator = torch.Generator().manual_seed(sum(size))
    return torch.randn(size, dtype=dtype, generator=generator).to(machine.device)


def passes(network: te.Network, x: Tensor, grad_output: Tensor) -> Errors:
    """The terms of a shared weight's gradient are the gradients that each row gives it."""

    def row_by_row(network: te.Network, x: Tensor, grad_output: Tensor) -> tuple[Tensor, ...]:
        return gradients(network[torch.arange(len(x)) % len(network)], x, grad_output)

    grad_output = grad_output * _clear_of_kinks(network, x, grad_output)[:, None]
    got = gradients(network, x, grad_output)
    each = by_reference(row_by_row, (network, x, grad_output), torch.float64)[2]
    summed = largest(each.abs().sum(0) if len(network) == 1 else each)
    exact, by_torch = (
        by_reference(gradients, (network, x, grad_output), t)
        for t in (torch.float64, torch.float32)
    )
    names = ("the output", "the input's gradient", "the weights' gradient")
    terms = (largest(x), largest(grad_output), summed)
    yield from map(within_parity_bound, names, got, exact, by_torch, terms)


def _clear_of_kinks(network: te.Network, x: Tensor, grad_output: Tensor) -> Tensor:
    """The rows whose gradient does not jump nearby. At a jump, rounding may take either side."""

    def jumps(network: te.Network, x: Tensor, grad_output: Tensor) -> Tensor:
        nudge = 1e-4 * torch.randn(x.shape, generator=torch.Generator().manual_seed(0))
        below, at, above = (
            gradients(network, x + side * nudge, grad_output)[1] for side in (-1, 0, 1)
        )
        return (below + above - 2 * at).abs().flatten(1).amax(1) > 1e-7 * largest(at)

    clear = ~by_reference(jumps, (network, x, grad_output), torch.float64)[0]
    if 2 * clear.sum() < len(clear):
        raise RuntimeError("most of the inputs lie at a kink, so they would check nothing")
    return clear.to(x.device)


def a_network(name: str, dtype: torch.dtype, machine: Machine) -> Errors:
    network, count = NETWORKS[name]().to(machine.device, dtype), machine.size(301, 3)
    x = normal(machine, count, network.window, 1, dtype=dtype)
    yield from passes(network, x, normal(machine, count, 1, dtype=dtype))
    # The normalised network does not contract, so a long rollout would amplify any rounding.
    steps = machine.size(2 if name == "normalised MLP" else 70, 2)
    yield from against_reference("a rollout", forecasts, network, x, steps, terms=largest(x))
    x = 100 * x
    x[1, -1] = torch.nan
    what = "a rollout from saturating inputs and a NaN"
    yield from against_reference(what, forecasts, network, x, 1, terms=largest(x))


def rollout_options(machine: Machine) -> Errors:
    count, steps, device = machine.size(150, 2), machine.size(40, 2), machine.device
    stack = [layers.GRU(machine.size(12, 2)), layers.Last(), layers.Dense(1)]
    fleet = te.Network(2, stack, roles=["target", "future", "past"]).repeat(3).to(device)
    offsets = torch.cat([torch.zeros(1), 4 + torch.arange(count) % 9]).long().cumsum(0)
    history = normal(machine, int(offsets[-1]), 3)
    shared = {"offsets": offsets.to(device), "origins": [-1, 3], "bounds": (-0.5, 0.5)}
    shared |= {"future": normal(machine, count, steps), "paths": 5, "noise": 0.3}
    index = {"model_index": torch.arange(count, device=device) % 3}
    cases = [index | {"state": "carry"}, index | {"quantiles": [0.1, 0.5]}, {"ensemble": True}]
    for options in machine.size(cases, cases[1:2]):
        arguments = (fleet, history, steps, shared | options)
        what = f"a rollout with {', '.join(options)}"
        yield from against_reference(what, forecasts, *arguments, terms=largest(history))


def long_sum(machine: Machine) -> Errors:
    """Rounding adds up fastest in a weight's gradient whose terms do not cancel."""
    steps = machine.size(1024, 8)
    network = te.Network(steps, [layers.Dense(16), layers.Mean()], channels=16).to(machine.device)
    x = 1 + normal(machine, machine.size(64, 2), steps, 16).abs()
    yield from passes(network, x, x.new_ones(len(x), 16))


def classifier(machine: Machine) -> Errors:
    """Trained and rolled out in float64, where rounding does not change a class."""
    network = te.Network(4, [layers.GRU(3), layers.Dense(3)], dtype=torch.float64)
    symbols = (2 * normal(machine, *machine.size((40, 30), (1, 6)))).abs().clamp(max=2).floor()

    def learnt(network: te.Network, symbols: Tensor) -> tuple[Tensor, Tensor]:
        options = {"steps": machine.size(20, 1), "loss": "cross_entropy", "progress": False}
        trained = te.train(network, symbols, **options).network
        return trained.weights, forecasts(
            trained, symbols, 3, {"state": "carry", "feedback": "argmax"}
        )

    arguments = network.to(machine.device), symbols.double()
    exact = by_reference(learnt, arguments, torch.float64)
    for what, got, expected in zip(
        ("the weights", "the classes"), learnt(*arguments), exact, strict=True
    ):
        yield within(what, got, expected, 1e-9)


def windowing(machine: Machine) -> Errors:
    series, size = normal(machine, *machine.size((301, 77), (2, 6))), machine.size(24, 3)
    spans = series.unfold(1, size + 2, 1)
    yield same_bits("the windows", torch.cat(te.ops.windows(series, size, 1, 2), -1), spans)
    offsets = torch.arange(len(series) + 1, device=machine.device) * series.shape[1]
    index = te.ops.window_index(offsets, size, 1, 2).flip(0)
    gathered = te.ops.gather_windows(series.flatten(), index, size, 2, offsets=offsets)
    yield same_bits("the gathered windows", torch.cat(gathered, -1), spans.flatten(0, 1).flip(0))


def training(name: str, models: int, machine: Machine, **recipe: object) -> Errors:
    """In float64, where two right runs stay together. The timed rows check float32."""
    fleet = NETWORKS[name]().repeat(machine.size(models, 1)).to(machine.device, torch.float64)
    length = fleet.window + machine.size(150, 4)
    series = normal(machine, len(fleet), length, dtype=torch.float64)
    options = {"epochs": machine.size(3, 1), "batch_size": 40, "clip": 1.0, "validation": 0.25}

    def train(fleet: te.Network, series: Tensor) -> tuple[Tensor, ...]:
        fit = te.train(fleet, series, progress=False, **options, **recipe)
        return fit.losses, fit.validation_losses, fit.network.weights

    names = ("the losses", "the validation losses", "the trained weights")
    exact = by_reference(train, (fleet, series), torch.float64)
    for what, got, expected in zip(names, train(fleet, series), exact, strict=True):
        yield within(what, got, expected, 1e-9 * largest(expected))


def drop_in(machine: Machine) -> Errors:
    """A module that lives on the GPU is read while TF32 is allowed."""
    torch.manual_seed(0)
    module = Recurrent(nn.GRU, machine.size(32, 2))
    x = normal(machine, *machine.size((301, 24, 1), (3, 2, 1)))
    exact, by_torch = copy.deepcopy(module).double()(x.cpu().double()), module(x.cpu())
    before = torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
    try:
        fast = te.accelerate(module.to(machine.device), x)
        results = [fast(x), fast.to_network()(x)]
    finally:
        torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = before
    if "in torch, as" in (explanation := te.explain(fast)):
        raise Mismatch(f"it does not run as one op: {explanation}")
    for got in results:
        yield within_parity_bound("the accelerated module", got, exact, by_torch, largest(x))


CHECKS: dict[str, Callable[[Machine], Errors]] = {
    **{f"Parity of the {name}": partial(a_network, name, torch.float32) for name in NETWORKS},
    **{
        f"Parity of the {name} in float64": partial(a_network, name, torch.float64)
        for name in ("CNN", "RNN 8", "stacked GRU and RNN")
    },
    "Parity of a rollout's options": rollout_options,
    "Parity of training the MLP": partial(training, "MLP", 37),
    "Parity of training the stacked GRU and RNN": partial(training, "stacked GRU and RNN", 3),
    "Parity of training through a rollout": partial(training, "MLP", 5, unroll=3, loss="huber"),
    "Parity of a long sum of one sign": long_sum,
    "Parity of a classifier": classifier,
    "Parity of the drop-in": drop_in,
    "Parity of windowing": windowing,
}
