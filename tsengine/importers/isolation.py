"""Runs a user's model at full precision, and leaves torch's settings and the random states alone.

torch has an older and a newer API for TF32, and parts of it raise while the two disagree.
"""

import random
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch

from tsengine.backends.cuda_modes import restore_precision

_FULL = ("none", "ieee")


@contextmanager
def isolated(device: torch.device) -> Iterator[None]:
    """Turns off autocast, TF32 and gradients, and restores every random state afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with (
            torch.random.fork_rng([device] if device.type == "cuda" else []),
            torch.inference_mode(False),
            torch.no_grad(),
            torch.autocast(device.type, enabled=False),
            full_precision(),
        ):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def full_precision() -> Iterator[None]:
    """cuDNN computes in TF32 by default, and cuBLAS where the user has allowed it."""
    # Not `cudnn.flags`, which raises once a precision has been set through torch's newer names.
    enabled = torch.backends.cudnn.enabled
    torch.backends.cudnn.enabled = False
    exact = torch.backends.cuda.matmul.fp32_precision in _FULL
    try:
        with _cudnn_settings_agree(), nullcontext() if exact else _no_tf32_matmul():
            yield
    finally:
        torch.backends.cudnn.enabled = enabled


@contextmanager
def _no_tf32_matmul() -> Iterator[None]:
    libraries: list[Any] = [torch.backends.cuda, torch.backends.mkldnn]
    newer = [library.matmul.fp32_precision for library in libraries]
    try:
        older = torch.get_float32_matmul_precision()
    except RuntimeError:  # only the newer one was used
        older = "highest"
    torch.set_float32_matmul_precision("highest")  # this sets both
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(older)
        for library, precision in zip(libraries, newer, strict=True):
            restore_precision(library.matmul, precision)


@contextmanager
def _cudnn_settings_agree() -> Iterator[None]:
    """`torch.export` reads the older one."""
    if _older_cudnn_setting_is_readable():
        yield
        return
    cudnn: Any = torch.backends.cudnn
    newer = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "tf32"
    if not _older_cudnn_setting_is_readable():
        cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"
    try:
        yield
    finally:
        restore_precision(cudnn.conv, newer[0])
        restore_precision(cudnn.rnn, newer[1])


def _older_cudnn_setting_is_readable() -> bool:
    try:
        _ = torch.backends.cudnn.allow_tf32
    except RuntimeError:
        return False
    return True
