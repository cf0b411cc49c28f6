"""What an eager forward call hands to its backward call, beside the op's inputs.

The layout of saved activations is a backend's own, so they are in no schema. Where a compiler or a
mode sees an op there is no tape, and the backward op runs forward again, for the same result.
"""

from dataclasses import dataclass

from torch import Tensor

from tsengine.backends import backend_for
from tsengine.backends.base import Backend, Batch


@dataclass(slots=True)
class Tape:
    x_requires_grad: bool
    backend: Backend | None = None
    activations: Tensor | None = None


def forward_backend(batch: Batch, tape: Tape | None, stateful: bool = False) -> Backend:
    """The backend for a forward pass. With a tape, `batch` gets room for its activations."""
    backend = backend_for(batch.x)
    if tape:
        tape.backend = backend
        tape.activations = batch.activations = backend.empty_activations(batch, stateful)
    return backend


def backward_backend(batch: Batch, tape: Tape | None) -> Backend:
    """The backend for a backward pass. With a tape, `batch` gets what the forward pass saved."""
    if tape is None or tape.backend is None:
        return backend_for(batch.x)
    batch.activations, batch.x_requires_grad = tape.activations, tape.x_requires_grad
    return tape.backend
