"""Checks each kernel on the device before its first use, and takes the next path if it fails.

A GPU, driver or compiler that was never tested thus costs speed, and no wrong result. The kernel
runs a small made-up call like the caller's, beside the reference backend on the CPU.
"""

import math
import sys
import warnings
from collections.abc import Callable
from functools import partial
from threading import RLock
from typing import Any, TypeVar

import torch
from torch import Tensor

from tsengine.backends import forced
from tsengine.backends.cuda_modes import capturing, without_tf32
from tsengine.backends.reference import ReferenceBackend
from tsengine.backends.triton.launch import Kernel, Untrusted, on_trial
from tsengine.backends.triton.samples import map_tensors, sample_of
from tsengine.backends.triton.tile.tiling import Target
from tsengine.progress import reporting_to

Result = TypeVar("Result")

_REFERENCE = ReferenceBackend()
# A little looser than the parity bound, which needs the size of each sum's terms.
_TIMES_TORCH, _OF_LARGEST = 8, {torch.float32: 4e-6, torch.float64: 1e-10}
_SAMPLES = 4  # rounding may put one on the other side of a kink, but hardly all
_CAPTURED = "a CUDA graph is being captured. Run the call once before the capture"
_checking = RLock()


def run_checked(op: str, run: Callable[..., Result], target: Target | None, *given: Any) -> Result:
    """The `Backend` method `op`, by the first path that passes: `run` for its `target`, then on
    plain multiply-adds, then torch. A forced backend raises instead."""
    path = run if target is None else partial(run, target)
    try:
        return path(*given)
    except Untrusted as untrusted:
        kernel = untrusted.kernel
    with _checking:
        known = kernel.fault is not None
        fault = kernel.fault or _check(kernel, op, path, given)
    if fault is None:
        return path(*given)
    message = f"tsengine's GPU kernel for {op} cannot be used on {kernel.on}, because {fault}"
    if forced():
        raise RuntimeError(message)
    plainer = (
        None if target is None or target.plain else target._replace(plain=True, wavefront=False)
    )
    if not known:
        instead = "Plain multiply-adds run" if plainer else "torch runs"
        warnings.warn(f"{message}. {instead} instead", RuntimeWarning, stacklevel=1)
    if plainer:
        return run_checked(op, run, plainer, *given)
    with without_tf32():
        result: Result = getattr(_REFERENCE, op)(*given)
    return result


def _check(kernel: Kernel, op: str, path: Callable[..., Any], given: tuple[Any, ...]) -> str | None:
    """Records whether it passed, and returns why it did not."""
    if kernel.passed:  # in another thread
        return None
    if capturing(torch.empty(0, device=kernel.on)):
        return _CAPTURED
    try:
        with (
            on_trial(kernel),
            reporting_to(None),
            torch.no_grad(),
            torch.autograd.set_detect_anomaly(False),  # a sample's logarithms may be NaN
        ):
            for seed in range(_SAMPLES):
                share = _share_of_allowed_error(op, path, sample_of(op, given, seed), kernel.on)
                if share <= 1:
                    kernel.passed = True
                    return None
        kernel.fault = f"its error is {share:.3g} times what is allowed"
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # whatever Triton, the C compiler or the driver raises
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        kernel.fault = f"it did not compile or run ({type(cause).__name__}: {str(cause)[-300:]})"
    return kernel.fault


def _share_of_allowed_error(
    op: str, path: Callable[..., Any], sample: tuple[Any, ...], on: torch.device
) -> float:
    reference = getattr(_REFERENCE, op)
    got = _results(path, sample, lambda tensor: tensor.to(on, copy=True))
    by_torch = _results(reference, sample, Tensor.clone)
    exact = _results(
        reference, sample, lambda t: t.double().clone() if t.is_floating_point() else t
    )
    shares = [0.0]
    for found, rounded, right in zip(got, by_torch, exact, strict=True):
        finite = right.isfinite() & rounded.isfinite() if found.numel() else None
        if finite is not None and finite.any():
            errors = ((each[finite] - right[finite]).abs().max() for each in (found, rounded))
            error, torch_error = map(float, errors)
            allowed = _OF_LARGEST.get(found.dtype, 0) * float(right[finite].abs().max())
            allowed = max(allowed, _TIMES_TORCH * torch_error, sys.float_info.min)
            shares.append(math.inf if math.isnan(error) else error / allowed)
    return max(shares)


def _results(
    run: Callable[..., Any], sample: tuple[Any, ...], place: Callable[[Tensor], Tensor]
) -> list[Tensor]:
    """With its arguments, some of which it fills."""
    arguments, found = map_tensors(place, sample), list[Tensor]()
    map_tensors(lambda tensor: found.append(tensor.cpu()), (run(*arguments), arguments))
    return found
