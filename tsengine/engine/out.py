"""A caller's own tensor or array for a result, as `out=`."""

import numpy as np
import torch
from torch import Tensor

from tsengine.engine.arrays import Array, is_shareable
from tsengine.errors import InputError

_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


def as_target(out: Array) -> Tensor | None:
    """A tensor on the memory of `out` for the kernels, or None if only NumPy can address that."""
    if isinstance(out, Tensor):
        return out
    if type(out) not in (np.ndarray, np.memmap):
        raise TypeError(f"out must be a tensor or a NumPy array, got {type(out).__name__}")
    if not out.flags.writeable:
        raise InputError("out is a read-only array")
    return torch.from_numpy(out) if out.dtype in _FLOATS and is_shareable(out) else None


def copy_into(out: Array, result: Tensor) -> None:
    """Nothing is broadcast or rounded."""
    if out.shape != result.shape:
        raise InputError(f"out must have shape {list(result.shape)}, got {list(out.shape)}")
    needed, given = (str(one.dtype).removeprefix("torch.") for one in (result, out))
    if given not in (needed, "float64"):
        raise TypeError(f"out has dtype {given}, but this result needs {needed}")
    if isinstance(out, Tensor):
        out.copy_(result.detach())
    else:
        out[...] = result.numpy(force=True)
