"""Copies values to a GPU, and checks them there, without synchronising the host."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tsengine.backends.cuda_modes import capturing as capturing
from tsengine.backends.torch_private import assert_async
from tsengine.errors import InputError

#: A CUDA graph takes a launch for each number from the host.
MAX_CAPTURED_NUMBERS = 64
_HOST = torch.device("cpu")


def on_host(tensor: Tensor) -> bool:
    """Whether its values can be read without waiting for a device."""
    return tensor.is_cpu


def is_traced(tensor: Tensor) -> bool:
    """Whether it may be a fake tensor or a proxy, as under torch.compile."""
    return torch.compiler.is_compiling() or type(tensor) not in (Tensor, torch.nn.Parameter)


def as_tensor(values: Any, dtype: torch.dtype | None = None) -> Tensor:
    """A tensor stays where it is. Numbers go to the host, whatever the default device."""
    if isinstance(values, np.ndarray):
        values = values.copy()  # torch takes no negative strides, and warns of a read-only array
    device = values.device if isinstance(values, Tensor) else _HOST
    return torch.as_tensor(values, dtype=dtype, device=device)


def to_device(name: str, values: Tensor, like: Tensor) -> Tensor:
    """`values` on the device of `like`. torch's plain copy from the host would synchronise."""
    if values.device == like.device:
        return values
    if not values.is_cpu or is_traced(like):
        return values.to(like.device)
    if values.numel() == 1 and not values.requires_grad:
        return like.new_full(values.shape, values.item(), dtype=values.dtype)
    if capturing(like):
        return _as_constants(name, values, like)
    if not like.is_cuda:
        return values.to(like.device)
    # A private copy, as the caller may change its own before the GPU reads it.
    staged = torch.empty(values.shape, dtype=values.dtype, device="cpu", pin_memory=True)
    return staged.copy_(values).to(like.device, non_blocking=True)


def _as_constants(name: str, values: Tensor, like: Tensor) -> Tensor:
    """A captured copy would read the host's memory at each replay, long after it was freed."""
    if values.numel() > MAX_CAPTURED_NUMBERS or values.requires_grad:
        raise InputError(
            f"{name} is on the host, and a CUDA graph takes at most {MAX_CAPTURED_NUMBERS} "
            f"constants from there (got {values.numel()} values): move it to {like.device} "
            "before the capture"
        )
    moved = like.new_empty(values.shape, dtype=values.dtype)
    for position, number in enumerate(values.flatten().tolist()):
        moved.view(-1)[position].fill_(number)
    return moved


def assert_on_replay(condition: Tensor, message: str) -> None:
    """Records a check in the graph. If it fails, the device stops before the next kernel."""
    assert_async(condition.all(), f"tsengine: {message}")
