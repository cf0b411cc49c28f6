"""What a plan knows of a tensor."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Value:
    """All that is known of a tensor without its values."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    requires_grad: bool

    @classmethod
    def of(cls, x: Tensor) -> "Value":
        return cls(tuple(x.shape), x.stride(), x.dtype, x.device, x.requires_grad)

    def empty(self) -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=self.device)

    def is_laid_out_as(self, x: Tensor) -> bool:
        return (self.shape, self.strides, self.dtype) == (x.shape, x.stride(), x.dtype)

    @property
    def overlaps(self) -> bool:
        """Whether two of its elements may be one place in memory."""
        reach = 0
        for stride, size in sorted(zip(self.strides, self.shape, strict=True)):
            if size > 1 and stride <= reach:
                return True
            reach += stride * (size - 1)
        return False
