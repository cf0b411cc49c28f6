"""Which calls the kernels can answer exactly as torch would."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from tsengine.backends.torch_private import in_forward_ad, in_functorch, is_exporting
from tsengine.importers.global_state import importing

FLOATS = (torch.float32, torch.float64)


def kernels_take(x: object) -> bool:
    """`x` is an ordinary float tensor on the CPU or a GPU, and nothing on changes torch's ops."""
    return (
        type(x) is Tensor
        and ((on_cpu := x.is_cpu) or x.is_cuda)
        and x.dtype in FLOATS
        and x.layout is torch.strided
        and not x.is_nested
        and not torch.is_autocast_enabled("cpu" if on_cpu else "cuda")
        # An exported or traced graph must hold torch's own ops, for whoever reads it next.
        and not is_exporting()
        and (torch.compiler.is_dynamo_compiling() or not importing.get())
        and not torch.jit.is_tracing()  # type: ignore[attr-defined]
        and not in_functorch()
        and not in_forward_ad()
    )


def weights_fit(weights: Iterable[object], x: Tensor) -> bool:
    """They are ordinary tensors of the dtype of `x`, on its device."""
    dtype, on_cpu = x.dtype, x.is_cpu
    for weight in weights:
        if type(weight) is not nn.Parameter and type(weight) is not Tensor:
            return False
        if weight.dtype != dtype or not (weight.is_cpu if on_cpu else weight.device == x.device):
            return False
    return True
