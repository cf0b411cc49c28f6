"""A network rebuilt from `torch.nn` modules, which runs and trains without the kernels."""

from collections.abc import Callable
from functools import partial, singledispatch

import torch
from torch import Tensor, nn

from tsengine import layers
from tsengine.backends.reference.layers import ForwardContext, Weights, apply
from tsengine.layers.chain import Stage
from tsengine.layers.pooling import Pool
from tsengine.layers.recurrent import Recurrent

_ACTIVATIONS: dict[str | None, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "leaky_relu": nn.LeakyReLU,
    "gelu": nn.GELU,
    "gelu_tanh": partial(nn.GELU, approximate="tanh"),
    "silu": nn.SiLU,
    None: nn.Identity,
}


class ReferenceLayer(nn.Module):
    """A layer that has no torch module, computed by the reference backend."""

    def __init__(self, stage: Stage, weights: Weights) -> None:
        super().__init__()
        self.layer, self.names = stage.layer, tuple(weights)
        for name, value in weights.items():
            if stage.parameters[name].fixed:
                self.register_buffer(name, value.clone())
            else:
                self.register_parameter(name, nn.Parameter(value.clone()))

    def forward(self, x: Tensor, context: ForwardContext) -> Tensor:
        weights = {name: getattr(self, name)[None] for name in self.names}
        return apply(self.layer, x, weights, context)

    def extra_repr(self) -> str:
        return repr(self.layer)


class ChannelsFirst(nn.Sequential):
    """Runs modules that take [batch, channels, steps] on [batch, steps, channels]."""

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = super().forward(x.transpose(1, 2))
        return y.transpose(1, 2)


class RNNOutput(nn.Module):
    """A recurrent module from a zero state, without its final state."""

    def __init__(self, rnn: nn.RNNBase) -> None:
        super().__init__()
        self.rnn = rnn

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.rnn(x)[0]
        return y


class TorchNetwork(nn.Module):
    def __init__(self, chain: layers.Chain, weights: Tensor) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        for stage in chain.stages:
            values = {name: value[0] for name, value in stage.weights(weights).items()}
            self.layers.append(_module(stage.layer, stage, values))
        self.window, self.channels = chain.input.steps, chain.input.width
        self.targets, self.flat = list(chain.targets), chain.output.flat

    def forward(self, x: Tensor) -> Tensor:
        if 1 in (self.window, self.channels):
            x = x.reshape(x.shape[0], self.window, self.channels)
        context = ForwardContext(self.targets, [x], [])
        for layer in self.layers:
            x = layer(x, context) if isinstance(layer, ReferenceLayer) else layer(x)
        return x[:, 0] if self.flat else x


def _load_weights(module: nn.Module, weights: Weights) -> nn.Module:
    """The module was built on the meta device, so that it drew no random numbers."""
    copies = {name: w.clone(memory_format=torch.contiguous_format) for name, w in weights.items()}
    module.load_state_dict(copies, assign=True)
    return module


@singledispatch
def _module(layer: layers.Layer, stage: Stage, weights: Weights) -> nn.Module:
    return ReferenceLayer(stage, weights)


@_module.register
def _dense(layer: layers.Dense, stage: Stage, weights: Weights) -> nn.Module:
    linear = nn.Linear(stage.input.width, layer.units, layer.bias, device="meta")
    return nn.Sequential(_load_weights(linear, weights), _ACTIVATIONS[layer.activation]())


@_module.register
def _conv(layer: layers.Conv1d, stage: Stage, weights: Weights) -> nn.Module:
    sizes = (stage.input.width, layer.filters, layer.kernel, layer.stride)
    both = min(layer.pads)
    conv = nn.Conv1d(*sizes, both, layer.dilation, bias=layer.bias, device="meta")
    _load_weights(conv, weights | {"weight": weights["weight"].mT})
    pad = _pad(layer.pads[0] - both, layer.pads[1] - both, 0.0)
    pool = [nn.AvgPool1d(layer.pool)] if layer.pool > 1 else []
    return ChannelsFirst(*pad, conv, _ACTIVATIONS[layer.activation](), *pool)


@_module.register
def _pool(layer: Pool, stage: Stage, weights: Weights) -> nn.Module:
    is_max = isinstance(layer, layers.MaxPool)
    pool = (nn.MaxPool1d if is_max else nn.AvgPool1d)(layer.size, layer.output_stride)
    return ChannelsFirst(*_pad(*layer.pads, -torch.inf if is_max else 0.0), pool)


def _pad(before: int, after: int, value: float) -> list[nn.Module]:
    return [nn.ConstantPad1d((before, after), value)] if before or after else []


@_module.register
def _activate(layer: layers.Activate, stage: Stage, weights: Weights) -> nn.Module:
    leaky = layer.activation == "leaky_relu"
    return nn.LeakyReLU(layer.slope) if leaky else _ACTIVATIONS[layer.activation]()


@_module.register
def _recurrent(layer: Recurrent, stage: Stage, weights: Weights) -> nn.Module:
    options = {"nonlinearity": layer.activation} if isinstance(layer, layers.RNN) else {}
    kind, sizes = getattr(nn, layer.kind), (stage.input.width, layer.units)
    rnn = kind(*sizes, bias=layer.biases > 0, batch_first=True, device="meta", **options)
    if layer.biases == 1:
        weights = weights | {"bias_hh": torch.zeros_like(weights["bias_ih"])}
        rnn.bias_hh_l0.requires_grad_(False)
    _load_weights(rnn, {f"{name}_l0": value for name, value in weights.items()})
    return RNNOutput(rnn)
