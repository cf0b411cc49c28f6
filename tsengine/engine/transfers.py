"""The `device=` option, and copies between the host and a GPU that overlap with its kernels."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

import torch
from torch import Tensor

from tsengine.errors import InputError, option

Device = str | torch.device
CPU = torch.device("cpu")

#: torch keeps pinned buffers for reuse and never frees them, so a larger copy takes none.
_MAX_PINNED_BYTES = 64 << 20


def parse_device(device: Device) -> torch.device:
    """The CPU or a GPU, which may be another machine's."""
    if not isinstance(device, str | torch.device):
        raise TypeError(f'{option("device")} must be a name such as "cuda", got {device!r}')
    with suppress(RuntimeError):
        parsed = torch.device(device)
        # torch wraps a large index around, to another GPU's.
        if parsed.type in ("cpu", "cuda") and str(parsed) == str(device):
            return CPU if parsed.type == "cpu" else parsed
    raise InputError(f"{option('device')} takes cpu, cuda or cuda:N, not {str(device)!r}")


def is_present(device: torch.device) -> bool:
    return device == CPU or (
        torch.cuda.is_available() and (device.index or 0) < torch.cuda.device_count()
    )


def resolve_device(device: Device) -> torch.device:
    """One that this machine has. A GPU gets its index, as each thread has its own current one."""
    parsed = parse_device(device)
    if not is_present(parsed):
        if torch.cuda.is_available():
            cause = f"the last GPU here is cuda:{torch.cuda.device_count() - 1}"
        elif torch.backends.cuda.is_built():
            cause = "torch finds no GPU here"
        else:
            cause = f"torch {torch.__version__} is built without CUDA"
        asked, instead = option("device", str(device)), option("device", "cpu")
        raise InputError(f"{asked} cannot be used, as {cause}: pass {instead} for the CPU")
    if parsed == CPU or parsed.index is not None:
        return parsed
    return torch.device("cuda", torch.cuda.current_device())


def check_on_host(name: str, values: object) -> None:
    if isinstance(values, Tensor) and not values.is_cpu:
        raise InputError(
            f"device= takes data from the host, and {name} is on {values.device}: "
            "leave out device=, and move the network there"
        )


class Transfers:
    """Copies to and from one GPU, on a side stream each way. Kernels stay on the current stream.

    Pinned buffers come from torch's cache, which hands one out again once its copy has finished.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._uploads, self._downloads = torch.cuda.Stream(device), torch.cuda.Stream(device)
        self.lock = threading.RLock()

    def upload(self, values: Tensor) -> Tensor:
        """Later kernels wait for the copy. An expanded or overlapping view is sent unexpanded."""
        axes = zip(values.shape, values.stride(), strict=True)
        span = 1 + sum((size - 1) * stride for size, stride in axes)
        if values.numel() and span < values.numel():
            stored = self._send(values.as_strided((span,), (1,)))
            return stored.as_strided(values.shape, values.stride())
        return self._send(values)

    def _send(self, values: Tensor) -> Tensor:
        if not 0 < values.nbytes <= _MAX_PINNED_BYTES:
            return values.to(self.device)
        kernels, staged = torch.cuda.current_stream(self.device), _pinned_like(values).copy_(values)
        with torch.cuda.stream(self._uploads):
            sent = staged.to(self.device, non_blocking=True)
        kernels.wait_stream(self._uploads)
        sent.record_stream(kernels)  # or the next upload could overwrite it while they read it
        return sent

    def download(self, values: Tensor, out: Tensor) -> Callable[[], object]:
        """Starts to copy, after the kernels so far. The returned function waits and fills `out`."""
        if values.nbytes > _MAX_PINNED_BYTES:
            return lambda: out.copy_(values)
        staged = _pinned_like(values)
        self._downloads.wait_stream(torch.cuda.current_stream(self.device))
        with torch.cuda.stream(self._downloads):
            staged.copy_(values, non_blocking=True)
        values.record_stream(self._downloads)
        copied = self._downloads.record_event()

        def finish() -> None:
            copied.synchronize()
            out.copy_(staged)

        return finish


def _pinned_like(values: Tensor) -> Tensor:
    return torch.empty(values.shape, dtype=values.dtype, device=CPU, pin_memory=True)


_transfers = cache(Transfers)  # torch caches GPU memory by stream, so the streams are kept
_creating = threading.Lock()


@contextmanager
def transfers_to(device: torch.device) -> Iterator[Transfers]:
    """Threads take turns on a GPU, so that its buffers do not grow with their number."""
    with _creating:
        transfers = _transfers(device)
    try:
        with transfers.lock, torch.cuda.device(device):
            yield transfers
    except torch.OutOfMemoryError as error:
        cpu = option("device", "cpu")
        raise MemoryError(f"{device} is out of memory: free some, or pass {cpu}") from error
