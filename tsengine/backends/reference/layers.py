"""The definition of each layer.

Activations are [N, steps, width], with one step once flat. Weights are [N or 1, *shape].
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, singledispatch

import torch
from torch import Tensor
from torch.nn import functional

from tsengine import layers
from tsengine.backends.reference.indexing import replace_channels, select_channels
from tsengine.layers.chain import Stage
from tsengine.layers.recurrent import Recurrent
from tsengine.layers.scaling import Inverse

Weights = dict[str, Tensor]

ACTIVATIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "leaky_relu": functional.leaky_relu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
    None: lambda x: x,
}


@dataclass
class ForwardContext:
    """What a forward pass keeps for its later layers."""

    targets: list[int]
    windows: list[Tensor]  # the input, then the output of each open scaling
    initial: list[Tensor]  # the states of the recurrent layers yet to run
    scalings: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # center and scale
    final: list[Tensor] = field(default_factory=list)

    def open_scaling(self, x: Tensor, center: Tensor, scale: Tensor) -> Tensor:
        self.scalings.append((center, scale))
        self.windows.append((x - center) / scale)
        return self.windows[-1]


def _apply_stage(stage: Stage, x: Tensor, weights: Tensor, context: ForwardContext) -> Tensor:
    return apply(stage.layer, x, stage.weights(weights), context)


def run_chain(
    chain: layers.Chain,
    x: Tensor,
    weights: Tensor,
    state: Tensor | None = None,
    run_stage: Callable[[Stage, Tensor, Tensor, ForwardContext], Tensor] = _apply_stage,
) -> tuple[Tensor, Tensor]:
    """The output, and the final state [N, state size]."""
    if state is None:
        state = x.new_zeros(len(x), chain.state_size)
    sizes = [stage.layer.state_size for stage in chain.stages if stage.layer.state_size]
    initial = list(state.split(sizes, dim=1)) if sizes else []
    context = ForwardContext(list(chain.targets), [x], initial)
    for stage in chain.stages:
        x = run_stage(stage, x, weights, context)
    return x, torch.cat(context.final, dim=1) if sizes else state


@singledispatch
def apply(layer: layers.Layer, x: Tensor, w: Weights, context: ForwardContext) -> Tensor:
    raise NotImplementedError(f"the reference backend has no {layer.kind}")


def affine(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    y = x @ weight[0].T if len(weight) == 1 else x @ weight.mT
    return y if bias is None else y + bias[:, None]


@apply.register
def dense(layer: layers.Dense, x: Tensor, w: Weights, context: ForwardContext) -> Tensor:
    return ACTIVATIONS[layer.activation](affine(x, w["weight"], w.get("bias")))


@apply.register
def conv1d(layer: layers.Conv1d, x: Tensor, w: Weights, context: ForwardContext) -> Tensor:
    span = (layer.kernel - 1) * layer.dilation + 1
    spans = functional.pad(x, (0, 0, *layer.pads)).unfold(1, span, layer.stride)
    patches = spans[..., :: layer.dilation].mT.flatten(2)  # [N, positions, kernel * channels]
    y = ACTIVATIONS[layer.activation](affine(patches, w["weight"].flatten(2), w.get("bias")))
    return y.unfold(1, layer.pool, layer.pool).mean(-1)


@apply.register
def activate(layer: layers.Activate, x: Tensor, w: Weights, context: ForwardContext) -> Tensor:
    if layer.activation == "leaky_relu":
        return functional.leaky_relu(x, layer.slope)
    return ACTIVATIONS[layer.activation](x)


@apply.register
def max_pool(layer: layers.MaxPool, x: Tensor, w: Weights, context: ForwardContext) -> Tensor:
    padded = functional.pad(x, (0, 0, *layer.pads), value=-torch.inf)
    return padded.unfold(1, layer.size, layer.output_stride).max(-1).values


@apply.register
def avg_pool(layer: layers.AvgPool, x: Tensor, w: Weights, context: ForwardContext) -> Tensor:
    padded = functional.pad(x, (0, 0, *layer.pads))
    return padded.unfold(1, layer.size, layer.output_stride).mean(-1)


@apply.register
def recurrent(layer: Recurrent, x: Tensor, w: Weights, context: ForwardContext) -> Tensor:
    state = context.initial.pop(0)[:, None]
    h, c = state[..., : layer.units], state[..., layer.units :]  # only an LSTM has a c
    outputs = []
    for from_input in affine(x, w["weight_ih"], w.get("bias_ih")).split(1, dim=1):
        from_state = affine(h, w["weight_hh"], w.get("bias_hh"))
        sums = from_input + from_state
        if isinstance(layer, layers.RNN):
            h = ACTIVATIONS[layer.activation](sums)
        elif isinstance(layer, layers.GRU):
            reset_gate, update_gate, _ = sums.sigmoid().chunk(3, dim=-1)
            hidden_new = from_state.chunk(3, dim=-1)[2]
            new_gate = (from_input.chunk(3, dim=-1)[2] + reset_gate * hidden_new).tanh()
            h = (h - new_gate) * update_gate + new_gate
        else:
            input_gate, forget_gate, cell_gate, output_gate = sums.chunk(4, dim=-1)
            c = forget_gate.sigmoid() * c + input_gate.sigmoid() * cell_gate.tanh()
            h = output_gate.sigmoid() * c.tanh()
        outputs.append(h)
    context.final.append(torch.cat([h, c], dim=-1)[:, 0])
    return torch.cat(outputs, dim=1)


@apply.register
def flatten(layer: layers.Flatten, x: Tensor, w: Weights, context: ForwardContext) -> Tensor:
    return (x.mT if layer.channels_first else x).flatten(1)[:, None]


@apply.register
def last(layer: layers.Last, x: Tensor, w: Weights, context: ForwardContext) -> Tensor:
    return x[:, -1:]


@apply.register
def mean(layer: layers.Mean, x: Tensor, w: Weights, context: ForwardContext) -> Tensor:
    return x.mean(dim=1, keepdim=True)


@apply.register
def scale(layer: layers.Scale, x: Tensor, w: Weights, context: ForwardContext) -> Tensor:
    return context.open_scaling(x, w["center"].detach()[:, None], w["scale"].detach()[:, None])


@apply.register
def normalize(layer: layers.Normalize, x: Tensor, w: Weights, context: ForwardContext) -> Tensor:
    targets = select_channels(x, context.targets)
    level = targets[:, -(layer.last or x.shape[1]) :].mean(dim=1, keepdim=True)
    scale = (targets - level).abs().mean(dim=1, keepdim=True) + layer.epsilon
    center = replace_channels(torch.zeros_like(x[:, :1]), context.targets, level)
    scale = replace_channels(torch.ones_like(center), context.targets, scale)
    return context.open_scaling(x, center, scale)


@apply.register
def inverse(layer: Inverse, x: Tensor, w: Weights, context: ForwardContext) -> Tensor:
    context.windows.pop()
    which = torch.arange(x.shape[2], device=x.device) % len(context.targets)
    center, scale = (select_channels(part, context.targets) for part in context.scalings.pop())
    return x * scale[..., which] + center[..., which]


@apply.register
def skip(layer: layers.Skip, x: Tensor, w: Weights, context: ForwardContext) -> Tensor:
    ahead = torch.arange(x.shape[2] // len(context.targets), device=x.device)
    steps = ahead % layer.lag - layer.lag
    return x + select_channels(context.windows[-1][:, steps], context.targets).flatten(1)[:, None]


@apply.register
def linear_skip(layer: layers.LinearSkip, x: Tensor, w: Weights, context: ForwardContext) -> Tensor:
    return x + affine(context.windows[-1].flatten(1)[:, None], w["weight"])
