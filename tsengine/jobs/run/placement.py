"""The devices on which a job's networks run: in the calling process, and on its workers."""

import warnings
from dataclasses import dataclass
from typing import Self

import torch

from tsengine.backends import forced, triton
from tsengine.engine.transfers import CPU, Device, is_present, parse_device, resolve_device
from tsengine.errors import InputError, option
from tsengine.jobs.run.memory import MemoryBudget


@dataclass(frozen=True)
class Placement:
    client: torch.device  # fits the shared models
    workers: torch.device | None  # with None, each takes a GPU if it has one

    @classmethod
    def of(cls, device: Device | None, memory: int | str | None, remote: bool) -> Self:
        """With `remote` workers, the client need not have the device that they are to use."""
        if device is None:
            client = _affordable(_default_device(), memory)
            return cls(client, None if remote else client)
        if remote and not is_present(parse_device(device)):
            return cls(CPU, parse_device(device))
        client = resolve_device(device)
        return cls(client, parse_device(device) if remote else client)

    @property
    def uses_gpu(self) -> bool:
        """In the calling process."""
        return self.client != CPU

    def of_this_worker(self) -> torch.device:
        return _default_device() if self.workers is None else resolve_device(self.workers)


def _default_device() -> torch.device:
    """A GPU, if the Triton kernels would run on it."""
    usable = forced() in (None, "triton") and triton.installed() and torch.cuda.is_available()
    return resolve_device("cuda") if usable else CPU


def _affordable(device: torch.device, memory: int | str | None) -> torch.device:
    """The CPU, with a warning, if the memory limit leaves no room to drive the GPU."""
    if device == CPU:
        return CPU
    try:
        MemoryBudget.of(memory, gpu=True)
    except InputError as error:
        message = (
            f"{error} to use it. The networks run on the CPU, as with {option('device', 'cpu')}"
        )
        warnings.warn(message, stacklevel=4)
        return CPU
    return device
