"""The GPU kernels. Importing this package does not import Triton: `load` does."""

from functools import cache
from importlib.util import find_spec

from torch import Tensor

from tsengine.backends.base import Backend
from tsengine.backends.triton.limits import describe_launches, why_not_one_launch

__all__ = ["NEEDS", "describe_launches", "installed", "load", "takes", "why_not_one_launch"]

NEEDS = (
    "the GPU kernels need Triton (pip install triton), and tensors on a GPU or TRITON_INTERPRET=1"
)


@cache
def installed() -> bool:
    return find_spec("triton") is not None


def takes(tensor: Tensor) -> bool:
    """Whether the kernels can run on its device."""
    if not (installed() and tensor.is_cpu):
        return installed() and tensor.is_cuda
    from tsengine.backends.triton.language import INTERPRETED

    return INTERPRETED


@cache
def load(passes: frozenset[str]) -> Backend:
    from tsengine.backends.triton.backend import TritonBackend

    return TritonBackend(passes)
