"""The peak resident memory of one large call, beyond its input."""

from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.cases import subprocesses
from benchmarks.cases.base import Row

_MEASURE = """
import torch, tsengine as te

N = 1_000_000
network = te.Network(7, [te.layers.RNN(8, "relu"), te.layers.Last(), te.layers.Dense(1)])
te.rollout(network, torch.zeros(1000, 7), 7)
network, data, options = {arguments}
open("/proc/self/clear_refs", "w").write("5")  # forget the peak so far
before = megabytes("VmRSS")
result = {call}
figures["result MB"] = result.nbytes / 1e6
figures["extra MB"] = megabytes("VmHWM") - before - figures["result MB"]
"""
ROLLOUTS = {
    "Rollout of a strided array": "network, torch.rand(N, 60)[:, ::2], {}",
    "Rollout from 1,000 origins each": (
        "network, torch.rand(1000, 1007), dict(origins=torch.arange(7, 1007))"
    ),
    "Rollout, ragged, indexed and carried": (
        "network.repeat(50), torch.rand(9 * N), "
        "dict(state='carry', offsets=torch.arange(N + 1) * 9, model_index=torch.arange(N) % 50)"
    ),
    "Rollout to quantiles of 1,000 paths each": (
        "network, torch.rand(1000, 7), dict(paths=1000, noise=1.0, quantiles=[0.1, 0.9])"
    ),
}
_TRAININGS = {
    "Training one model": "network, torch.rand(N // 10, 200), dict(epochs=1)",
    "Training a model each": "network.repeat(N // 10), torch.rand(N // 10, 200), dict(epochs=1)",
}


def measure(name: str) -> dict[str, Any]:
    call = "te.rollout(network, data, 28, **options)"
    if name in _TRAININGS:
        call = "te.train(network, data, progress=False, **options).network.weights"
    return subprocesses.python(_MEASURE.format(arguments=(ROLLOUTS | _TRAININGS)[name], call=call))


class MemoryRow(Row):
    slow = True

    def prepare(self, runner: str) -> Callable[[], Any]:
        return partial(measure, self.name)

    def figures(self, runner: str, result: dict[str, Any]) -> dict[str, float]:
        return result


def rows() -> list[Row]:
    return [MemoryRow(section="memory", name=name, rounds=1) for name in ROLLOUTS | _TRAININGS]
