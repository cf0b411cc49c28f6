"""Runs a user's model at full precision, and leaves torch's settings and the random states alone.

torch has an older and a newer API for TF32, and parts of it raise while the two disagree.
"""

import pickle
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch

from tsengine.backends.cuda_modes import restore_precision

#: While it is set, the drop-in modules run torch's own ops, which are what an import can read.
importing: ContextVar[bool] = ContextVar("tsengine is importing a model", default=False)


@contextmanager
def torch_ops() -> Iterator[None]:
    token = importing.set(True)
    try:
        yield
    finally:
        importing.reset(token)


@contextmanager
def isolated(device: torch.device) -> Iterator[None]:
    """Turns off autocast, TF32 and gradients, and restores every random state afterwards."""
    with (
        keeping_random_states(device),
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast(device.type, enabled=False),
        full_precision(),
        torch_ops(),
    ):
        yield


@contextmanager
def keeping_random_states(device: torch.device) -> Iterator[None]:
    with ExitStack() as on_exit, torch.random.fork_rng([device] if device.type == "cuda" else []):
        on_exit.callback(random.setstate, random.getstate())
        on_exit.callback(np.random.set_state, np.random.get_state())
        yield


def random_states() -> bytes:
    """Those of Python and NumPy, whose draws no trace sees."""
    return pickle.dumps((random.getstate(), np.random.get_state()))


@contextmanager
def full_precision() -> Iterator[None]:
    """cuDNN computes in TF32 by default, and cuBLAS where the user has allowed it."""
    backends: Any = torch.backends
    cudnn = backends.cudnn
    with ExitStack() as on_exit:
        # Not `cudnn.flags`, which raises once a precision has been set through the newer API.
        on_exit.callback(setattr, cudnn, "enabled", cudnn.enabled)
        cudnn.enabled = False

        if backends.cuda.matmul.fp32_precision not in ("none", "ieee"):
            for op in (backends.mkldnn.matmul, backends.cuda.matmul):
                on_exit.callback(restore_precision, op, op.fp32_precision)
            with suppress(RuntimeError):  # only the newer API was used, so the older is "highest"
                older = torch.get_float32_matmul_precision()
                on_exit.callback(torch.set_float32_matmul_precision, older)
            torch.set_float32_matmul_precision("highest")  # this sets both
        yield
