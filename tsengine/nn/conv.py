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
        y = fused(self, self.pool, input) if is_large_enough(self, input) else None
        return functional.avg_pool1d(super().forward(input).relu(), self.pool) if y is None else y

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, pool={self.pool}"


def padding_of(conv: nn.Conv1d) -> int | None:
    """The zeros at each end, if the kernel offers this convolution."""
    plain = conv.stride == conv.dilation == (1,) and conv.groups == 1
    if not plain or conv.padding_mode != "zeros":
        return None
    if conv.padding == "same":
        return conv.kernel_size[0] // 2 if conv.kernel_size[0] % 2 else None
    return 0 if isinstance(conv.padding, str) else conv.padding[0]


def is_large_enough(conv: nn.Conv1d, x: object) -> bool:
    """By the rule on sizes. It is asked first, as a small call notices every other check."""
    if type(x) is not Tensor or x.is_nested or x.dim() not in (2, 3):
        return False
    *batch, channels, length = x.shape
    if x.is_cuda:
        least = gpu_crossover.for_convolution(
            conv.out_channels, channels, conv.kernel_size[0], length
        )
    else:
        least = crossover.for_convolution(conv, length, x.dtype, torch.is_grad_enabled())
    return crossover.kernels_win(batch[0] if batch else 1, least)


def fused(conv: nn.Conv1d, pool: int, x: Tensor) -> Tensor | None:
    """The pooled ReLU of the convolution by the kernel, or None where the call is for torch."""
    padding, (channels, length) = padding_of(conv), x.shape[-2:]
    filters, kernel = conv.out_channels, conv.kernel_size[0]
    if padding is None or not (
        kernels_take(x)
        and channels == conv.in_channels
        and length >= max(1, kernel + pool - 1 - 2 * padding)
        and min(channels, filters, kernel, pool) > 0
        and max(channels, filters) <= MAX_WIDTH
        and max(kernel, pool, padding) <= MAX_WINDOW
    ):
        return None
    weight, bias = conv.weight, conv.bias
    if not weights_fit((weight,) if bias is None else (weight, bias), x):
        return None
    return conv_relu_pool(x, weight, bias, padding, pool)
