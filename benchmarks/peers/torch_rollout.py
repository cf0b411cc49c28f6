"""The rollout as a loop around a step: in eager torch, compiled, and in ONNX Runtime."""

import io
from collections.abc import Callable

import numpy as np
import torch
import torch._inductor.config
from torch import Tensor, nn

import tsengine as te
from benchmarks.workloads.rollouts import Workload


class WindowStep(nn.Module):
    """window -> forecast, next window. Each has its steps and channels as one axis."""

    def __init__(self, module: nn.Module, input_shape: tuple[int, ...], channels: int) -> None:
        super().__init__()
        self.module, self.input_shape, self.channels = module, input_shape, channels

    def forward(self, window: Tensor) -> tuple[Tensor, Tensor]:
        forecast = self.module(window.view(-1, *self.input_shape))
        if forecast.dim() != 2:
            forecast = forecast.reshape(-1, self.channels)
        return forecast, torch.cat([window[:, self.channels :], forecast], dim=1)


class CarryStep(nn.Module):
    """inputs, state -> forecast, the next inputs, next state."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.rnn, self.head = module.rnn, module.head

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        state = self.rnn(inputs[..., None], state)[1]
        forecast = self.head(state[0])
        return forecast, forecast.clone(), state


def weighted_layers(network: te.Network) -> list[dict[str, Tensor]]:
    return list(filter(None, map(network.layer_weights, range(len(network.layers)))))


class StackedRNN(nn.Module):
    """A ReLU RNN and its head for each row of the batch, by batched products."""

    def __init__(self, workload: Workload) -> None:
        super().__init__()
        rnn, head = weighted_layers(workload.network)
        self.from_input = nn.Buffer(rnn["weight_ih"].mT.contiguous())
        self.from_state = nn.Buffer(rnn["weight_hh"].mT.contiguous())
        self.bias = nn.Buffer((rnn["bias_ih"] + rnn["bias_hh"])[:, None])
        self.head = nn.Buffer(head["weight"].contiguous())
        self.head_bias = nn.Buffer(head["bias"].contiguous())

    def forward(self, window: Tensor) -> Tensor:
        first, *rest = window.split(1, dim=1)
        h = torch.addcmul(self.bias, first, self.from_input).relu()
        for value in rest:
            h = torch.addcmul(self.bias, value, self.from_input).baddbmm(h, self.from_state).relu()
        return (h * self.head).sum(-1) + self.head_bias


def _step(workload: Workload) -> tuple[nn.Module, tuple[Tensor, ...]]:
    """The step, and what it is first given."""
    if workload.carried_history:
        zeros = workload.history.new_zeros(1, workload.sequences, workload.module.rnn.hidden_size)
        return CarryStep(workload.module), (workload.history, zeros)
    module = StackedRNN(workload) if workload.per_series else workload.module
    step = WindowStep(module, workload.input_shape, workload.network.channels)
    return step.eval(), (workload.history.flatten(1),)


def _loop(step: Callable, carried: tuple, steps: int, join: Callable) -> Callable:
    def run() -> object:
        forecasts, arguments = [], carried
        for _ in range(steps):
            forecast, *arguments = step(*arguments)
            forecasts.append(forecast)
        return join(forecasts, 1)

    return run


def eager(workload: Workload) -> Callable:
    return _loop(*_step(workload), workload.steps, torch.cat)


def compile_afresh(function: Callable) -> Callable:
    torch.compiler.reset()
    torch._inductor.config.compile_threads = 1  # a pool of compilers would outlive its work
    torch._dynamo.config.allow_rnn = True  # or it leaves recurrent modules to eager torch
    return torch.compile(function, dynamic=False)


def compiled(workload: Workload) -> Callable:
    step, carried = _step(workload)
    return _loop(compile_afresh(step), carried, workload.steps, torch.cat)


def onnx_runtime(workload: Workload) -> Callable:
    import onnxruntime  # the other peers run without it

    step, carried = _step(workload)
    names = [f"input{position}" for position in range(len(carried))]
    model = io.BytesIO()
    # This exporter keeps a recurrent layer as one node, which ONNX Runtime has a kernel for.
    free = {"input0": {1: "steps"}} if workload.carried_history else None
    torch.onnx.export(step, carried, model, input_names=names, dynamic_axes=free, dynamo=False)
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(model.getvalue(), options, ["CPUExecutionProvider"])
    return _loop(
        lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True))),
        tuple(tensor.numpy() for tensor in carried),
        workload.steps,
        np.concatenate,
    )
