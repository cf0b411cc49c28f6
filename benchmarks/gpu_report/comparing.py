"""Comparisons with the reference. Each returns the error as a share of the tolerance."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

import tsengine as te
from benchmarks.gpu_report.measuring import Mismatch

_SHARE_OF_TERMS = {torch.float32: 1e-6, torch.float64: 1e-12}


def within(what: str, got: Tensor, exact: Tensor, allowed: float) -> float:
    """NaN must stand exactly where the reference has it."""
    got, exact = got.detach().cpu().double(), exact.detach().cpu().double()
    if got.shape != exact.shape:
        raise Mismatch(f"{what} has shape {list(got.shape)}, and not {list(exact.shape)}")
    error = float((got - exact).masked_fill(got.isnan() & exact.isnan(), 0).abs().max())
    if not error <= allowed:
        raise Mismatch(f"{what} is off by {error:.3g}, where {allowed:.3g} is allowed")
    return error / allowed if error else 0.0


def within_parity_bound(
    what: str, got: Tensor, exact: Tensor, by_torch: Tensor, terms: float
) -> float:
    """At most 4 times torch's own error in float32, or a share of the summed terms."""
    allowed = _SHARE_OF_TERMS[got.dtype] * max(terms, largest(exact))
    if got.dtype == torch.float32:
        allowed = max(allowed, 4 * largest(by_torch - exact))
    return within(what, got, exact, allowed)


def largest(values: Tensor) -> float:
    return float(values.detach().nan_to_num(0).abs().max())


def by_reference(function: Callable, arguments: Sequence[Any], dtype: torch.dtype) -> list[Tensor]:
    """On the CPU, on copies of the arguments."""

    def moved(value: Tensor | te.Network) -> Any:
        if isinstance(value, te.Network):
            return value[:].to("cpu", dtype)
        return value.detach().to("cpu", dtype if value.is_floating_point() else value.dtype)

    with te.backend("reference"):
        return tree_leaves(function(*tree_map_only((Tensor, te.Network), moved, arguments)))


def against_reference(
    what: str, function: Callable, *arguments: Any, terms: float, got: Any = None
) -> Iterator[float]:
    """Each result of the call, or each of `got` if the engine has given it already."""
    results = tree_leaves(function(*arguments) if got is None else got)
    exact, by_torch = (by_reference(function, arguments, t) for t in (torch.float64, torch.float32))
    for place, three in enumerate(zip(results, exact, by_torch, strict=True)):
        yield within_parity_bound(f"{what}, result {place}", *three, terms)


def same_bits(what: str, got: Any, expected: Any) -> float:
    for place, (a, b) in enumerate(zip(tree_leaves(got), tree_leaves(expected), strict=True)):
        if not torch.equal(a, b):
            raise Mismatch(f"{what}, result {place}, differs by {largest(a - b):.3g} or by NaN")
    return 0.0


def gradients(network: te.Network, x: Tensor, grad_output: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The output, and the gradients of the input and the weights."""
    x = x.detach().requires_grad_()
    y = network(x)
    return y.detach(), *torch.autograd.grad(y, [x, network.weights], grad_output)


def forecasts(network: te.Network, history: Tensor, steps: int, options: Any = None) -> Tensor:
    with torch.no_grad():
        return te.rollout(network, history, steps, **options or {})
