"""Public calls whose kernels are compiled. To `compiling_for`, 200 sequences are a large batch."""

from dataclasses import replace
from functools import cache, partial

import torch

import tsengine as te
from benchmarks.workloads.kernels import SHAPES, Recurrence
from benchmarks.workloads.rollouts import WORKLOADS
from tests.gpu import forecasters
from tsengine import layers
from tsengine.layers.activate import FUNCTIONS
from tsengine.layers.elementwise import OPERATIONS

MODELS = {
    "Markov MLP": (te.models.MarkovMLP, (4,)),
    "sales RNN": (te.models.SalesRNN, (7, 1)),
    "sunspot CNN": (te.models.SunspotCNN, (1, 6)),
    "symbol RNN": (te.models.SymbolRNN, (20, 1)),
    "temperature MLP, relu": (te.models.TemperatureMLP, (14,)),
    "temperature MLP, sigmoid": (partial(te.models.TemperatureMLP, "sigmoid"), (14,)),
}
STACKED = te.Network(24, [layers.GRU(32), layers.LSTM(16), layers.Last(), layers.Dense(1)])
NORMALISED = te.Network(
    168,
    [
        *(layers.Normalize(24), layers.Flatten(), layers.Dense(64, "relu")),
        *(layers.Dense(64, "relu"), layers.Dense(1), layers.LinearSkip(), layers.Skip(24)),
        layers.Denormalize(),
    ],
)
THE_OTHER_LAYERS = te.Network(
    9,
    [
        *(layers.Scale(), layers.Normalize(), layers.Conv1d(3, 2, "gelu"), layers.MaxPool(2)),
        *(layers.AvgPool(2), layers.Activate("gelu_tanh"), layers.Dense(5, "silu"), layers.Mean()),
        *(layers.Dense(4, "leaky_relu"), layers.Skip(), layers.Denormalize(), layers.Unscale()),
    ],
    roles=["target", "future", "past", "target"],
)
FORECASTERS = {
    "TCN": te.Network(64, forecasters.tcn(32, blocks=4)),
    "DLinear": te.Network(96, forecasters.dlinear(25, horizon=24), channels=7),
    "N-BEATS": te.Network(48, forecasters.nbeats(48, 128, blocks=3, depth=4)),
    "encoder-decoder": te.Network(
        48, forecasters.encoder_decoder(32), roles=["target", "future"], future_steps=12
    ),
}
EVERY_FUNCTION = [
    *(layers.Activate(name) for name in ("selu", "softplus", *FUNCTIONS)),
    *(layers.Elementwise(name, inputs=["input", -1]) for name in OPERATIONS),
    layers.Add(inputs=[-4, -1]),  # as the comparisons pass no gradient
]
EVERY_OTHER_STAGE = [
    *(layers.Weight(3, 6), layers.Constant([1, 2, 3]), layers.Add(inputs=["input", 0, 1])),
    layers.Gather([(0, 9, -4, 3), (-1, 0, 0, 1), (0, 0, 0, 2), (0, 3, 1, 3)], steps=3),
    *(layers.MatMul(inputs=[-1, -1]), layers.Reduce("max", name="state")),
    *(layers.RNN(3, "relu", inputs=[-2, "state"]), layers.Reduce("max", "width")),
    *(layers.Reduce("mean_abs"), layers.Reduce("mean_square", "width")),
]
KNOWING = te.Network(3, [layers.Flatten(), layers.Dense(2)], roles=["target", "future", "past"])
EVERY_SETTING = {"unroll": 3, "validation": 2, "patience": 2, "clip": 1, "schedule": "one_cycle"}
EVERY_SETTING |= {"loss": "huber", "optimizer": "adamw", "shuffle": "once"}


@cache
def imported(name):
    build, shape = MODELS[name]
    module = build()
    return te.from_torch(module, torch.zeros(2, *shape, dtype=next(module.parameters()).dtype))


def zeros(network, count, length):
    return network.weights.new_zeros(count, length, network.channels)


def forward_and_backward(network, count=3):
    network(zeros(network, count, network.window + network.future_steps)).sum().backward()


def backward(network):
    """Its kernel holds the forward pass too."""
    dy = torch.zeros(network.architecture.graph.output_size(3))
    torch.ops.tsengine.backward(
        dy, zeros(network, 3, network.window), network.weights, network.spec, None
    )


def roll(network, count=3, spare=0, steps=4, **options):
    te.rollout(network, zeros(network, count, network.window + spare), steps, **options)


def reference_model(name):
    network = imported(name)
    forward_and_backward(network)
    if name == "symbol RNN":
        roll(network, state="carry", feedback="argmax")
    elif not name.startswith("temperature"):  # a regression on rows has no future to roll out
        roll(network)


def roll_forecaster(network):
    future = torch.zeros(3, 40) if network.future_steps else None
    roll(network, steps=24, state="window", future=future)


def every_kernel(network):
    forward_and_backward(network)
    train(network, length=30)


def train(network, count=1, length=5, **options):
    series = zeros(network, count, network.window + length)
    quiet = {"progress": False, "warn": False}  # as no kernel runs, no model sees a target
    te.train(network, series, **{"steps": 1} | quiet | options)


def train_reference_model(name):
    train(imported(name), loss="cross_entropy" if name == "symbol RNN" else "mse")


def train_quantiles():
    network = te.Network(3, [layers.Flatten(), layers.Dense(3)])
    rows, levels = (torch.zeros(5, 3), torch.zeros(5, 3)), [0.1, 0.5, 0.9]
    te.train(network, rows, steps=1, loss="pinball", quantile=levels, progress=False, warn=False)


def benchmark_rollout(workload):
    small = replace(workload, sequences=200)
    te.rollout(small.network, small.history, small.steps, state=small.state)


def benchmark_kernel(shape, **changes):
    x, _, ours = replace(shape, **{"batch": 200} | changes).parts
    y = ours(x)
    (y[0] if isinstance(shape, Recurrence) else y).sum().backward()


def windowing(count=3, length=9):
    series, index = torch.zeros(count, length), torch.zeros(count, 2, dtype=torch.int64)
    te.ops.windows(series, length // 2, count)
    offsets, scale = torch.arange(count + 1) * length, torch.ones(count)
    te.ops.gather_windows(series.flatten(), index, length // 2, offsets=offsets, scale=scale)


def every_option():
    fleet, history = THE_OTHER_LAYERS.repeat(2), torch.zeros(20, 4)
    options = {"offsets": [0, 10, 20], "origins": [-1], "model_index": [1, 0], "bounds": (0, 1)}
    te.rollout(fleet, history, 3, future=torch.zeros(2, 3), paths=2, noise=1.0, **options)
    arguments = (zeros(fleet, 2, 9), fleet.weights, fleet.spec, torch.tensor([1, 0]))
    torch.ops.tsengine.backward(torch.zeros(2, 4), *arguments)


def small_calls(count, length, steps):
    """One for each kernel."""
    network = te.Network(3, [layers.RNN(2, "relu"), layers.Last(), layers.Dense(1)]).repeat(count)
    forward_and_backward(network, count)
    roll(network, count, length, steps, state="carry")
    history = torch.zeros(length + 3, 2 * count + 1)[:, 1::2].T  # strided, and not aligned
    te.rollout(network, history, steps, state="carry")
    windowing(count, length + 2)
    train(network, count, length, batch_size=min(steps, 16), steps=steps, lr=1 / steps)
    benchmark_kernel(Recurrence("RNN", 2, 2, 2), batch=count, steps=length)
    benchmark_kernel(replace(SHAPES[0], filters=2), batch=count, length=length + 2)


def other_sizes():
    for sizes in [(33, 1, 1), (48, 32, 16), (70_000, 45, 3), (34, 5000, 100)]:
        small_calls(*sizes)


REFERENCE = {name: partial(reference_model, name) for name in MODELS}
TRAINING = {f"training: {name}": partial(train_reference_model, name) for name in MODELS}
ROLLOUTS = {f"rollout: {load.name}": partial(benchmark_rollout, load) for load in WORKLOADS}
KERNELS = {str(shape): partial(benchmark_kernel, shape) for shape in SHAPES}
OTHERS = {
    "windowing": windowing,
    "two stacked recurrent layers": partial(roll, STACKED),
    "normalised MLP with skips": partial(roll, NORMALISED),
    "every option": every_option,
    "a quantile for each output": train_quantiles,
    "training with every option": partial(train, KNOWING, length=9, **EVERY_SETTING),
}
GRAPH_ROLLOUTS = {name: partial(roll_forecaster, net) for name, net in FORECASTERS.items()}
GRAPH_PASSES = {f"passes: {name}": partial(every_kernel, net) for name, net in FORECASTERS.items()}
STAGES = {
    "every function": partial(backward, te.Network(1, EVERY_FUNCTION, channels=3)),
    "every other stage": partial(backward, te.Network(6, EVERY_OTHER_STAGE, channels=3)),
}
WIDE = te.Network(24, [layers.LSTM(64), layers.LSTM(64), layers.Last(), layers.Dense(1)])
WIDEST = te.Network(16, [layers.Flatten(), *(layers.Dense(n, "relu") for n in (128, 256, 1))])
LARGEST = {
    "two wide recurrent layers": partial(roll, WIDE, 200, state="window"),
    "the widest layer": partial(roll, WIDEST, 200),
}
SIZES = {"some sizes": partial(small_calls, 35, 7, 5), "other sizes": other_sizes}
CASES = REFERENCE | TRAINING | ROLLOUTS | KERNELS | OTHERS | SIZES
CASES |= GRAPH_ROLLOUTS | GRAPH_PASSES | STAGES | LARGEST
