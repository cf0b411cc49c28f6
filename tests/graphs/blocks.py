"""The blocks of random graphs. Each adds layers to a `Sketch` that read `x`, and gives the last.

They keep a graph well conditioned, so that parity is a fair demand. One factor of a product is
bounded, a root or a divisor is far from zero, and a step function reads only the window.
"""

from dataclasses import replace

from tsengine.layers import (
    GRU,
    LSTM,
    RNN,
    Activate,
    Add,
    AvgPool,
    Clamp,
    Concatenate,
    Constant,
    Conv1d,
    Dense,
    Detach,
    Divide,
    Elementwise,
    Embedding,
    Flatten,
    Gather,
    Last,
    LayerNorm,
    MatMul,
    MaxPool,
    Mean,
    Multiply,
    Pad,
    Reduce,
    Repeat,
    Reshape,
    Slice,
    Softmax,
    Subtract,
    Transpose,
    Weight,
)


def dense(g, x, units=None):
    return g.add(Dense(units or g.width(), g.activation(), g.chance(0.7)), x)


def activate(g, x):
    name = g.pick(g.activation() or "tanh", "sin", "cos", *g.kinked("abs", "leaky_relu", "elu"))
    sloped = name in g.kinked("leaky_relu", "elu")
    bounded = g.add(Activate("tanh"), x) if name in ("sin", "cos") else x
    return g.add(Activate(name, g.pick(None, 0.2, -1.5) if sloped else None), bounded)


def _positive(g, x):
    return g.add(Add(), g.add(Activate("sigmoid"), x), g.add(Constant(0.5)))


def function(g, x):
    name = g.pick("square", "sqrt", "reciprocal", "exp", "log")
    return g.add(Activate(name), _positive(g, x))


def detach(g, x):
    return g.add(Add(), x, g.chain(x, Activate("tanh"), Detach()))


def _partner(g, x):
    """A value that broadcasts against `x`."""
    steps, width, flat = g.shape(x)
    earlier = g.pick(x, *(y for y in g.trunk if g.shape(y)[::2] == (steps, flat)))
    form, columns = g.rng.randrange(6), g.pick(width, width, 1)
    if form == 0:
        return g.add(Constant([g.rng.randint(1, 8) / 4 for _ in range(columns)]))
    if form == 1:
        weight = g.add(Weight(columns, None if g.carry or flat else g.pick(None, steps), 0.5))
        return dense(g, weight, columns) if g.chance(0.3) else weight
    if form == 2 and not g.carry:
        return dense(g, summary(g, g.pick(*g.trunk)), columns)
    return earlier if g.shape(earlier).width in (1, width) else dense(g, earlier, columns)


def join(g, x):
    kind, other = g.pick(Add, Subtract, Multiply, Divide), _partner(g, x)
    if kind is Divide:
        return g.add(kind(), x, _positive(g, other))
    if kind is Multiply:
        other = g.add(Activate("tanh"), other)
    inputs = [x, other] + ([_partner(g, x)] if kind is not Multiply and g.chance(0.2) else [])
    return g.add(kind(), *g.rng.sample(inputs, len(inputs)))


def residual(g, x):
    y = dense(g, dense(g, x) if g.chance(0.5) else x, g.shape(x).width)
    return g.add(Add(), *g.pick((x, y), (y, x)))


def concatenate(g, x):
    axis = g.axis(x)
    other = {"width": slice(None, None, 2), "time": slice(1, 2)}[axis]
    alike = [y for y in (x, *g.trunk) if g.shape(y)[other] == g.shape(x)[other]]
    inputs = [x, *g.rng.choices(alike, k=g.pick(1, 1, 2))]
    return g.add(Concatenate(axis), *g.rng.sample(inputs, len(inputs)))


def clamp(g, x):
    if g.smooth:
        return g.add(Elementwise("subtract"), x, _partner(g, x))
    if g.chance(0.5):
        return g.add(Clamp(*g.pick((-0.25, 0.5), (None, 0.25), (-0.5, None), (None, None))), x)
    limit = dense(g, x, g.pick(1, g.shape(x).width))
    return g.add(Elementwise(g.pick("clamp_min", "clamp_max")), x, limit)


def normalize(g, x):
    if g.chance(0.5):
        return g.add(Softmax(g.axis(x)), x)
    return g.add(LayerNorm(g.pick(0.25, 1.0), g.chance(0.7), g.chance(0.7)), x)


def reduce(g, x):
    operation = g.pick("sum", "mean", "mean_square", *g.kinked("mean_abs", "max"))
    bounded = g.add(Activate("tanh"), x) if operation in ("sum", "mean_square") else x
    return g.add(Add(), x, g.add(Reduce(operation, g.axis(x)), bounded))


def cut(g, x):
    axis = g.axis(x)
    size = g.shape(x).steps if axis == "time" else g.shape(x).width
    start, step = g.rng.randrange(size), g.pick(None, None, 2, 3, -1, -2)
    stop = g.pick(None, g.rng.randint(start + 1, size)) if (step or 1) > 0 else None
    return g.add(Slice(g.pick(None, start, start - size), stop, step, axis), x)


def classes(g, x):
    """Adds a step function of one channel of the window."""
    if g.shape(x)[::2] != g.shape("input")[::2]:
        x = "input"
    channel = g.rng.randrange(g.shape("input").width)
    values = g.add(Slice(channel, channel + 1, axis="width"), "input")
    if g.chance(0.5):
        count = g.pick(2, 3, 9)
        found = g.chain(values, Clamp(0, count - 1), Embedding(count, g.shape(x).width))
        return g.add(Add(), x, found)
    whole, zero = g.add(Activate("trunc"), values), g.add(Constant(0))
    flags = g.add(Elementwise(g.pick("greater", "equal")), whole, zero)
    return g.add(Elementwise("mask"), x, flags)


def _recurrent_layer(g):
    kind, activation = g.pick(RNN, GRU, LSTM), g.pick("tanh", "tanh", *g.kinked("relu"))
    return kind(g.width(), activation=activation, biases=g.rng.randint(0, 2))


def recurrent(g, x):
    return g.add(_recurrent_layer(g), x)


def tied(g, x):
    """One layer on two values, such as both directions of time."""
    sliding = () if g.carry else (Conv1d(g.width(), 2, padding="causal"),)
    layer = g.pick(Dense(g.width(), "tanh"), LayerNorm(0.5), _recurrent_layer(g), *sliding)
    first = g.add(layer, x)
    other = g.add(Activate("tanh") if g.carry else Slice(step=-1), x)
    second = g.add(replace(layer, tied_to=g.reference(first)), g.pick(x, other, other))
    return g.add(g.pick(Add(), Concatenate()), first, second)


def decoder(g, x):
    """A recurrent layer that starts from the final state of another."""
    layer = _recurrent_layer(g)
    encoder = replace(layer, return_sequences=g.chance(0.5))
    if isinstance(layer, LSTM):
        both = g.add(replace(encoder, return_cell=True), x)
        state = [g.add(Slice(-2, -1), both), g.add(Last(), both)]
    else:
        h = g.add(encoder, x)
        state = [g.add(Last(), h) if encoder.return_sequences else h]
    if g.chance(0.2):
        state[0] = g.add(Weight(layer.units, value=0.25))
    steps = g.add(Repeat(g.pick(1, 3)), state[-1]) if g.chance(0.5) else g.pick(*g.trunk)
    return g.add(layer, steps, *state)


def conv(g, x):
    kernel, pool = g.rng.randint(1, 5), g.pick(1, 1, 2, 3)
    dilation, stride = g.pick((1, 1), (1, 1), (2, 1), (1, 2), (3, 2))
    after, field = g.rng.randint(0, 3), (kernel - 1) * dilation + (pool - 1) * stride + 1
    padding = (max(g.rng.randint(0, 3), field - g.shape(x).steps - after), after)
    options = (padding, pool, g.chance(0.5), dilation, stride)
    return g.add(Conv1d(g.width(), kernel, g.activation(), *options), x)


def pool(g, x, padded=True):
    size = g.rng.randint(1, min(g.shape(x).steps, 4))
    padding = (g.rng.randrange(size), g.rng.randrange(size)) if padded else 0
    return g.add(g.pick(AvgPool, *g.kinked(MaxPool))(size, g.pick(1, 2, 3), padding), x)


def pad(g, x):
    most = min(3, g.shape(x).steps - 1)
    mode = g.pick("zeros", "edge", "reflect", "circular")
    return g.add(Pad(g.rng.randint(0, most), g.rng.randint(0, most), mode), x)


def reshape(g, x):
    size = g.shape(x).size
    steps = g.pick(*(n for n in range(1, 13) if size % n == 0))
    turns = g.shape(x).width < 14 and g.chance(0.5)
    y = g.add(Transpose() if turns else Reshape(steps, size // steps), x)
    return dense(g, y) if g.shape(y).width > 40 else y


def gather(g, x):
    inputs, steps, runs = [x, g.pick(*g.trunk)], g.rng.randint(1, 4), []
    for _ in range(g.rng.randint(1, 5)):
        number, stride = g.pick(-1, 0, 0, 0, 1, 1), g.pick(1, 1, 0, 2, 3, -1, -2)
        start = g.rng.randrange(size := g.shape(inputs[number]).size)
        fits = 0 <= start + stride * (steps - 1) < size
        runs.append((number, start, stride if fits else 0, steps))
    return g.add(Gather(runs, steps), *inputs)


def attention(g, x):
    steps = g.shape(x).steps
    groups, width = g.pick(*(n for n in (1, 1, 2, 3) if steps % n == 0)), g.pick(1, 2, 5, 9)
    queries = g.add(Dense(steps // groups, "tanh"), x)
    if groups == 1:
        keys = g.chain(x, Dense(width, "tanh"), Transpose())
        queries = g.add(MatMul(), g.add(Dense(width, "tanh"), x), keys)
    return g.add(MatMul(groups), g.add(Softmax(), queries), dense(g, x))


def summary(g, x):
    """Removes the time axis."""
    final = replace(_recurrent_layer(g), return_sequences=False)
    whole = (Flatten(), Flatten(channels_first=True), Mean())
    return g.add(g.pick(Last(), Last(), final, *(() if g.carry else whole)), x)


def unpadded(g, x):
    """A convolution or a pool that a rollout can stream."""
    if g.chance(0.25):
        return pool(g, x, padded=False)
    kernel, dilation, stride, size = g.pick(2, 3), g.pick(1, 2, 3), g.pick(1, 1, 2), g.pick(1, 1, 2)
    layer = Conv1d(g.width(), kernel, g.activation(), 0, size, True, dilation, stride)
    return g.add(layer, x) if layer.receptive_field <= g.shape(x).steps else dense(g, x)


def causal(g, x):
    """A residual block of a TCN."""
    width, dilation = g.pick(g.shape(x).width, g.width()), g.pick(1, 1, 2, 4)
    y = g.add(Conv1d(width, g.pick(2, 3), g.activation(), "causal", dilation=dilation), x)
    return g.add(Add(), y, x if width == g.shape(x).width else g.add(Conv1d(width, 1), x))


def _gain_and_shift(g, x):
    gain, shift = (g.add(Weight(g.shape(x).width, value=value)) for value in (0.75, 0.125))
    return g.add(Add(), g.add(Multiply(), x, gain), shift)


def batch_norm(g, x):
    sliding = () if g.carry or g.shape(x).flat else (Conv1d(g.width(), 3, padding=1),)
    y = _gain_and_shift(g, g.add(g.pick(Dense(g.width()), *sliding), x))
    return g.add(Activate(g.activation() or "tanh"), y)


def decomposition(g, x):
    """As in DLinear: a map along time of each channel's trend, and one of the rest."""
    trend, steps = g.chain(x, Pad(1, 1, "edge"), AvgPool(3, 1)), g.pick(1, 2, 3)
    parts = (trend, g.add(Subtract(), x, trend))
    y = g.add(Add(), *(g.chain(part, Transpose(), Dense(steps)) for part in parts))
    y = g.add(Transpose(), y)
    return g.add(Activate("tanh"), _gain_and_shift(g, y) if g.chance(0.5) else y)


def narrow_head(g, x):
    x = x if g.shape(x).width <= 4 else g.add(Dense(g.pick(1, 4), "tanh"), x)
    hidden = g.add(Dense(g.width(), "tanh" if g.smooth else "relu", g.chance(0.7)), x)
    return g.add(Dense(1, bias=g.chance(0.7)), hidden)


#: These take a flat value too.
PER_STEP = [dense, dense, activate, function, join, join, residual, concatenate, clamp, normalize]
PER_STEP += [reduce, reduce, cut, detach, batch_norm, narrow_head]
CARRIED = [*PER_STEP, classes, tied, *[recurrent] * 5]
WINDOWED = [*PER_STEP, classes, classes, tied, tied, recurrent, recurrent, *[conv] * 4, pool, pool]
WINDOWED += [decoder, pad, reshape, gather, attention] * 2
STREAMED = [*[unpadded] * 6, *[causal] * 3, dense, residual, join, batch_norm]
FOLDED = [*[decomposition] * 4, batch_norm, pool, conv]
