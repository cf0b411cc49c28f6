"""`tsengine info --check`: tests this machine's kernels against the float64 reference."""

from functools import cache

import torch
from torch import Tensor

from tsengine import layers
from tsengine.backends import backend, instruction_sets, triton
from tsengine.cli.errors import fail
from tsengine.cli.output.terminal import show, stdout
from tsengine.engine import Network, rollout, train

_SERIES, _WINDOW, _STEPS = 75, 8, 4  # the series fill some tiles, and leave one part full
# The tolerance is this many times torch's own float32 error, which may by chance be near zero,
_TORCH_ERRORS = 4
_MIN_ULPS = 16  # and so at least this many units in the last place of the largest result
_NETWORKS: dict[str, list[layers.Layer]] = {
    "MLP": [layers.Flatten(), layers.Dense(20, "tanh")],
    "CNN": [layers.Conv1d(4, 3, padding=1, activation="relu", pool=2), layers.Flatten()],
    "RNN": [layers.RNN(6), layers.Last()],
    "GRU": [layers.GRU(6), layers.Last()],
    "LSTM": [layers.LSTM(6), layers.Last()],
}


def run() -> None:
    """Prints a line for each instruction set and for the GPU, and exits with 1 if any fails."""
    targets: list[tuple[str, str | None, str]] = [("cpu", isa, "cpu") for isa in instruction_sets()]
    if torch.cuda.is_available():
        targets.append(("triton" if triton.installed() else "reference", None, "cuda"))
    failed = []
    for name, isa, device in targets:
        passed, message = _compare(name, isa, device)
        label = f"{name} ({isa or device})"
        show({"Self-test": f"{label}: {message}"}, stdout)
        failed += [] if passed else [label]
    if failed:
        fail(
            f"the self-test failed for {', '.join(failed)}. TSENGINE_ISA or TSENGINE_BACKEND "
            "can force one that passed; please report this with the lines above"
        )


def _compare(name: str, isa: str | None, device: str) -> tuple[bool, str]:
    """Whether every result of a backend is within its tolerance, and a line that says so."""
    ratios = {}
    for kind in _NETWORKS:
        expected = _expected(kind)
        try:
            with backend(name, isa=isa):
                results = _results(kind, device, torch.float32)
        except Exception as error:  # a missing compiler or driver fails the test too
            return False, f"FAILED, as the {kind} raised {type(error).__name__}: {error}"
        for result, (exact, tolerance) in expected.items():
            distance = (results[result] - exact).abs().max().nan_to_num(torch.inf, torch.inf)
            ratios[f"the {kind}'s {result}"] = float(distance) / tolerance
    worst, ratio = max(ratios.items(), key=lambda item: item[1])
    if ratio > 1:
        return False, f"FAILED, as the error of {worst} is {ratio:.3g} times its tolerance"
    return True, f"passed {len(ratios)} comparisons, within {ratio:.0%} of their tolerances"


@cache
def _expected(kind: str) -> dict[str, tuple[Tensor, float]]:
    """Each float64 result, and its tolerance in float32."""
    with backend("reference"):
        exact, rounded = (_results(kind, "cpu", dtype) for dtype in (torch.float64, torch.float32))
    expected = {}
    for name, result in exact.items():
        ulp = torch.finfo(torch.float32).eps * float(result.abs().max())
        error = float((rounded[name] - result).abs().max())
        expected[name] = result, max(_TORCH_ERRORS * error, _MIN_ULPS * ulp)
    return expected


def _results(kind: str, device: str, dtype: torch.dtype) -> dict[str, Tensor]:
    network = Network(_WINDOW, [*_NETWORKS[kind], layers.Dense(1)]).to(device, dtype)
    history = torch.randn(_SERIES, _WINDOW + 1, generator=torch.Generator().manual_seed(0))
    history = 3 * history.to(device, dtype)
    results = {"step": network(history[:, 1:])}
    (results["gradient"],) = torch.autograd.grad(results["step"].square().sum(), network.weights)
    with torch.no_grad():
        results["rollout"] = rollout(network, history, _STEPS)
    fit = train(network, history, steps=3, optimizer="sgd", lr=0.05, progress=False)
    results["training"] = fit.network.weights
    return {name: result.detach().cpu().double() for name, result in results.items()}
