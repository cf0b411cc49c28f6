"""The memory checks of tensors. The C++ kernels call `require_memory` through this module."""

import math
from collections.abc import Sequence

from torch import Tensor

from tsengine import memory
from tsengine.memory import require_memory


def require_tensor_memory(what: str, size: Sequence[int], like: Tensor) -> None:
    """For a tensor in RAM. A GPU's allocator raises by itself."""
    needed = math.prod(size) * like.element_size()
    if needed > memory.ALWAYS_FITS and like.is_cpu:
        require_memory(f"{what} of shape {list(size)}", needed)
