"""The definition of each layer that is not a composition of others.

Values are [N, steps, width], with one step once flat. Weights are [N or 1, *shape].
"""

from collections.abc import Callable
from functools import partial, singledispatch

import torch
from torch import Tensor
from torch.nn import functional

from tsengine import layers
from tsengine.layers.fused import DenseWithHead
from tsengine.layers.gather import ZEROS
from tsengine.layers.recurrent import Recurrent

Weights = dict[str, Tensor]

FUNCTIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "leaky_relu": functional.leaky_relu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
    "elu": functional.elu,
    "selu": functional.selu,
    "softplus": functional.softplus,
    "abs": torch.abs,
    "square": torch.square,
    "sqrt": torch.sqrt,
    "reciprocal": torch.reciprocal,
    "exp": torch.exp,
    "log": torch.log,
    "sin": torch.sin,
    "cos": torch.cos,
    "trunc": torch.trunc,
    None: lambda x: x,
}
_OPERATIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "add": torch.add,
    "subtract": torch.sub,
    "multiply": torch.mul,
    "divide": torch.div,
    "clamp_min": torch.clamp_min,
    "clamp_max": torch.clamp_max,
    "greater": lambda a, b: (a > b).to(a.dtype),
    "equal": lambda a, b: (a == b).to(a.dtype),
    "mask": lambda a, b: torch.where(b != 0, a, 0),
}
_REDUCTIONS: dict[str, Callable[[Tensor, int], Tensor]] = {
    "sum": lambda x, axis: x.sum(axis, keepdim=True),
    "mean": lambda x, axis: x.mean(axis, keepdim=True),
    "mean_abs": lambda x, axis: x.abs().mean(axis, keepdim=True),
    "mean_square": lambda x, axis: x.square().mean(axis, keepdim=True),
    "max": lambda x, axis: x.amax(axis, keepdim=True),
}


@singledispatch
def apply(layer: layers.Layer, w: Weights, *inputs: Tensor) -> Tensor:
    """A layer without inputs gets the graph's, for its batch size, dtype and device."""
    raise NotImplementedError(f"the reference backend has no {layer.kind}")


def affine(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    y = x @ weight[0].T if len(weight) == 1 else x @ weight.mT
    return y if bias is None else y + bias[:, None]


@apply.register
def dense(layer: layers.Dense, w: Weights, x: Tensor, *residual: Tensor) -> Tensor:
    return sum(residual, FUNCTIONS[layer.activation](affine(x, w["weight"], w.get("bias"))))


@apply.register
def dense_with_head(layer: DenseWithHead, w: Weights, x: Tensor) -> Tensor:
    hidden = affine(x, w["weight"], w.get("bias")).relu()
    return affine(hidden, w["head_weight"], w.get("head_bias"))


@apply.register
def conv1d(layer: layers.Conv1d, w: Weights, x: Tensor, *residual: Tensor) -> Tensor:
    spans = functional.pad(x, (0, 0, *layer.pads)).unfold(1, layer.taps[-1] + 1, layer.stride)
    patches = spans[..., :: layer.dilation].mT.flatten(2)  # [N, positions, kernel * channels]
    y = FUNCTIONS[layer.activation](affine(patches, w["weight"].flatten(2), w.get("bias")))
    return sum(residual, y.unfold(1, layer.pool, layer.pool).mean(-1) if layer.pool > 1 else y)


@apply.register
def activate(layer: layers.Activate, w: Weights, x: Tensor) -> Tensor:
    if layer.activation in ("leaky_relu", "elu"):
        y: Tensor = getattr(functional, layer.activation)(x, layer.slope)
        return y
    return FUNCTIONS[layer.activation](x)


@apply.register
def detach(layer: layers.Detach, w: Weights, x: Tensor) -> Tensor:
    return x.detach()


@apply.register
def max_pool(layer: layers.MaxPool, w: Weights, x: Tensor) -> Tensor:
    padded = functional.pad(x, (0, 0, *layer.pads), value=-torch.inf)
    return padded.unfold(1, layer.size, layer.output_stride).max(-1).values


@apply.register
def avg_pool(layer: layers.AvgPool, w: Weights, x: Tensor) -> Tensor:
    padded = functional.pad(x, (0, 0, *layer.pads))
    return padded.unfold(1, layer.size, layer.output_stride).mean(-1)


@apply.register
def elementwise(layer: layers.Elementwise, w: Weights, a: Tensor, b: Tensor) -> Tensor:
    return _OPERATIONS[layer.operation](a, b)


@apply.register
def reduce(layer: layers.Reduce, w: Weights, x: Tensor) -> Tensor:
    return _REDUCTIONS[layer.operation](x, 1 if layer.axis == "time" else 2)


@apply.register
def matmul(layer: layers.MatMul, w: Weights, a: Tensor, b: Tensor) -> Tensor:
    a, b = (torch.unflatten(x, 1, (layer.groups, -1)) for x in (a, b))
    return (a @ b).flatten(1, 2)


@apply.register
def gather(layer: layers.Gather, w: Weights, *inputs: Tensor) -> Tensor:
    """Its index is made on the device, as a copy from the host would synchronise."""
    like, parts = inputs[0], []
    for run, repeats, hop in layer.blocks:
        if run.input == ZEROS:
            parts.append(like.new_zeros(like.shape[0], repeats * run.length))
        elif repeats == 1 and run.stride == 1:
            parts.append(inputs[run.input].flatten(1)[:, run.start : run.start + run.length])
        else:
            starts = run.start + hop * torch.arange(repeats, device=like.device)
            index = starts[:, None] + run.stride * torch.arange(run.length, device=like.device)
            parts.append(inputs[run.input].flatten(1).index_select(1, index.flatten()))
    joined = parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
    return torch.unflatten(joined, 1, (layer.steps or 1, -1))


@apply.register
def constant(layer: layers.Constant, w: Weights, like: Tensor) -> Tensor:
    values = [like.new_full((1,), value) for value in layer.numbers]
    return torch.cat(values).expand(like.shape[0], 1, -1)


@apply.register
def weight(layer: layers.Weight, w: Weights, like: Tensor) -> Tensor:
    return torch.unflatten(w["weight"], 1, (-1, layer.width)).expand(like.shape[0], -1, -1)


def recur(layer: Recurrent, w: Weights, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    """The output, and the final state. A state is [N, state size]."""
    h, c = state[:, None, : layer.units], state[:, None, layer.units :]  # only an LSTM has a c
    squash, outputs = FUNCTIONS[layer.options["activation"]], []
    for from_input in affine(x, w["weight_ih"], w.get("bias_ih")).split(1, dim=1):
        from_state = affine(h, w["weight_hh"], w.get("bias_hh"))
        sums = from_input + from_state
        if isinstance(layer, layers.RNN):
            h = squash(sums)
        elif isinstance(layer, layers.GRU):
            reset_gate, update_gate, _ = sums.sigmoid().chunk(3, dim=-1)
            hidden_new = from_state.chunk(3, dim=-1)[2]
            new_gate = squash(from_input.chunk(3, dim=-1)[2] + reset_gate * hidden_new)
            h = (h - new_gate) * update_gate + new_gate
        else:
            input_gate, forget_gate, cell_gate, output_gate = sums.chunk(4, dim=-1)
            c = forget_gate.sigmoid() * c + input_gate.sigmoid() * squash(cell_gate)
            h = output_gate.sigmoid() * squash(c)
        outputs.append(h)
    steps = (outputs if layer.return_sequences else [h]) + [c] * layer.options.get("return_cell", 0)
    return torch.cat(steps, dim=1), torch.cat([h, c], dim=-1)[:, 0]
