"""torch's dropout, with a mask that is drawn several times faster on the CPU."""

import warnings
from functools import cache

import torch
from torch import Tensor

from tsengine.backends import backend_for
from tsengine.backends.cpu import CpuBackend
from tsengine.backends.torch_private import is_plain_eager

_LEAST_VALUES = 1024  # torch draws fewer in the time that it takes to copy the generator's state


def dropout(x: Tensor, p: float, training: bool) -> Tensor:
    """The bits of `torch.dropout`. It leaves torch's generator in the same state too."""
    if training and _kernels_for(x, p):
        return x * dropout_mask(x, p)
    return torch.dropout(x, p, training)


def dropout_mask(like: Tensor, p: float) -> Tensor:
    """What torch's dropout multiplies a CPU tensor by, for 0 < p < 1."""
    if kernels := _kernels_for(like, p):
        return kernels.dropout_mask(like, 1 - p, torch.default_generator)
    return torch.empty_like(like).bernoulli_(1 - p).div_(1 - p)


def dropout_masks(like: Tensor, sizes: list[int], p: float) -> Tensor:
    """Masks of these sizes, end to end in one flat tensor, as if drawn one after another."""
    if _kernels_for(like, p):
        return dropout_mask(like, p)
    return torch.cat([dropout_mask(part, p) for part in like.split_with_sizes(sizes)])


def _kernels_for(x: Tensor, p: float) -> CpuBackend | None:
    """The C++ kernels, if they can draw this mask, and faster."""
    if not (is_plain_eager(x) and x.is_cpu and x.numel() >= _LEAST_VALUES):
        return None
    backend, takes = backend_for(x), 0 < p < 1 and x.dtype in (torch.float32, torch.float64)
    if takes and isinstance(backend, CpuBackend) and _draws_as_torch(backend.isa):
        return backend
    return None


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
    warnings.warn(message, RuntimeWarning, stacklevel=4)
    return False
