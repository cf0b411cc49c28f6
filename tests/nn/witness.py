"""Shows which kernels a call runs, and compares a module with its stand-in."""

from contextlib import ExitStack, contextmanager, suppress
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves

from tsengine.backends.cpu import CpuBackend
from tsengine.backends.torch_private import skip_dynamo


@contextmanager
def kernels():
    """Gives a list that gains "region", "recurrence" or "conv" for each forward kernel call. Those
    of a plan's trial runs do not count."""
    seen, planning = [], []

    def noted(owner, name, label):
        method = getattr(owner, name)

        @skip_dynamo
        def call(*arguments):
            if label and not planning:
                seen.append(label)
            planning.append(label)  # one may go through another
            try:
                return method(*arguments)
            finally:
                planning.pop()

        return mock.patch.object(owner, name, call)

    spies = [(CpuBackend, "forward_stateful", "recurrence"), (CpuBackend, "conv1d", "conv")]
    with suppress(ImportError):  # where torch's private names are hidden
        from tsengine.nn.compiler import region, segments

        spies += [(segments, "make_plan", None), (region.Region, "__call__", "region")]
    with ExitStack() as stack:
        for spy in spies:
            stack.enter_context(noted(*spy))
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
