"""Random networks and rollouts."""

import warnings

import torch
from hypothesis import strategies as st

import tsengine as te
from tsengine import layers
from tsengine.layers.activate import ACTIVATIONS

SMOOTH = ("tanh", "sigmoid", "gelu", "gelu_tanh", "silu", None)

# On both sides of each register block and vector width.
widths = st.sampled_from([1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17, 33])
batches = st.sampled_from([1, 2, 3, 5, 8, 9, 17, 24, 25, 49, 100, 200, 390])
seeds = st.integers(0, 2**31)


@st.composite
def recurrent_layers(draw, smooth=False):
    units, biases = draw(widths), draw(st.integers(0, 2))
    cell = draw(st.sampled_from(["tanh", "gru", "lstm"] + ([] if smooth else ["relu"])))
    if cell in ("tanh", "relu"):
        return layers.RNN(units, cell, biases=biases)
    return (layers.GRU if cell == "gru" else layers.LSTM)(units, biases=biases)


@st.composite
def sliding_layers(draw, steps, smooth):
    """A convolution or a pool that fits `steps`."""
    small = st.integers(1, 3)
    if draw(st.integers(0, 2)) == 2:
        size = draw(st.integers(1, min(steps, 4)))
        kind = layers.AvgPool if smooth or draw(st.booleans()) else layers.MaxPool
        return kind(size, draw(small), draw(st.tuples(*[st.integers(0, size - 1)] * 2)))
    kernel, pool = draw(st.integers(1, 5)), draw(small)
    dilation, stride = draw(st.sampled_from([(1, 1), (1, 1), (2, 1), (1, 2), (3, 2)]))
    after = draw(st.integers(0, 3))
    reach = (kernel - 1) * dilation + (pool - 1) * stride + 1
    padding = (max(draw(st.integers(0, 3)), reach - steps - after), after)
    activation = draw(st.sampled_from(SMOOTH if smooth else ("relu", *ACTIVATIONS)))
    bias = draw(st.booleans())
    return layers.Conv1d(draw(widths), kernel, activation, padding, pool, bias, dilation, stride)


@st.composite
def per_step_layers(draw, smooth):
    activation = draw(st.sampled_from(SMOOTH if smooth else ACTIVATIONS))
    if activation and draw(st.integers(0, 3)) == 3:
        return layers.Activate(activation, draw(st.sampled_from([0.01, 0.2, -1.5])))
    return layers.Dense(draw(widths), activation, draw(st.booleans()))


@st.composite
def networks(draw, *, carry=False, smooth=False, normalize=True):
    """A float64 forecaster. With `smooth` it has no kink for rounding to land either side of."""
    window = draw(st.integers(1, 12))
    others = draw(st.lists(st.sampled_from(["target", "future", "past"]), max_size=3))
    roles = draw(st.permutations(["target", *others]))
    generator = torch.Generator().manual_seed(draw(seeds))

    chain, inverses = [], []
    if draw(st.booleans()):
        center, scale = torch.rand(2, len(roles), generator=generator)
        chain.append(layers.Scale(center, scale + 0.5))
        inverses.insert(0, layers.Unscale())
    if normalize and not (carry or smooth) and window > 2 and draw(st.booleans()):
        chain.append(layers.Normalize(draw(st.none() | st.integers(1, window))))
        inverses.insert(0, layers.Denormalize())
    for _ in range(draw(st.integers(int(carry), 3))):
        kinds = [recurrent_layers(smooth), per_step_layers(smooth)]
        if not carry:
            steps = layers.Graph(window, len(roles), chain, targets=[0]).output.steps
            kinds.append(sliding_layers(steps, smooth))
        chain.append(draw(st.one_of(kinds)))

    whole = [layers.Flatten(), layers.Flatten(channels_first=True), layers.Mean()]
    over_time = draw(st.sampled_from([layers.Last(), None, *([] if carry else whole)]))
    chain += [over_time] if over_time else []
    chain += draw(st.lists(per_step_layers(smooth), max_size=2))
    chain.append(layers.Dense(roles.count("target") * draw(st.sampled_from([1, 1, 2, 5]))))
    if over_time and not carry:
        skips = [layers.LinearSkip(), layers.Skip(draw(st.integers(1, window)))]
        chain += draw(st.lists(st.sampled_from(skips), unique=True))

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "pooling discards")
        network = te.Network(
            window, chain + inverses, roles=roles, seed=draw(seeds), dtype=torch.float64
        )
    return network.requires_grad_(False)


def fleet_of(network, models):
    """Different models, with no weight left at zero, that float32 holds exactly."""
    fleet = network.repeat(models, seed=1).requires_grad_(False)
    noise = torch.rand(fleet.weights.shape, generator=torch.Generator().manual_seed(2))
    fleet.weights.copy_((fleet.weights + 0.02 * noise).float())
    return fleet


@st.composite
def fleets(draw, network, count):
    """Weights for `count` series in one of the three ways, and their model_index."""
    models = draw(st.sampled_from([1, 1, "each", 2, 7]))
    if models == 1 or models == "each":
        return fleet_of(network, count if models == "each" else 1), None
    generator = torch.Generator().manual_seed(draw(seeds))
    return fleet_of(network, models), torch.randint(models, (count,), generator=generator)


def values(seed, *size, scale=1.0):
    """float64 values that float32 holds exactly."""
    return (scale * torch.randn(size, generator=torch.Generator().manual_seed(seed))).double()


@st.composite
def rollouts(draw, normalize=True, most=40):
    """A network, a history, a number of steps, and any mix of options. No count is above `most`."""

    def one_of(*counts):
        return min(draw(st.sampled_from(counts)), most)

    carry = draw(st.booleans())
    network = draw(networks(carry=carry, normalize=normalize))
    count, steps = one_of(1, 2, 5, 11, 40), one_of(1, 3, 7, 35)
    seed = draw(seeds)
    generator = torch.Generator().manual_seed(seed)
    options = {"state": "carry" if carry else "window"}

    if draw(st.integers(0, 3)) == 3:
        network, options["ensemble"] = fleet_of(network, 3), True
    else:
        network, options["model_index"] = draw(fleets(network, count))
    window, spare = network.window, one_of(0, 5, 40)
    if draw(st.booleans()):
        lengths = window + torch.randint(spare + 1, (count,), generator=generator)
        options["offsets"] = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
        history = values(seed, int(lengths.sum()), network.channels)
    else:
        lengths = torch.full((count,), window + spare)
        history = values(seed, count, window + spare, network.channels)
    if draw(st.booleans()):
        shares = torch.rand(count, one_of(1, 3, 9), generator=generator)
        origins = window + (shares * (lengths[:, None] - window + 1)).long()
        from_end = (origins < lengths[:, None]) & (shares * 100 % 1 < 0.5)
        options["origins"] = origins.where(~from_end, origins - lengths[:, None])
    if known := network.roles.count("future"):
        options["future"] = values(seed + 1, count, steps, known)

    per_forecast = values(seed + 2, count, network.roles.count("target")).abs()
    if draw(st.booleans()):
        options["bounds"] = draw(st.sampled_from([(0.0, None), (None, 0.25), (-per_forecast, 0.5)]))
    if draw(st.booleans()):
        options["paths"], options["noise"] = one_of(1, 4, 19), per_forecast
        options["seed"] = torch.randint(-(2**62), 2**62, (count,), generator=generator)
        options["quantiles"] = draw(st.sampled_from([None, [0.5], [1.0, 0.1, 0.0]]))
    return network, history, steps, options
