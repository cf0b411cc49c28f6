"""Rollouts away from the usual shapes, to show where the gain ends."""

from dataclasses import replace
from functools import partial

import torch
from torch import nn

from benchmarks.cases.base import Row
from benchmarks.cases.rollout import RolloutRow
from benchmarks.workloads.rollouts import GRU_32, LSTM_64, MLP, RNN_8, Recurrent, Workload, relu_rnn


def _mlp(units: int) -> nn.Module:
    hidden = [nn.Linear(24, units), nn.ReLU(), nn.Linear(units, units), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(units, 1))


def _gru(units: int, sequences: int = 512) -> Workload:
    return Workload(f"GRU {units}", partial(Recurrent, nn.GRU, units), (7, 1), sequences, 12)


def _per_series(units: int) -> Workload:
    name, build = f"RNN {units} per series", partial(relu_rnn, units)
    return Workload(name, build, (7, 1), 2_048, 12, per_series=True)


def _in_float64(load: Workload) -> Workload:
    return replace(load, name=f"{load.name} float64", dtype=torch.float64)


SWEEPS = {
    "batch sweep": [
        *(replace(RNN_8, sequences=count) for count in (1, 3, 30, 1_000)),
        *(_gru(32, count) for count in (1, 3, 9, 100)),
        *(
            replace(x, name=f"{x.name}, window 24", sequences=1, steps=96)
            for x in (GRU_32, LSTM_64)
        ),
    ],
    "width sweep": [
        *(Workload(f"MLP 2 x {n}", partial(_mlp, n), (24,), 512, 12) for n in (13, 64, 256, 1024)),
        *(_gru(units) for units in (5, 50, 256)),
        *(_per_series(units) for units in (13, 50)),
        _in_float64(_gru(50)),
    ],
    "horizon sweep": [replace(MLP, sequences=10_000, steps=steps) for steps in (1, 4, 16, 256)],
}


def rows() -> list[Row]:
    return [
        RolloutRow(section=section, name=load.label, workload=load)
        for section, loads in SWEEPS.items()
        for load in loads
    ]
