"""What a list of layers means, in `torch.nn` and plain torch.

Of the engine it reads only `network.layers` and `layer_weights`. A value is [batch, steps, width],
or [batch, width] once it is flat.
"""

from functools import cache, partial, reduce

import torch
from torch import nn
from torch.func import functional_call
from torch.nn import functional as F

FUNCTIONS = {"gelu_tanh": partial(F.gelu, approximate="tanh"), None: lambda x: x}
FUNCTIONS |= {f.__name__: f for f in (F.gelu, F.silu, F.elu, F.selu, F.softplus, F.leaky_relu)}
OPERATIONS = {
    "greater": lambda a, b: (a > b).to(a),
    "equal": lambda a, b: (a == b).to(a),
    "mask": lambda a, b: a.masked_fill(b == 0, 0),
}
REDUCTIONS = {
    "mean_abs": lambda x, axis: x.abs().mean(axis),
    "mean_square": lambda x, axis: x.square().mean(axis),
    "max": torch.amax,
}


def function(name, others):
    return others[name] if name in others else getattr(torch, name)


class Oracle:
    """A network's architecture, as a differentiable function of its input and weights."""

    def __init__(self, network):
        self.layers, self.future_steps = network.layers, network.future_steps
        self.window, roles = network.window, list(enumerate(network.roles or ()))
        self.targets = [channel for channel, role in roles if role == "target"]
        self.known = [channel for channel, role in roles if role == "future"]
        self.names = {layer.name: position for position, layer in enumerate(self.layers)}

        count = network.weights.shape[1]
        numbered = network.with_weights(torch.arange(count, dtype=torch.float64)[None])
        self.trainable, self.columns = torch.ones(count, dtype=torch.bool), []
        for position, layer in enumerate(self.layers):
            if layer.tied_to is not None:
                self.columns.append(self.columns[self.position(layer.tied_to, position)])
                continue
            own = {name: w[0].long() for name, w in numbered.layer_weights(position).items()}
            every = layer.frozen is True or layer.kind == "Scale"
            for name in own if every else layer.frozen or ():
                self.trainable[own[name]] = False
            self.columns.append(own)

    def position(self, reference, reader):
        if isinstance(reference, str):
            return self.names[reference]
        return reference if reference >= 0 else reader + reference

    def __call__(self, x, weights, model_index=None, newest=None):
        """With `newest`, each row of `x` is a whole history that ends at that step."""
        weights = torch.where(self.trainable, weights, weights.detach())
        if len(weights) == 1:
            return _Pass(self, x, newest).run(weights[0])
        model_index = torch.arange(len(x)) if model_index is None else model_index
        outputs = []
        for model in model_index.unique():
            rows = model_index == model
            own = _Pass(self, x[rows], None if newest is None else newest[rows])
            outputs.append(own.run(weights[model]))
        return torch.cat(outputs)[model_index.argsort(stable=True).argsort()]


def with_time(x):
    return x if x.dim() == 3 else x[:, None]


def broadcast(operation, a, b):
    return operation(a, b) if a.dim() == b.dim() else operation(with_time(a), with_time(b))


@cache
def _recurrent_module(kind, inputs, units, **options):
    return getattr(nn, kind)(inputs, units, batch_first=True, device="meta", **options)


class _Pass:
    """One model on one batch. It has a method for each kind of layer."""

    def __init__(self, oracle, x, newest):
        self.oracle, self.newest, self.scalings = oracle, newest, []
        end = x.shape[1] - oracle.future_steps
        self.given = {"input": x[:, :end], "future": x[:, end:, oracle.known]}

    def run(self, weights):
        oracle, values = self.oracle, {-1: self.given["input"]}
        for position, layer in enumerate(oracle.layers):
            inputs = [
                self.given[x] if x in self.given else values[oracle.position(x, position)]
                for x in layer.inputs or [-1]
            ]
            w = {name: weights[columns] for name, columns in oracle.columns[position].items()}
            values[position] = y = getattr(self, layer.kind)(layer, w, *inputs)
        return y

    def Dense(self, layer, w, x):
        return function(layer.activation, FUNCTIONS)(F.linear(x, **w))

    def Activate(self, layer, w, x):
        slope = [layer.slope] * (layer.activation in ("leaky_relu", "elu"))
        return function(layer.activation, FUNCTIONS)(x, *slope)

    def _padded(self, layer, x, value=0.0):
        sides = layer.padding if isinstance(layer.padding, tuple) else [layer.padding] * 2
        return F.pad(x.mT, sides, value=value)

    def Conv1d(self, layer, w, x):
        padded, options = self._padded(layer, x), (layer.stride, 0, layer.dilation)
        y = F.conv1d(padded, w["weight"].mT, w.get("bias"), *options)
        return F.avg_pool1d(function(layer.activation, FUNCTIONS)(y), layer.pool).mT

    def MaxPool(self, layer, w, x):
        padded = self._padded(layer, x, -torch.inf)
        return F.max_pool1d(padded, layer.size, layer.stride, return_indices=True)[0].mT

    def AvgPool(self, layer, w, x):
        return F.avg_pool1d(self._padded(layer, x), layer.size, layer.stride).mT

    def RNN(self, layer, w, x, *state):
        zeros = x.new_zeros(len(w["weight_ih"]))
        w = {"bias_ih": zeros, "bias_hh": zeros} | w
        state = [with_time(part).transpose(0, 1).contiguous() for part in state]
        state = state or [x.new_zeros(1, len(x), layer.units)] * (1 + (layer.kind == "LSTM"))
        if layer.kind != "RNN" and layer.activation == "relu":
            y, final = _gated_with_relu(w, x, *(part[0] for part in state))
        else:
            options = {"nonlinearity": layer.activation} if layer.kind == "RNN" else {}
            module = _recurrent_module(layer.kind, x.shape[2], layer.units, **options)
            named = {f"{name}_l0": value for name, value in w.items()}
            y, final = functional_call(module, named, (x, state if state[1:] else state[0]))
        y = y if layer.return_sequences else self.Last(layer, w, y)
        if getattr(layer, "return_cell", False):
            return torch.cat([with_time(y), final[1].view(len(x), 1, -1)], 1)
        return y

    GRU = LSTM = RNN

    def Elementwise(self, layer, w, a, b):
        return broadcast(function(layer.operation, OPERATIONS), a, b)

    def Add(self, layer, w, *inputs):
        return reduce(partial(broadcast, getattr(torch, layer.kind.lower())), inputs)

    Subtract = Multiply = Divide = Add

    def Detach(self, layer, w, x):
        return x.detach()

    def Clamp(self, layer, w, x):
        return x if layer.low is layer.high is None else x.clamp(layer.low, layer.high)

    def Constant(self, layer, w, like):
        return like.new_tensor(layer.values).expand(len(like), -1)

    def Weight(self, layer, w, like):
        values = w["weight"].expand(len(like), -1)
        return values.unflatten(1, (layer.steps, -1)) if layer.steps else values

    def Embedding(self, layer, w, x):
        number = x[..., 0].detach().trunc()
        valid = (number >= 0) & (number < layer.classes)
        found = F.embedding(number.where(valid, 0).long(), w["weight"].T)
        return found.masked_fill(~valid[..., None], torch.nan)

    def LayerNorm(self, layer, w, x):
        return F.layer_norm(x, x.shape[-1:], w.get("weight"), w.get("bias"), layer.epsilon)

    def Softmax(self, layer, w, x):
        return with_time(x).softmax(1 if layer.axis == "time" else 2).reshape(x.shape)

    def Reduce(self, layer, w, x):
        along = function(layer.operation, REDUCTIONS)
        return along(with_time(x), 1) if layer.axis == "time" else along(x, -1)[..., None]

    def Mean(self, layer, w, x):
        return x.mean(1)

    def MatMul(self, layer, w, a, b):
        pairs = zip(*(with_time(x).chunk(layer.groups, 1) for x in (a, b)), strict=True)
        return torch.cat([torch.bmm(*pair) for pair in pairs], 1).reshape(*a.shape[:-1], -1)

    def Gather(self, layer, w, *inputs):
        parts = []
        for number, start, stride, length in layer.runs:
            if number < 0:
                parts.append(inputs[0].new_zeros(len(inputs[0]), length))
            else:
                parts.append(inputs[number].flatten(1)[:, start + stride * torch.arange(length)])
        joined = torch.cat(parts, 1)
        return joined.unflatten(1, (layer.steps, -1)) if layer.steps else joined

    def Flatten(self, layer, w, x):
        return (x.mT if layer.channels_first else x).flatten(1)

    def Last(self, layer, w, x):
        return x[:, -1] if self.newest is None else x[torch.arange(len(x)), self.newest]

    def Reshape(self, layer, w, x):
        return x.reshape(len(x), layer.steps, layer.width)

    def Transpose(self, layer, w, x):
        return with_time(x).mT

    def Slice(self, layer, w, x):
        axis, whole = 1 if layer.axis == "time" else 2, with_time(x)
        kept = range(whole.shape[axis])[layer.start : layer.stop : layer.step]
        y = whole.index_select(axis, torch.tensor(kept))
        return y if x.dim() == 3 else y[:, 0]

    def Pad(self, layer, w, x):
        mode = {"zeros": "constant", "edge": "replicate"}.get(layer.mode, layer.mode)
        return F.pad(x.mT, (layer.before, layer.after), mode).mT

    def Repeat(self, layer, w, x):
        return with_time(x).expand(-1, layer.steps, -1)

    def Concatenate(self, layer, w, *inputs):
        if layer.axis == "width" and all(x.dim() == 2 for x in inputs):
            return torch.cat(inputs, 1)
        return torch.cat([with_time(x) for x in inputs], 1 if layer.axis == "time" else 2)

    def _scale(self, x, center, scale):
        """`center` and `scale` are [batch or 1, 1, channels]."""
        known = self.oracle.known
        self.scalings.append((self.given, center, scale))
        future = (self.given["future"] - center[..., known]) / scale[..., known]
        self.given = {"input": (x - center) / scale, "future": future}
        return self.given["input"]

    def Scale(self, layer, w, x):
        return self._scale(x, w["center"][None, None], w["scale"][None, None])

    def Normalize(self, layer, w, x):
        is_target = torch.isin(torch.arange(x.shape[2]), torch.tensor(self.oracle.targets))
        center = x[:, -(layer.last or x.shape[1]) :].mean(1, keepdim=True)
        scale = (x - center).abs().mean(1, keepdim=True) + layer.epsilon
        return self._scale(x, center.where(is_target, 0), scale.where(is_target, 1))

    def Unscale(self, layer, w, x):
        (self.given, center, scale), targets = self.scalings.pop(), self.oracle.targets
        steps = x.reshape(len(x), -1, len(targets))
        return (steps * scale[..., targets] + center[..., targets]).reshape(x.shape)

    Denormalize = Unscale

    def Skip(self, layer, w, x):
        season = self.given["input"][:, -layer.lag :, self.oracle.targets].flatten(1)
        return x + season.repeat(1, x.shape[1])[:, : x.shape[1]]

    def LinearSkip(self, layer, w, x):
        return x + F.linear(self.given["input"].flatten(1), w["weight"])


def _gated_with_relu(w, x, h, c=None):
    """A GRU or an LSTM with ReLU in place of tanh, which `torch.nn` lacks."""
    outputs = []
    for new in F.linear(x, w["weight_ih"], w["bias_ih"]).unbind(1):
        old = F.linear(h, w["weight_hh"], w["bias_hh"])
        if c is None:
            (reset, update, _), units = (new + old).sigmoid().chunk(3, 1), h.shape[1]
            candidate = (new[:, -units:] + reset * old[:, -units:]).relu()
            h = candidate + update * (h - candidate)
        else:
            enter, forget, candidate, leave = (new + old).chunk(4, 1)
            c = forget.sigmoid() * c + enter.sigmoid() * candidate.relu()
            h = leave.sigmoid() * c.relu()
        outputs.append(h)
    return torch.stack(outputs, 1), (h, c)
