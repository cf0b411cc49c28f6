"""Rollouts with each option that has to be split by series. They share one architecture."""

import torch

import tsengine as te
from tsengine import layers

COUNT, LENGTH, WINDOW, STEPS = 23, 20, 5, 4
NAMES = ["plain", "fleet", "model_index", "ensemble", "ragged", "origins", "paths", "carry"]


def network(models=1):
    body = [layers.RNN(4), layers.Last(), layers.Dense(1)]
    return te.Network(WINDOW, body, roles=["target", "future"]).repeat(models).requires_grad_(False)


def case(name):
    """The network, the history and the options."""
    history, future = torch.randn(COUNT, LENGTH, 2), torch.randn(COUNT, STEPS, 1)
    models = {"fleet": COUNT, "model_index": 9, "ensemble": 3}.get(name, 1)
    offsets = torch.cat([torch.zeros(1).long(), torch.randint(WINDOW, 40, (COUNT,)).cumsum(0)])
    if name == "ragged":
        history = torch.randn(int(offsets[-1]), 2)
    sampling = {"paths": 7, "noise": torch.rand(COUNT), "seed": 3, "quantiles": [0.2, 0.9]}
    options = {
        "model_index": {"model_index": torch.randint(models, (COUNT,))},
        "ensemble": {"ensemble": True},
        "ragged": {"offsets": offsets},
        "origins": {"origins": torch.randint(WINDOW, LENGTH, (COUNT, 2))},
        "paths": sampling | {"bounds": (-torch.rand(COUNT), 0.5), "origins": [-3, LENGTH]},
        "carry": {"state": "carry"},
    }
    return network(models), history, {"future": future} | options.get(name, {})
