"""torch's dropout, with a mask that is drawn several times faster on the CPU."""

import warnings
from functools import cache

import torch
from torch import Tensor

from tsengine.backends import backend_for
from tsengine.backends.cpu import CpuBackend
from tsengine.backends.torch_private import is_plain_eager

_LEAST_VALUES = 4096  # torch draws fewer in the time that it takes to copy the generator's state


def dropout(x: Tensor, p: float, training: bool) -> Tensor:
    """The bits of `torch.dropout`, which it calls unless the C++ kernel is faster. It leaves
    torch's generator in the same state too."""
    if not (training and is_plain_eager(x) and x.is_cpu and x.numel() >= _LEAST_VALUES):
        return torch.dropout(x, p, training)
    backend = backend_for(x)
    has_kernel = 0 < p < 1 and x.dtype in (torch.float32, torch.float64)
    if not (has_kernel and isinstance(backend, CpuBackend) and _draws_as_torch(backend.isa)):
        return torch.dropout(x, p, training)
    return x * backend.dropout_mask(x, 1 - p, torch.default_generator)


@cache
def _draws_as_torch(isa: str) -> bool:
    """torch does not promise how it draws a mask, or how its generator's state is laid out."""
    ours, theirs = (torch.Generator().manual_seed(0) for _ in range(2))
    backend, like = CpuBackend(isa, frozenset()), torch.empty(_LEAST_VALUES, dtype=torch.float32)
    masks = (
        (backend.dropout_mask(like, keep, ours), like.bernoulli_(keep, generator=theirs).div_(keep))
        for keep in (0.9, 0.3)
    )
    if all(torch.equal(*pair) for pair in masks) and ours.get_state().equal(theirs.get_state()):
        return True
    message = f"torch {torch.__version__} has another dropout, so tsengine takes a slower path"
    warnings.warn(message, RuntimeWarning, stacklevel=3)
    return False
