"""A network rebuilt from `torch.nn` modules, which runs and trains without the kernels."""

from functools import singledispatch

import torch
from torch import Tensor, nn

from tsengine import layers
from tsengine.backends.reference.forward import run_stage, run_stages
from tsengine.backends.reference.layers import Weights
from tsengine.engine.inputs import as_input
from tsengine.layers.base import weight_views
from tsengine.layers.pooling import Pool
from tsengine.layers.recurrent import Recurrent
from tsengine.layers.stages import Stage
from tsengine.ops import checks


class TorchNetwork(nn.Module):
    """`layers` has a module for each stage of the graph after its input."""

    def __init__(self, graph: layers.Graph, weights: Tensor) -> None:
        super().__init__()
        self.graph, self.layers = graph, nn.ModuleList()
        by_offset: dict[int, Tensor] = {}  # so that tied weights stay tied
        for stage in graph.stages[1:]:
            own = {}
            for name, view in weight_views(stage.parameters, weights).items():
                block = stage.parameters[name]
                value = view[0].mT if len(block.shape) == 3 else view[0]  # as torch's convolution
                value = value.clone(memory_format=torch.contiguous_format)
                is_buffer = block.fixed and isinstance(stage.layer, layers.Weight)
                value = value if is_buffer else nn.Parameter(value, not block.fixed)
                own[name] = by_offset.setdefault(block.offset, value)
            self.layers.append(_module(stage.layer, stage, own))

    def forward(self, x: Tensor, future: Tensor | None = None) -> Tensor:
        def run(position: int, inputs: list[Tensor], _: Tensor | None) -> tuple[Tensor, None]:
            return self.layers[position - 1](*inputs), None

        x = as_input(self.graph, x, future)
        checks.check_shape("x", x, "batch", *self.graph.input[:2])
        y, _ = run_stages(self.graph, x, None, run)
        return y[:, 0] if self.graph.output.flat else y


class ReferenceLayer(nn.Module):
    """A layer that has no torch module, computed by the reference backend."""

    def __init__(self, stage: Stage, weights: Weights) -> None:
        super().__init__()
        self.stage = stage
        for name, value in weights.items():
            if isinstance(value, nn.Parameter):
                self.register_parameter(name, value)
            else:
                self.register_buffer(name, value)

    def forward(self, *inputs: Tensor) -> Tensor:
        stage, x = self.stage, inputs[0]
        weights = {name: getattr(self, name)[None] for name in stage.parameters}
        state = x.new_zeros(x.shape[0], stage.state_size) if stage.state_size else None
        return run_stage(stage, weights, list(inputs), state)[0]

    def extra_repr(self) -> str:
        return repr(self.stage.layer)


class ChannelsFirst(nn.Sequential):
    """Runs modules that take [batch, channels, steps] on [batch, steps, channels]."""

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = super().forward(x.transpose(1, 2))
        return y.transpose(1, 2)


class RNNOutput(nn.Module):
    """A recurrent module that takes and gives what its layer does."""

    def __init__(self, rnn: nn.RNNBase, layer: Recurrent) -> None:
        super().__init__()
        self.rnn, self.layer = rnn, layer

    def forward(self, x: Tensor, *state: Tensor) -> Tensor:
        initial = tuple(part.transpose(0, 1).contiguous() for part in state)
        y, final = self.rnn(x, initial[0] if len(initial) == 1 else initial or None)
        steps: Tensor = y if self.layer.return_sequences else y[:, -1:]
        if self.layer.options.get("return_cell"):
            return torch.cat([steps, final[1].transpose(0, 1)], dim=1)
        return steps


def _with_weights(module: nn.Module, weights: Weights) -> nn.Module:
    """The module was built on the meta device, so that it drew no random numbers."""
    for name, value in weights.items():
        setattr(module, name, value)
    return module


@singledispatch
def _module(layer: layers.Layer, stage: Stage, weights: Weights) -> nn.Module:
    return ReferenceLayer(stage, weights)


@_module.register
def _dense(layer: layers.Dense, stage: Stage, weights: Weights) -> nn.Module:
    linear = nn.Linear(stage.input.width, layer.units, layer.bias, device="meta")
    return _with_weights(linear, weights)


@_module.register
def _conv(layer: layers.Conv1d, stage: Stage, weights: Weights) -> nn.Module:
    sizes = (stage.input.width, layer.filters, layer.kernel, layer.stride)
    both = min(layer.pads)
    conv = nn.Conv1d(*sizes, both, layer.dilation, bias=layer.bias, device="meta")
    pad = _pad(layer.pads[0] - both, layer.pads[1] - both, 0.0)
    return ChannelsFirst(*pad, _with_weights(conv, weights))


@_module.register
def _pool(layer: Pool, stage: Stage, weights: Weights) -> nn.Module:
    is_max = isinstance(layer, layers.MaxPool)
    pool = (nn.MaxPool1d if is_max else nn.AvgPool1d)(layer.size, layer.output_stride)
    return ChannelsFirst(*_pad(*layer.pads, -torch.inf if is_max else 0.0), pool)


def _pad(before: int, after: int, value: float) -> list[nn.Module]:
    return [nn.ConstantPad1d((before, after), value)] if before or after else []


@_module.register
def _recurrent(layer: Recurrent, stage: Stage, weights: Weights) -> nn.Module:
    activation = layer.options["activation"]
    if activation != "tanh" and layer.gates > 1:
        return ReferenceLayer(stage, weights)
    options = {"nonlinearity": activation} if layer.gates == 1 else {}
    kind, sizes = getattr(nn, layer.kind), (stage.input.width, layer.units)
    rnn = kind(*sizes, bias=layer.biases > 0, batch_first=True, device="meta", **options)
    if layer.biases == 1:
        weights = weights | {"bias_hh": nn.Parameter(torch.zeros_like(weights["bias_ih"]), False)}
    _with_weights(rnn, {f"{name}_l0": value for name, value in weights.items()})
    return RNNOutput(rnn, layer)
