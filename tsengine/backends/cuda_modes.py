"""CUDA graph capture and TF32."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor


def capturing(tensor: Tensor) -> bool:
    """Whether work on its device is being recorded in a CUDA graph, and so has no values yet."""
    if not tensor.is_cuda:
        return False
    with torch.cuda.device(tensor.device):
        return torch.cuda.is_current_stream_capturing()


@contextmanager
def without_tf32() -> Iterator[None]:
    """TF32 would break parity. The reference's layers use cuBLAS, and never cuDNN."""
    matmul = torch.backends.cuda.matmul
    if allowed := matmul.fp32_precision == "tf32":
        matmul.fp32_precision = "ieee"
    try:
        yield
    finally:
        if allowed:
            restore_precision(matmul, "tf32")


def restore_precision(operation: Any, precision: str) -> None:
    operation.fp32_precision = "none"  # so that an inherited setting stays inherited
    if operation.fp32_precision != precision:
        operation.fp32_precision = precision
