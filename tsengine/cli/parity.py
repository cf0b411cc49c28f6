"""A quick test of this machine's kernels against the float64 reference."""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from tsengine import layers
from tsengine.backends import backend, instruction_sets, triton
from tsengine.engine import Network, rollout, train

_SERIES, _WINDOW, _STEPS = 75, 8, 4  # the series fill some tiles, and leave one part full
_TIMES_TORCH = 4
_ROUNDINGS = 16  # of the largest result: torch's own error may by chance be next to none
_BODIES: dict[str, list[layers.Layer]] = {
    "MLP": [layers.Flatten(), layers.Dense(20, "tanh")],
    "CNN": [layers.Conv1d(4, 3, padding=1, activation="relu", pool=2), layers.Flatten()],
    "RNN": [layers.RNN(6), layers.Last()],
    "GRU": [layers.GRU(6), layers.Last()],
    "LSTM": [layers.LSTM(6), layers.Last()],
}


@dataclass(frozen=True)
class Kernels:
    backend: str
    isa: str | None = None
    device: str = "cpu"

    def __str__(self) -> str:
        return f"{self.backend} ({self.isa or self.device})"


def available() -> list[Kernels]:
    found = [Kernels("cpu", isa) for isa in instruction_sets()]
    if torch.cuda.is_available():
        found.append(Kernels("triton" if triton.installed() else "reference", device="cuda"))
    return found


def judge(kernels: Kernels) -> tuple[bool, str]:
    """Whether every result is within its bound, and a line that says so."""
    shares = {}
    for body in _BODIES:
        bounds = _bounds(body)
        try:
            results = _results(body, kernels, torch.float32)
        except Exception as error:  # a missing compiler or driver fails the test too
            return False, f"FAILED, as the {body} raised {type(error).__name__}: {error}"
        for name, (exact, allowed) in bounds.items():
            distance = (results[name] - exact).abs().max().nan_to_num(torch.inf, torch.inf)
            shares[f"the {body}'s {name}"] = float(distance) / allowed
    worst = max(shares, key=shares.__getitem__)
    if shares[worst] > 1:
        return False, f"FAILED, as the error of {worst} is {shares[worst]:.3g} times its bound"
    return True, f"passed {len(shares)} comparisons, within {shares[worst]:.0%} of their bounds"


@cache
def _bounds(body: str) -> dict[str, tuple[Tensor, float]]:
    """Each exact result, and how far from it float32 may be."""
    exact, by_torch = (
        _results(body, Kernels("reference"), dtype) for dtype in (torch.float64, torch.float32)
    )
    rounding = torch.finfo(torch.float32).eps
    return {
        name: (
            result,
            max(
                _TIMES_TORCH * float((by_torch[name] - result).abs().max()),
                _ROUNDINGS * rounding * float(result.abs().max()),
            ),
        )
        for name, result in exact.items()
    }


def _results(body: str, kernels: Kernels, dtype: torch.dtype) -> dict[str, Tensor]:
    network = Network(_WINDOW, [*_BODIES[body], layers.Dense(1)]).to(kernels.device, dtype)
    history = torch.randn(_SERIES, _WINDOW + 1, generator=torch.Generator().manual_seed(0))
    history = 3 * history.to(kernels.device, dtype)
    with backend(kernels.backend, isa=kernels.isa):
        step = network(history[:, 1:])
        (gradient,) = torch.autograd.grad(step.square().sum(), network.weights)
        with torch.no_grad():
            forecasts = rollout(network, history, _STEPS)
        fit = train(network, history, steps=3, optimizer="sgd", lr=0.05, progress=False)
    results = {
        "step": step,
        "gradient": gradient,
        "rollout": forecasts,
        "training": fit.network.weights,
    }
    return {name: result.detach().cpu().double() for name, result in results.items()}
