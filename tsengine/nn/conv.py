"""Convolution, ReLU and average pooling as one module."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tsengine.errors import check_int
from tsengine.layers.limits import MAX_WIDTH, MAX_WINDOW
from tsengine.nn import crossover, gpu_crossover
from tsengine.nn.eligibility import kernels_take, weights_fit
from tsengine.ops import conv_relu_pool


class ConvReLUPool(nn.Conv1d):
    """`AvgPool1d(pool)` of `ReLU` of `Conv1d`, with the start and `state_dict` of that `Conv1d`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        *,
        padding: int = 0,
        pool: int = 1,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            kernel_size,
            padding=check_int("padding", padding, 0),
            bias=bias,
            device=device,
            dtype=dtype,
        )
        self.pool = check_int("pool", pool, 1)

    def forward(self, input: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if self.takes(input, weight, bias):
            return conv_relu_pool(input, weight, bias, int(self.padding[0]), self.pool)
        return functional.avg_pool1d(super().forward(input).relu(), self.pool)

    def takes(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
        """Whether the kernel answers this call. Size comes first, as a small call notices every
        other check."""
        if type(x) is not Tensor or x.is_nested or x.dim() not in (2, 3):
            return False
        *batch, channels, length = x.shape
        filters, kernel, padding = self.out_channels, self.kernel_size[0], int(self.padding[0])
        if x.is_cuda:
            least = gpu_crossover.for_convolution(filters, channels, kernel, length)
        else:
            least = crossover.for_convolution(self, length, x.dtype, torch.is_grad_enabled())
        return (
            crossover.kernels_win(batch[0] if batch else 1, least)
            and kernels_take(x)
            and (self.stride, self.dilation, self.padding_mode) == ((1,), (1,), "zeros")
            and channels == self.in_channels
            and length >= max(1, kernel + self.pool - 1 - 2 * padding)
            and min(channels, filters, kernel, self.pool) > 0
            and max(channels, filters) <= MAX_WIDTH
            and max(kernel, self.pool, padding) <= MAX_WINDOW
            and weights_fit((weight,) if bias is None else (weight, bias), x)
        )

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, pool={self.pool}"
