"""Checks that need a real GPU: large sizes, data races, streams and CUDA graphs."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import tsengine as te
from benchmarks.gpu_report.comparing import (
    against_reference,
    by_reference,
    forecasts,
    gradients,
    largest,
    same_bits,
    within,
)
from benchmarks.gpu_report.machine import Machine
from benchmarks.gpu_report.networks import NETWORKS
from benchmarks.gpu_report.parity import Errors, normal, passes

_MANY = 70_001  # a grid's second and third axes stop at 65,535


def many_series(machine: Machine) -> Errors:
    count, network = machine.size(_MANY, 3), NETWORKS["MLP"]().to(machine.device)
    x, fleet = normal(machine, count, network.window), network.repeat(count)
    for what, models in (("shared weights", network), ("a model per series", fleet)):
        yield from against_reference(what, forecasts, models, x, 3, terms=largest(x))
    yield from passes(fleet, x, normal(machine, count, 1))
    yield same_bits("the windows", torch.cat(te.ops.windows(x, 2), -1), x.unfold(1, 3, 1))


def many_models(machine: Machine) -> Errors:
    fleet = NETWORKS["MLP"]().repeat(machine.size(_MANY, 1)).to(machine.device)
    series, last = normal(machine, len(fleet), 12), slice(-40, None)

    def losses(fleet: te.Network, series: Tensor) -> Tensor:
        return te.train(fleet, series, epochs=2, progress=False).losses

    [exact] = by_reference(losses, (fleet[last], series[last]), torch.float64)
    yield within(
        "the last models' losses", losses(fleet, series)[last], exact, 1e-5 * largest(exact)
    )


def far_offsets(machine: Machine) -> Errors:
    """Inputs, and then outputs, whose last rows lie more than 2**31 values from their first."""
    far, network = machine.size(2**31, 64), NETWORKS["MLP"]().to(machine.device)
    values = torch.empty(far + 64, device=machine.device)
    for part in values.split(2**28):
        part.normal_()
    ends = [16, far - 2, far + 2, far + 64]  # the third series straddles the limit
    windows = torch.stack([values[end - 4 : end] for end in ends])
    check = partial(against_reference, terms=largest(windows))
    got = forecasts(network, values, 3, {"offsets": [0, *ends]})
    yield from check("ragged series", forecasts, network, windows, 3, got=got)

    spread = values.as_strided((3, 4), (far // 2 + 8, 1))
    yield from check("strided series", forecasts, network, spread, 3)
    yield from passes(network, spread, normal(machine, 3, 1))
    index = torch.tensor([[0, end - 4] for end in ends], device=machine.device)
    gathered = te.ops.gather_windows(values[None], index, 3)
    yield same_bits("the gathered windows", torch.cat(gathered, -1), windows)

    steps = machine.size(64, 2)
    history = values[: 4 * (far // steps + 8)].view(-1, 4).clone()
    del values, part, spread
    got = forecasts(network, history, steps)[-16:].clone()
    yield from check("the last forecasts", forecasts, network, history[-16:], steps, got=got)


def repeats(name: str, machine: Machine) -> Errors:
    """A full GPU, on which a missing barrier shows as a result that moves."""
    network, count = NETWORKS[name]().to(machine.device), machine.size(20_011, 2)
    x, grad_output = normal(machine, count, network.window, 1), normal(machine, count, 1)
    steps = machine.size(40, 2)

    def run() -> tuple:
        return forecasts(network, x, steps), gradients(network, x, grad_output)

    first = run()
    for repeat in range(machine.size(20, 1)):
        yield same_bits(f"repeat {repeat}", run(), first)
    last = (network, x[-64:], 1)
    got = first[0][-64:, :1]
    yield from against_reference("the last rows", forecasts, *last, terms=largest(x), got=got)


def repeated_training(machine: Machine) -> Errors:
    fleet = (
        NETWORKS[machine.size("RNN 8", "MLP")]().repeat(machine.size(1000, 1)).to(machine.device)
    )
    series, epochs = normal(machine, len(fleet), machine.size(300, 6)), machine.size(5, 1)
    fits = [
        te.train(fleet, series, epochs=epochs, progress=False) for _ in range(machine.size(5, 2))
    ]
    for fit in fits[1:]:
        yield same_bits("the trained weights", fit.network.weights, fits[0].network.weights)


def _calls(machine: Machine, indexed: bool) -> tuple[Tensor, Callable]:
    """An input, and a function that calls each op on it."""
    device, count = machine.device, machine.size(300, 2)
    network = NETWORKS[machine.size("RNN 8", "MLP")]().to(device)
    x, grad_output = normal(machine, count, network.window), normal(machine, count, 1)
    fleet, weight = network.repeat(2), normal(machine, 3, 1, 2)
    options = {"bounds": (-1, [1.0]), "paths": 3, "noise": grad_output.abs(), "quantiles": [0.5]}
    options |= {"origins": [network.window] * 2, "seed": 7}
    index = torch.zeros(2, 2, dtype=torch.int64, device=device)
    if indexed:
        options["model_index"] = torch.arange(count, device=device) % 2
        options["offsets"] = torch.arange(count + 1, device=device) * network.window

    def run() -> list:
        rolled = forecasts(*((fleet, x.flatten()) if indexed else (network, x)), 2, options)
        convolved = te.ops.conv_relu_pool(x[:, None], weight, None, 1, 2)
        windows = te.ops.gather_windows(x, index, 2) if indexed else te.ops.windows(x, 2)
        return [rolled, gradients(network, x, grad_output), convolved, windows]

    return x, run


def side_stream(machine: Machine) -> Errors:
    """The host never waits, and each kernel waits for its own stream's earlier work."""
    x, run = _calls(machine, indexed=False)
    expected, values = run(), x.clone()
    x.fill_(torch.nan)
    with machine.late_side_stream(), machine.never_waiting():
        x.copy_(values)
        got = run()
    yield same_bits("a call on a side stream", got, expected)


def cuda_graph(machine: Machine) -> Errors:
    x, run = _calls(machine, indexed=True)
    replay = machine.graph(run)
    for turn in range(machine.size(3, 1)):
        x.normal_()
        yield same_bits(f"replay {turn}", replay(), run())


HEAVY = {"Offsets past 2**31": far_offsets}
CHECKS: dict[str, Callable[[Machine], Errors]] = {
    **HEAVY,
    "Over 65,535 series": many_series,
    "Over 65,535 models in training": many_models,
    **{f"Repeats of the {name}": partial(repeats, name) for name in ("LSTM 64", "CNN", "MLP")},
    "Repeats of training": repeated_training,
    "A side stream": side_stream,
    "A CUDA graph": cuda_graph,
}
