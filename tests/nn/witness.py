"""Shows which kernels a call runs, and compares a module with its stand-in."""

from contextlib import contextmanager
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves

from tsengine.backends.cpu import CpuBackend


@contextmanager
def kernels():
    """Gives a list that gains "whole", "recurrence" or "conv" for each forward kernel call."""
    seen = []

    def noted(method, name):
        def call(*arguments):
            seen.append(name)
            with mock.patch.multiple(CpuBackend, **methods):  # one may go through another
                return method(*arguments)

        return call

    names = {"forward": "whole", "forward_stateful": "recurrence", "conv1d": "conv"}
    methods = {method: getattr(CpuBackend, method) for method in names}
    spies = {method: noted(methods[method], name) for method, name in names.items()}
    with mock.patch.multiple(CpuBackend, **spies):
        yield seen


def outcome(module, *args, **kwargs):
    """The results of a seeded call, and the gradients of a fixed random sum of them."""
    torch.manual_seed(1)
    results = tree_leaves(module(*args, **kwargs))
    tensors = [*module.parameters(), *tree_leaves((args, kwargs))]
    leaves = [t for t in tensors if isinstance(t, torch.Tensor) and t.requires_grad]
    terms = [(y * torch.randn(y.shape)).sum() for y in results if y is not None and y.requires_grad]
    return results, torch.autograd.grad(sum(terms), leaves, allow_unused=True) if terms else ()


def assert_same(ours, theirs, *args, **kwargs):
    """Returns the kernels that `ours` ran."""
    expected = outcome(theirs, *args, **kwargs)
    with kernels() as seen:
        got = outcome(ours, *args, **kwargs)
    tolerance = {"rtol": 1e-10, "atol": 1e-11} if got[0][0].dtype == torch.float64 else {}
    torch.testing.assert_close(got, expected, **tolerance)
    return seen
