"""Small valid calls of every op, by argument name, with options drawn at random.

Each kind of axis has a size of its own, so that a fuzzer can resize it in all tensors at once.
"""

import json

import torch

from tests.graphs.fixed import GRAPHS
from tsengine import layers
from tsengine.layers import Architecture

SERIES, MODELS, LENGTH, WINDOW = 11, 7, 30, 5
ROLES = ["target", "future", "past"]
WINDOWED = [
    *(layers.Scale(), layers.Normalize(2), layers.Conv1d(3, 2, "gelu", (1, 0), 2)),
    *(layers.MaxPool(2, 1, 1), layers.AvgPool(2, 1), layers.GRU(2), layers.Flatten(True)),
    *(layers.Dense(2), layers.LinearSkip(), layers.Skip(2), layers.Denormalize(), layers.Unscale()),
]
CARRIED = [layers.LSTM(2), layers.RNN(3), layers.Activate("leaky_relu"), layers.Dense(2)]
LOOKS_AHEAD = [  # its rollout is streamed and folded
    *(layers.Conv1d(16, 2, "tanh"), layers.Conv1d(16, 2, "relu"), layers.Flatten()),
    *(layers.Flatten(inputs="future"), layers.Concatenate(inputs=[-2, -1])),
    *(layers.Dense(9), layers.Dense(2)),
]
ARCHITECTURES = [Architecture(WINDOW, chain, roles=ROLES) for chain in (WINDOWED, CARRIED)]
ARCHITECTURES += [Architecture(WINDOW, graph, roles=ROLES) for graph in GRAPHS.values()]
ARCHITECTURES.append(Architecture(WINDOW, LOOKS_AHEAD, roles=ROLES, future_steps=2))
TRAIN_OPTIONS = [
    {"epochs": 2, "batch_size": 4, "patience": 1, "clip": 1.0},
    {"steps": 3, "unroll": 3, "loss": "huber", "delta": 0.5, "schedule": "one_cycle"},
    {"steps": 2, "loss": "cross_entropy", "optimizer": "sgd", "momentum": 0.5, "lr": 0.1},
    {"epochs": 1, "batch_size": None, "shuffle": False, "betas": [0.5, 0.9], "eps": 1e-6},
]


class Calls:
    """A method for each op."""

    def __init__(self, rng):
        self.rng = rng
        self.dtype = rng.choice([torch.float32, torch.float64])
        self.generator = torch.Generator().manual_seed(rng.getrandbits(32))

    def rand(self, *size):
        return torch.rand(size, dtype=self.dtype, generator=self.generator) + 0.1

    def maybe(self, value):
        return value if self.rng.random() < 0.5 else None

    def models(self):
        """Their number, and the index that goes with it."""
        indexed = MODELS, torch.arange(SERIES) % MODELS
        return self.rng.choice([(1, None), (SERIES, None), indexed, indexed])

    def panel(self, channels):
        """Values and their offsets."""
        if self.maybe(True):
            return self.rand(SERIES, LENGTH, channels), None
        return self.rand(SERIES * LENGTH, channels), torch.arange(SERIES + 1) * LENGTH

    def windows(self):
        leading = self.rng.choice([(), (SERIES,), (SERIES, MODELS)])
        return {"series": self.rand(*leading, LENGTH), "size": 4, "step": 2, "horizon": 3}

    def window_index(self):
        return {"offsets": torch.arange(SERIES + 1) * LENGTH, "size": 4, "step": 2, "horizon": 3}

    def gather_windows(self):
        channels = self.rng.choice([1, 3])
        series, offsets = self.panel(channels)
        scale = self.maybe(self.rand(SERIES, channels))
        index = torch.stack([torch.arange(9), torch.arange(9) * 3], dim=1)
        given = {"series": series, "center": scale, "scale": scale, "offsets": offsets}
        return given | {"index": index, "size": 4, "horizon": 2}

    def conv_relu_pool(self):
        models, index = self.models()
        leading = (models,) if models > 1 else ()
        return {
            "x": self.rand(SERIES, 2, self.rng.choice([9, LENGTH])),
            "weight": self.rand(*leading, 4, 2, 5),
            "bias": self.maybe(self.rand(*leading, 4)),
            **{"padding": 2, "pool": 3, "model_index": index},
        }

    def conv_relu_pool_backward(self):
        call = self.conv_relu_pool()
        return call | {"dy": self.rand(SERIES, 4, call["x"].shape[2] // 3)}

    def recurrence(self):
        cell, gates = self.rng.choice([("tanh", 1), ("relu", 1), ("gru", 3), ("lstm", 4)])
        models, index = self.models()
        h = self.maybe(self.rand(2, SERIES, 4))
        return {
            "x": self.rand(WINDOW, SERIES, 3),
            "weights": self.rand(models, gates * 4 * 19),
            **{"h": h, "c": h if cell == "lstm" else None, "model_index": index},
            **{"cell": cell, "units": 4, "layers": 2, "biases": 2},
        }

    def recurrence_backward(self):
        sizes = {"dy": WINDOW, "dh": 2, "dc": 2}
        given = {name: self.maybe(self.rand(size, SERIES, 4)) for name, size in sizes.items()}
        return self.recurrence() | given

    def network(self, architecture):
        models, index = self.models()
        weights = self.rand(models, architecture.graph.parameter_count) / 2
        return {"weights": weights, "spec": architecture.spec, "model_index": index}

    def forward(self, architecture=None):
        architecture = architecture or self.rng.choice(ARCHITECTURES)
        x = self.rand(SERIES, *architecture.graph.input[:2])
        return self.network(architecture) | {"x": x}

    def backward(self, architecture=None):
        architecture = architecture or self.rng.choice(ARCHITECTURES)
        dy = self.rand(*architecture.graph.output_size(SERIES))
        return self.forward(architecture) | {"dy": dy}

    def rollout(self):
        carry = self.rng.random() < 0.3
        architecture = ARCHITECTURES[1] if carry else self.rng.choice(ARCHITECTURES)
        history, offsets = self.panel(len(ROLES))
        origins = torch.tensor([WINDOW, -1, LENGTH, 9, -9, 20])
        call = self.network(architecture) | {
            **{"history": history, "offsets": offsets, "steps": 4, "carry": carry},
            "origins": self.maybe(self.rng.choice([origins, origins.repeat(SERIES, 1)])),
            "future": self.rand(SERIES, 4 + architecture.future_steps, 1),
            "low": self.maybe(-self.rand(SERIES)),
            "high": self.maybe(self.rand()),
            "argmax": self.rng.random() < 0.2,
            **dict.fromkeys(["paths", "noise", "seeds", "quantiles"]),
        }
        if not call["argmax"] and self.maybe(True):
            call |= {"paths": 2, "noise": self.rand(SERIES, 1), "seeds": torch.arange(SERIES)}
            call["quantiles"] = self.maybe([0.0, 0.9])
        return call | {"ensemble": call["model_index"] is None and self.rng.random() < 0.3}

    def rollout_backward(self):
        call = self.rollout()
        dforecasts = self.rand(*torch.ops.tsengine.rollout(**call).shape)
        return call | {"dforecasts": dforecasts, "wanted": [self.maybe(1) == 1 for _ in range(6)]}

    def train(self):
        options = self.rng.choice(TRAIN_OPTIONS)
        architecture = self.rng.choice(ARCHITECTURES)
        steps, values = (WINDOW + 2, 3) if "unroll" in options else (WINDOW, 2)
        classes = options.get("loss") == "cross_entropy"
        return {
            "inputs": self.rand(LENGTH, steps + architecture.future_steps, len(ROLES)),
            "targets": self.rand(LENGTH, 1, 1).round() if classes else self.rand(LENGTH, 1, values),
            "weights": self.rand(4, architecture.graph.parameter_count) / 2,
            **{"spec": architecture.spec, "options_json": json.dumps(options)},
            "first_rows": torch.tensor([0, 12, 20, 21, 25, 29]),
            "counts_before": torch.tensor([0, 10, 15, 15, 18, 22, 23]),
            "training_spans": torch.tensor([[0, 1], [0, 4], [2, 3], [5, 6]]),
            "validation_spans": torch.tensor([[1, 2], [4, 6], [0, 0], [6, 6]]),
            "seeds": torch.arange(4),
        }
